"""What an exported model says about itself. export/README.md specifies it."""

import json
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, get_args

from bdscreen.errors import Error
from bdscreen.reading import ResizeRule

FORMAT_VERSION = 1
ONNX_KEY = "bdkeras"


@dataclass(frozen=True)
class Metadata:
    model_id: str
    class_names: list[str]
    image_size: int
    resize: ResizeRule
    threshold: float
    calibration: dict[str, Any]
    provenance: dict[str, Any]
    format_version: int = FORMAT_VERSION

    def to_json(self) -> str:
        return json.dumps(asdict(self), allow_nan=False)

    @classmethod
    def from_json(cls, text: str, origin: Path) -> "Metadata":
        try:
            stored = json.loads(text)
            if stored["format_version"] > FORMAT_VERSION:
                raise Error(
                    f"{origin} has model format {stored['format_version']}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade to use it."
                )
            metadata = cls(**{field.name: stored[field.name] for field in fields(cls)})
            if metadata.resize not in get_args(ResizeRule):
                raise ValueError(f"unknown resize rule {metadata.resize!r}")
        except (ValueError, KeyError, TypeError) as error:
            raise Error(f"{origin} has damaged metadata ({error}). Export the model again.") from error
        return metadata
