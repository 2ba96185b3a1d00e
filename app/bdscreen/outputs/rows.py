"""A prediction row, and how a model's outputs become one."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal, NotRequired, TypedDict, cast

from bdscreen.files import StrPath, native, portable
from bdscreen.images.reading import Unreadable
from bdscreen.model.file import Outputs
from bdscreen.model.metadata import Metadata

NOVEL = "novel"


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """One image file's result. An `error` row has only `path`, `status`, `error` and `model`."""

    path: str
    status: Literal["ok", "error"]
    label: str | None = None
    is_novel: bool | None = None
    novelty: float | None = None
    closest_class: str | None = None
    confidence: float | None = None
    error: str | None = None
    model: str


@dataclass(frozen=True, kw_only=True)
class Referral(Prediction):
    """A row under `--refer`. It is `referred` to a person if it is novel, unreadable, or of a referred class."""

    referred: bool


class PredictionRecord(TypedDict):
    """A `Prediction` as a dict: one line of JSON Lines, or one row of Parquet."""

    path: str
    status: Literal["ok", "error"]
    label: str | None
    is_novel: bool | None
    novelty: float | None
    closest_class: str | None
    confidence: float | None
    error: str | None
    model: str
    referred: NotRequired[bool]


def to_record(row: Prediction) -> PredictionRecord:
    """Return a row as a dict, with its path in the form that does not depend on the locale."""
    record = cast(PredictionRecord, vars(row).copy())
    record["path"] = portable(row.path)
    return record


def from_record(record: PredictionRecord) -> Prediction:
    """Return the row that `to_record` made this dict from."""
    localized: dict[str, Any] = {**record, "path": native(record["path"])}
    return (Referral if "referred" in record else Prediction)(**localized)


def with_referral(row: Prediction, refer: Collection[str]) -> Prediction:
    """Return the row as it is written when the classes in `refer`, if any, go to a person."""
    plain = {name: value for name, value in vars(row).items() if name != "referred"}
    if not refer:
        return Prediction(**plain)
    return Referral(**plain, referred=row.is_novel is not False or row.closest_class in refer)


def error_row(path: StrPath, failure: Unreadable, model_id: str) -> Prediction:
    """Return the row of a file that has no result."""
    return Prediction(path=str(path), status="error", error=failure.reason, model=model_id)


def to_row(path: StrPath, result: Outputs | Unreadable, metadata: Metadata, threshold: float) -> Prediction:
    """Return a file's row, from the model's outputs for it or the reason why it has none."""
    if isinstance(result, Unreadable):
        return error_row(path, result, metadata.model_id)
    closest = int(result["scores"].argmax())
    is_novel = float(result["novelty"]) > threshold
    return Prediction(
        path=str(path),
        status="ok",
        label=NOVEL if is_novel else metadata.class_names[closest],
        is_novel=is_novel,
        novelty=round(float(result["novelty"]), 6),
        closest_class=metadata.class_names[closest],
        confidence=round(float(result["scores"][closest]), 6),
        model=metadata.model_id,
    )
