"""What an exported model says about itself. export/README.md specifies it."""

import json
import math
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Literal, NotRequired, TypedDict, get_args

from bdscreen.errors import Error
from bdscreen.images.reading import ResizeRule

FORMAT_VERSION = 1
ONNX_KEY = "bdkeras"


class Calibration(TypedDict):
    """Where the threshold came from. The keys about known images are absent if none was held out."""

    source: str
    rule: str
    keep_known: NotRequired[float]
    keep_known_range: NotRequired[list[float]]
    known_novelty: NotRequired[list[float]]
    # Only if some of those were chosen for what they show: the number that were not.
    fair_images: NotRequired[int]
    # Only with examples of "none of these".
    catch_novel: NotRequired[float]
    novel_novelty: NotRequired[list[float]]
    novel_examples_chosen: NotRequired[bool]


class Reduction(TypedDict):
    """How a model in lower precision compared with the fp32 one."""

    precision: str
    agreement: float
    images: int


class Provenance(TypedDict):
    """How a model was made. It holds no path: the model travels, and the names of its owner's folders should not."""

    method: str
    training: Literal["scratch", "frozen", "finetuned", "keras"]
    created: str
    bdkeras: str
    keras: str
    # A run of `fit` has these six. A user's own Keras model, whose `training` is "keras", may lack any of them.
    backbone: NotRequired[str]
    steps: NotRequired[int]
    seed: NotRequired[int]
    labeled_counts: NotRequired[list[int]]
    unlabeled_count: NotRequired[int]
    device: NotRequired[str]
    # Only with examples of "none of these".
    novel_count: NotRequired[int]
    # Only with a pretrained backbone.
    backbone_digest: NotRequired[str]
    # Only below fp32.
    reduced: NotRequired[Reduction]


@dataclass(frozen=True)
class Metadata:
    """What is needed to use a model: its classes, its input and its threshold."""

    model_id: str
    class_names: list[str]
    image_size: int
    resize: ResizeRule
    threshold: float
    calibration: Calibration
    provenance: Provenance
    format_version: int = FORMAT_VERSION

    @property
    def known_novelty(self) -> list[float]:
        """The sorted novelty of the known images that set the threshold. It is empty if none did."""
        return self.calibration.get("known_novelty", [])

    @property
    def novel_novelty(self) -> list[float]:
        """The sorted novelty of examples of "none of these", each by a model that was not trained on it."""
        return self.calibration.get("novel_novelty", [])

    def to_json(self) -> str:
        """Return the JSON text that a model file stores."""
        return json.dumps(asdict(self), allow_nan=False)

    @classmethod
    def from_json(cls, text: str, origin: Path) -> "Metadata":
        """Parse and check stored metadata. An error names `origin`, the file that it came from."""
        try:
            stored = json.loads(text)
            if stored["format_version"] > FORMAT_VERSION:
                raise too_new(origin, stored["format_version"])
            metadata = cls(**{field.name: stored[field.name] for field in fields(cls)})
            metadata._check()
        except (ValueError, KeyError, TypeError) as error:
            raise Error(f"{origin} has damaged metadata ({error}). Export the model again.") from error
        return metadata

    def _check(self) -> None:
        if self.resize not in get_args(ResizeRule):
            raise ValueError(f"unknown resize rule {self.resize!r}")
        if not isinstance(self.class_names, list) or not all(isinstance(name, str) for name in self.class_names):
            raise ValueError("the class names are not a list of strings")
        if not math.isfinite(self.threshold):
            raise ValueError("the threshold is not a finite number")
        if not isinstance(self.calibration, dict) or not isinstance(self.provenance, dict):
            raise ValueError("the calibration or provenance is not an object")


def too_new(origin: Path, version: int) -> Error:
    """Return the error for a model file in a later format than this release reads."""
    return Error(
        f"{origin} has model format {version}, and this release reads up to {FORMAT_VERSION}. Upgrade to use it."
    )
