"""Small pictures of a model's labelled images, which a page shows beside an image that is like them."""

import base64
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bdscreen.common.console import warn_once
from bdscreen.model.file import ModelFile

# Where they are kept: a file in the run folder, and a metadata key of a model file that was exported with them.
FILE_NAME, ONNX_KEY = "examples.json", "bdkeras.examples"


@dataclass(frozen=True)
class Examples:
    """Labelled images as one model sees them.

    Attributes:
        model_id: That model's.
        labels: Each one's class, or None for an example of "none of these".
        pictures: Data URLs.
        embeddings: (N, D).
    """

    model_id: str
    labels: list[str | None]
    pictures: list[str]
    embeddings: np.ndarray

    def nearest(self, embedding: np.ndarray, count: int) -> list[int]:
        """Return the indices of the examples that are most like an image, the nearest first."""
        similarity = self.embeddings @ embedding / (np.linalg.norm(self.embeddings, axis=1) + 1e-12)
        return np.argsort(-similarity, kind="stable")[:count].tolist()

    def to_json(self) -> str:
        """Return the text that is stored."""
        packed = base64.b64encode(self.embeddings.astype("<f4").tobytes()).decode()
        return json.dumps(vars(self) | {"embeddings": packed})

    @classmethod
    def from_json(cls, text: str | bytes) -> "Examples":
        """Undo `to_json`."""
        stored = json.loads(text)
        embeddings = np.frombuffer(base64.b64decode(stored["embeddings"]), "<f4").reshape(len(stored["labels"]), -1)
        return cls(stored["model_id"], stored["labels"], stored["pictures"], embeddings)


def examples_in(folder: Path, model_id: str) -> Examples | None:
    """Return the examples that a run folder holds, if they are of this model or of the one that it was reduced from."""
    file = folder / FILE_NAME
    if not (file.is_file() and (folder / "run.json").is_file()):
        return None
    try:
        examples = Examples.from_json(file.read_bytes())
    except (ValueError, KeyError, TypeError):
        warn_once(f"{file} is damaged, so no labelled images are shown for comparison.")
        return None
    return examples if model_id.startswith(examples.model_id) else None


def examples_of(model: ModelFile) -> Examples | None:
    """Return the examples in a model file, or else those of the run folder that it lies in, if there are any."""
    if stored := model.properties.get(ONNX_KEY):
        try:
            return Examples.from_json(stored)
        except (ValueError, KeyError, TypeError):
            warn_once(f"the pictures of labelled images in {model.path} are damaged. Export it again.")
    return examples_in(model.path.parent, model.metadata.model_id)
