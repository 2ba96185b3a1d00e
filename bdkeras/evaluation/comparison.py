"""Whether one model is better than another, from their answers for the same images."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, TypedDict

import numpy as np

from bdkeras.evaluation.metrics import mean_recall_range

SIGNIFICANCE = 0.05
# Another seed alone can move a model this much, and in a way that the test would find.
SMALLEST_DIFFERENCE = 0.02
SHUFFLES = 20_000


class Answered(NamedTuple):
    """An image, its true class, and each model's answer. None stands for novel, in the truth and in an answer."""

    path: Path
    truth: str | None
    a: str | None
    b: str | None


class ModelFigures(TypedDict):
    """One model's accuracy, averaged over the classes, with its 95% range; and the classes that it alone has."""

    model: str
    accuracy: float | None
    range: list[float]
    own_classes: list[str]


class ClassChange(TypedDict):
    """Each model's share of right answers in one class. The `name` is None for the images that are novel to both."""

    name: str | None
    images: int
    a: float
    b: float
    difference: float


class ChangedImage(TypedDict):
    """An image that the models answer differently. `right` names the one that is right, if either is."""

    path: str
    truth: str | None
    a: str | None
    b: str | None
    right: Literal["a", "b"] | None


class Comparison(TypedDict):
    """What `compare` returns. `difference` is B's accuracy less A's. With no images, it and `p_value` are None.

    Attributes:
        one_class: Whether either model has only one class, and so is judged by what it keeps and what it flags.
        as_novel: The classes of defects that then count as novel, in the truth and in the answers.
        defect_classes: The classes that either model takes for defects.
        unreadable: The reason for each file that is left out because it could not be read.
    """

    difference: float | None
    interval: list[float]
    p_value: float | None
    better: Literal["a", "b"] | None
    source: Literal["test", "held-out labels"]
    images: int
    a: ModelFigures
    b: ModelFigures
    classes: list[ClassChange]
    changed: list[ChangedImage]
    one_class: bool
    as_novel: list[str]
    defect_classes: list[str]
    unreadable: dict[str, str]


def compared(
    images: Sequence[Answered],
    models: tuple[str, str],
    class_names: tuple[list[str], list[str]],
    source: Literal["test", "held-out labels"],
    defect_classes: Collection[str] = (),
    unreadable: Mapping[Path, str] | None = None,
) -> Comparison:
    """Compare two models, given their ids and their classes. A model is wrong on a class that only the other has.

    A model of one class can only flag a defect. Beside one, the other's `defect_classes` therefore count as novel.
    """
    lone = {names[0] for names in class_names if len(names) == 1}
    as_novel = sorted(set(defect_classes) - lone) if lone else []
    one_class = bool(lone) or any(len(set(names) - set(defect_classes)) == 1 for names in class_names)
    images = [Answered(path, *(None if name in as_novel else name for name in own)) for path, *own in images]
    names: list[str | None] = [*dict.fromkeys(class_names[1] + class_names[0]), None]
    by_class: dict[str | None, list[Answered]] = {name: [] for name in names}
    for image in images:
        by_class[image.truth].append(image)
    classes = [_class_change(name, members) for name, members in by_class.items() if members]
    changed = [_changed(image) for image in images if image.a != image.b]
    counts = [change["images"] for change in classes]

    def figures(index: int, recalls: list[float]) -> ModelFigures:
        accuracy = float(np.mean(recalls)) if recalls else None
        return {
            "model": models[index],
            "accuracy": accuracy,
            "range": [0.0, 1.0] if accuracy is None else mean_recall_range(accuracy, counts),
            "own_classes": [name for name in class_names[index] if name not in (*class_names[1 - index], *as_novel)],
        }

    difference, interval, p_value = None, [-1.0, 1.0], None
    better: Literal["a", "b"] | None = None
    if classes:
        difference = float(np.mean([change["difference"] for change in classes]))
        disputed = [sum((it.a == it.truth) != (it.b == it.truth) for it in by_class[row["name"]]) for row in classes]
        margin, p_value = paired_test(difference, np.array(disputed), np.array(counts))
        interval = [max(-1.0, difference - margin), min(1.0, difference + margin)]
        if (
            not (one_class and is_one_sided(classes, defect_classes))
            and p_value < SIGNIFICANCE
            and abs(difference) > SMALLEST_DIFFERENCE
        ):
            better = "b" if difference > 0 else "a"
    return {
        "difference": difference,
        "interval": interval,
        "p_value": p_value,
        "better": better,
        "source": source,
        "images": len(images),
        "a": figures(0, [change["a"] for change in classes]),
        "b": figures(1, [change["b"] for change in classes]),
        "classes": classes,
        "changed": changed,
        "one_class": one_class,
        "as_novel": as_novel,
        "defect_classes": sorted(set(defect_classes)),
        "unreadable": {str(path): reason for path, reason in (unreadable or {}).items()},
    }


def is_one_sided(classes: Sequence[ClassChange], defect_classes: Collection[str]) -> bool:
    """Tell whether the images are all good or all defective. With one class, the looser or stricter model then wins."""
    return len({change["name"] in (None, *defect_classes) for change in classes}) == 1


def paired_test(difference: float, disputed: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """Return half the width of the difference's 95% interval, and its two-sided p-value. The two always agree.

    Of each class's `counts` of images, `disputed` are right by one model alone. Were the models equally good, a coin
    would decide which. This tosses those coins, so with classes of one size it is McNemar's exact test.
    """
    generator, chance = np.random.default_rng(0), np.zeros(SHUFFLES)
    for tosses, count in zip(disputed, counts, strict=True):
        chance += (2 * generator.binomial(tosses, 0.5, SHUFFLES) - tosses) / (count * len(counts))
    p_value = (1 + np.sum(np.abs(chance) >= abs(difference) - 1e-12)) / (1 + SHUFFLES)
    margin = np.quantile(np.abs(chance), 1 - SIGNIFICANCE, method="higher")
    if p_value >= SIGNIFICANCE:
        # The interval then holds 0, and allows for models that agree on all of n images still differing on 3 in n.
        margin = max(margin, abs(difference), 3 * np.sum(1 / counts) / len(counts) ** 2)
    return float(margin) + 1e-12, float(p_value)


def _class_change(name: str | None, images: list[Answered]) -> ClassChange:
    a = sum(image.a == name for image in images) / len(images)
    b = sum(image.b == name for image in images) / len(images)
    return {"name": name, "images": len(images), "a": a, "b": b, "difference": b - a}


def _changed(image: Answered) -> ChangedImage:
    right: Literal["a", "b"] | None = "a" if image.a == image.truth else "b" if image.b == image.truth else None
    return {"path": str(image.path), "truth": image.truth, "a": image.a, "b": image.b, "right": right}
