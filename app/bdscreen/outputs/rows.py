"""A prediction row, and how a model's outputs become one."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, cast

from bdscreen.common.files import portable
from bdscreen.common.urls import public
from bdscreen.images.in_memory import Readable
from bdscreen.images.reading import Unreadable
from bdscreen.images.video.names import frame_name
from bdscreen.model.anomaly_map import AnomalyMap
from bdscreen.model.file import ANOMALY_MAP, UPRIGHT_SIZE, Outputs, Prepared
from bdscreen.model.metadata import Metadata

NOVEL = "novel"
# What a map is made from.
MAP_OUTPUTS = (ANOMALY_MAP, UPRIGHT_SIZE)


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


@dataclass(frozen=True, kw_only=True)
class Scored(Prediction):
    """A row under `--scores`, or from a `Predictor`. `scores` has each class's, and is None in an `error` row."""

    scores: dict[str, float] | None = field(hash=False)


@dataclass(frozen=True, kw_only=True)
class ScoredReferral(Scored, Referral):
    """A row with both additions."""


@dataclass(frozen=True, kw_only=True)
class Framed(Prediction):
    """A row under `--every`. A video's `frame` and `seconds` count from its first frame. A still's are None."""

    frame: int | None
    seconds: float | None


@dataclass(frozen=True, kw_only=True)
class FramedReferral(Referral, Framed):
    """Such a row under `--refer`."""


@dataclass(frozen=True, kw_only=True)
class FramedScored(Scored, Framed):
    """Such a row under `--scores`."""


@dataclass(frozen=True, kw_only=True)
class FramedScoredReferral(ScoredReferral, Framed):
    """Such a row under both."""


@dataclass(frozen=True, kw_only=True)
class Mapped(Scored):
    """A row from a `Predictor` that was asked for maps. `anomaly_map` is None in an `error` row."""

    anomaly_map: AnomalyMap | None = field(compare=False, repr=False)


@dataclass(frozen=True, kw_only=True)
class MappedReferral(Mapped, Referral):
    """Such a row under `refer`."""


@dataclass(frozen=True)
class Columns:
    """What rows have besides a `Prediction`'s own fields: `referred`, some classes' scores, `frame` and `seconds`."""

    refers: bool = False
    scored: tuple[str, ...] = ()
    has_frames: bool = False


PLAIN = Columns()


def row_of(values: Mapping[str, Any]) -> Prediction:
    """Return the row that has just these fields. The additions are subclasses, so that a plain row stays as it is."""
    if "frame" in values and "scores" in values:
        return (FramedScoredReferral if "referred" in values else FramedScored)(**values)
    if "frame" in values:
        return (FramedReferral if "referred" in values else Framed)(**values)
    if "scores" in values:
        return (ScoredReferral if "referred" in values else Scored)(**values)
    return (Referral if "referred" in values else Prediction)(**values)


def image_of(row: Prediction) -> str:
    """Return the name by which a row's image is read: its path, or for a frame such as clip.mp4#t=4.5."""
    return frame_name(row.path, row.seconds) if isinstance(row, Framed) and row.seconds is not None else row.path


def with_frame(row: Prediction, frame: int | None = None, seconds: float | None = None) -> Prediction:
    """Return the row as it is written under `--every`."""
    return row_of(vars(row) | {"frame": frame, "seconds": seconds})


def is_a_guess(row: Prediction) -> bool:
    """Tell whether a row's label is the model's own, and not one that a person has written there."""
    return row.label == (NOVEL if row.is_novel else row.closest_class)


def to_record(row: Prediction) -> dict[str, Any]:
    """Return a row as JSON Lines and Parquet hold it: a dict whose path does not depend on the locale."""
    return vars(row) | {"path": portable(row.path)}


def with_referral(row: Prediction, refer: Collection[str]) -> Prediction:
    """Return the row as it is written when the classes in `refer`, if any, go to a person."""
    plain = {name: value for name, value in vars(row).items() if name != "referred"}
    return row_of(plain | {"referred": row.is_novel is not False or row.closest_class in refer} if refer else plain)


def with_scores(row: Prediction, result: Outputs | Unreadable, class_names: Sequence[str]) -> Prediction:
    """Return the row with every class's score."""
    if isinstance(result, Unreadable):
        return row_of(vars(row) | {"scores": None})
    scores = (round(score, 6) for score in result["scores"].tolist())
    return row_of(vars(row) | {"scores": dict(zip(class_names, scores, strict=True))})


def with_map(row: Scored, result: Outputs | Unreadable, metadata: Metadata) -> Mapped:
    """Return the row with its image's map."""
    found = None if isinstance(result, Unreadable) else map_in(result, metadata)
    return (MappedReferral if isinstance(row, Referral) else Mapped)(**vars(row), anomaly_map=found)


def map_in(outputs: Outputs, metadata: Metadata) -> AnomalyMap:
    """Return an image's map, from its MAP_OUTPUTS."""
    return AnomalyMap.of(outputs[ANOMALY_MAP], tuple(outputs[UPRIGHT_SIZE]), metadata)


def error_row(path: Readable | Prepared, failure: Unreadable, model_id: str) -> Prediction:
    """Return the row of a file that has no result."""
    return Prediction(path=public(str(path)), status="error", error=failure.reason, model=model_id)


def to_row(path: Readable | Prepared, result: Outputs | Unreadable, metadata: Metadata, threshold: float) -> Prediction:
    """Return a file's row, from the model's outputs for it or the reason why it has none."""
    if isinstance(result, Unreadable):
        return error_row(path, result, metadata.model_id)
    closest = int(result["scores"].argmax())
    is_novel = float(result["novelty"]) > threshold
    return Prediction(
        path=public(str(path)),
        status="ok",
        label=NOVEL if is_novel else metadata.class_names[closest],
        is_novel=is_novel,
        novelty=round(float(result["novelty"]), 6),
        closest_class=metadata.class_names[closest],
        confidence=round(float(result["scores"][closest]), 6),
        model=metadata.model_id,
    )


def scored_row(
    image: Readable, result: Outputs | Unreadable, metadata: Metadata, threshold: float, refer: Collection[str]
) -> Scored:
    """Return an image's row as `--scores` has it."""
    row = with_referral(to_row(image, result, metadata, threshold), refer)
    return cast(Scored, with_scores(row, result, metadata.class_names))
