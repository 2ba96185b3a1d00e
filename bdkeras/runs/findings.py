"""What a run found out, as run.json and `info` hold it. These are dicts, because callers index them."""

from typing import NotRequired, TypedDict


class Metrics(TypedDict):
    """Figures on labelled images. One that those images cannot give is None."""

    inlier_accuracy: float | None
    overall_accuracy: float
    balanced_accuracy: float | None
    geometric_mean: float | None
    minority_accuracy: float | None
    auroc: float | None
    fpr95: float | None
    novel_recall: float | None
    false_flag_rate: float | None
    class_recall: dict[str, float | None]
    known_images: int
    novel_images: int
    threshold: float


class Evaluation(Metrics):
    """What `evaluate` returns. `unreadable` gives the reason for each file that was passed over."""

    novel_classes: list[str]
    unreadable: dict[str, str]
    model: str


class SuspectLabel(TypedDict):
    """A labelled image that a model trained without it confidently puts in another class."""

    path: str
    label: str
    closest_class: str
    confidence: float


class CrossValidationFindings(TypedDict):
    """The accuracy on held-out labelled images, beside that of a logistic regression which ignores the pool.

    `never_held_out` names the classes that have too few distinct images to spare one. Version 0.1.0 did not note it.
    """

    images: int
    accuracy: float
    probe_accuracy: float
    suspect_labels: list[SuspectLabel]
    never_held_out: NotRequired[list[str]]


class LightFindings(TypedDict):
    """A quick classifier's accuracy on the labelled images, at the `light` profile's size and at the standard one."""

    accuracy: float
    standard_accuracy: float
    loses_much: bool


class PoolFindings(TypedDict):
    """What the finished model says of the pool. `known` counts the images of each class."""

    images: int
    flagged_share: float
    known: dict[str, int]
    warnings: list[str]


class Findings(TypedDict, total=False):
    """Each key is there only if the run had what it takes. A range is the 90% one, or [0, 1] if it is unknown."""

    pool_left_out: int
    pool_duplicates: int
    block_shares: list[float]
    light: LightFindings
    novel_share: float
    novel_share_range: list[float]
    novel_caught: float
    novel_caught_range: list[float]
    kept_frozen: bool
    cross_validation: CrossValidationFindings
    best_on_test: dict[str, float]
    test: Evaluation
    cross_dataset: Evaluation
    pool: PoolFindings
    unreadable_images: int
