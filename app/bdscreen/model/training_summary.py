"""The small summary of its training images that a model carries, against which drift is judged."""

import base64
import json
import zlib
from dataclasses import dataclass
from typing import Self

import numpy as np

from bdscreen.common.console import warn_once
from bdscreen.model.file import ModelFile

# Where it is kept: a file in the run folder, and a metadata key of the model file.
FILE_NAME, ONNX_KEY = "training_summary.json", "bdkeras.training_summary"
DAMAGE = (ValueError, KeyError, TypeError, zlib.error)
NEIGHBORS = 5


def residuals(embeddings: np.ndarray, landmarks: np.ndarray, leave_out_own: bool = False) -> np.ndarray:
    """Return each embedding less the mean of its nearest landmarks: what its class or its subject does not explain.

    With `leave_out_own`, the embeddings are the landmarks themselves.
    """
    distances = np.sum(landmarks**2, axis=1) - 2 * embeddings @ landmarks.T
    if leave_out_own:
        np.fill_diagonal(distances, np.inf)
    count = min(NEIGHBORS, len(landmarks) - leave_out_own)
    nearest = np.argpartition(distances, count - 1, axis=1)[:, :count]
    return embeddings - sum(landmarks[column] for column in nearest.T) / count


def squared_shift(vectors: np.ndarray) -> float:
    """Return the squared length of the vectors' true mean. It is unbiased, so about 0 for any number of chance ones."""
    total, count = vectors.sum(axis=0), len(vectors)
    return float(total @ total - np.sum(vectors**2)) / (count * (count - 1))


@dataclass(frozen=True)
class TrainingSummary:
    """A sample of the training images, as one model sees them. export/README.md specifies how it is stored.

    Attributes:
        model_id: That model's, or that of the one which it was reduced from.
        landmarks: Embeddings, (L, D).
        class_shift: The squared shift that images of a single class show with no drift, as a share of the spread.
        closest, novelty: The class index and the novelty of each image in a fair sample, which give the usual mix.
    """

    model_id: str
    landmarks: np.ndarray
    class_shift: float
    closest: np.ndarray
    novelty: np.ndarray

    def to_json(self) -> str:
        """Return the text that is stored. It keeps one byte for each of the landmarks' values."""
        center = self.landmarks.mean(axis=0)
        step = np.abs(self.landmarks - center).max(axis=0) / 127
        levels = np.round((self.landmarks - center) / np.where(step, step, 1)).astype(np.int8)
        stored = {
            "model_id": self.model_id,
            "center": center.tolist(),
            "step": step.tolist(),
            "levels": base64.b64encode(zlib.compress(levels.tobytes())).decode(),
            "class_shift": self.class_shift,
            "closest": self.closest.tolist(),
            "novelty": self.novelty.astype(float).round(4).tolist(),
        }
        return json.dumps(stored, allow_nan=False)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Undo `to_json`, or raise one of DAMAGE."""
        stored = json.loads(text)
        center, step = np.array([stored["center"], stored["step"]], np.float32)
        levels = np.frombuffer(zlib.decompress(base64.b64decode(stored["levels"])), np.int8).reshape(-1, len(center))
        closest, novelty = np.array([stored["closest"], stored["novelty"]], float)
        return cls(
            stored["model_id"], center + levels * step, float(stored["class_shift"]), closest.astype(int), novelty
        )


def summary_of(model: ModelFile) -> TrainingSummary | None:
    """Return the summary in a model file, or None if it has none that can be used."""
    if ONNX_KEY not in model.properties:
        return None
    try:
        summary = TrainingSummary.from_json(model.properties[ONNX_KEY])
        is_its_own = model.metadata.model_id.startswith(summary.model_id)
        if is_its_own and summary.landmarks.shape[1] == model.embedding_width:
            return summary
    except DAMAGE:
        pass
    warn_once(f"the summary of the training images in {model.path} is damaged. Export it again.")
    return None
