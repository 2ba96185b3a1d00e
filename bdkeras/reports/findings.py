"""How a run went, as far as that can be told with no test set."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bdkeras.calibration.config import NovelShareConfig
from bdkeras.calibration.folds import Fold
from bdkeras.calibration.held_out import HeldOut
from bdkeras.calibration.novel_share import Estimate, NovelShare
from bdkeras.data.dataset import Dataset, Keys
from bdkeras.data.labels import NONE_OF_THESE
from bdkeras.data.listing import Listing
from bdkeras.runs.findings import CrossValidationFindings, Findings, PoolFindings, SuspectLabel, WeakestClass
from bdkeras.vectors import sums_by, unit_length
from bdscreen.model.shares import Z_90, share_range
from bdscreen.outputs.summary import Screening

SUSPECT_OWN_SCORE = 0.1
SUSPECT_OTHER_SCORE = 0.7
# A smaller class loses so much with a held-out label that the accuracy is only a lower bound.
FEWEST_TO_SPARE_ONE = 3
FEWEST_DRAWS = 5
NEARLY_ALL = 0.9
SMALLEST_POOL_TO_JUDGE = 20
# Beyond this many classes, a logistic regression would take longer than the fit that it is compared with.
MOST_CLASSES_TO_REGRESS = 100
# Below this share, the novel images in the pool are too few, or too doubtful, to say how many of them are flagged.
SMALLEST_NOVEL_SHARE = 0.02


def cross_validation_findings(
    held_out: HeldOut, dataset: Dataset, listing: Listing, keys: Keys
) -> CrossValidationFindings:
    """Return the accuracy on the held-out images, a linear probe's beside it, and the labels that look wrong."""
    labels, picked, names = dataset.labeled.columns["label"], dataset.labels_picked, dataset.class_names
    folds, images, scores, fair = held_out.folds, held_out.labeled.images, held_out.labeled.scores, held_out.fair
    truth, closest, top_score = labels[images], held_out.labeled.closest, scores.max(axis=1)
    # Where a class was cut down to one label, its low scores say nothing against the others.
    whole = np.concatenate([~_cut_down(fold, labels)[labels[fold.held_out]] for fold in folds])
    doubted = whole & (scores[np.arange(len(truth)), truth] < SUSPECT_OWN_SCORE) & (top_score > SUSPECT_OTHER_SCORE)
    checked = {keys[path] for path in listing.checked}
    suspects = [
        _suspect(dataset.labeled_paths[images[index]], names[truth[index]], scores[index], names)
        for index in np.argsort(-top_score, kind="stable")
        if doubted[index] and dataset.labeled_keys[images[index]] not in checked
    ]
    unchecked_examples = {keys[path]: path for path in listing.novel if keys[path] not in checked}
    examples = [unchecked_examples.get(dataset.pool_keys[index]) for index in held_out.examples.images]

    count = int(fair.sum())
    accuracy = float(np.mean((closest == truth)[fair])) if count else None
    low, high = share_range(accuracy or 0.0, count)
    vectors = unit_length(dataset.inputs[dataset.labeled.rows, 0].astype(np.float32))
    probe_right = _probe_answers(folds, vectors, labels) == truth
    # Random draws miss a class only by chance, which the range allows for. Given labels are another matter.
    uncovered = np.setdiff1d(labels, labels[picked != "chosen"]) if (picked == "given").any() else labels[:0]
    return {
        "images": count,
        "accuracy": accuracy,
        "accuracy_range": [low, 1.0 if np.median(dataset.class_counts) < FEWEST_TO_SPARE_ONE else high],
        "probe_accuracy": float(np.mean(probe_right[fair])) if count else None,
        "chosen": len(images) - count,
        "suspect_labels": suspects + suspect_examples(held_out, examples, names),
        "never_held_out": [names[label] for label in held_out.never_held_out],
        "not_covered": [names[label] for label in uncovered],
        "weakest_class": _weakest_class(truth[whole], closest[whole], names),
    }


def suspect_examples(held_out: HeldOut, files: Sequence[Path | None], names: list[str]) -> list[SuspectLabel]:
    """Return the examples of "none of these" that, held out, fit a class and are less strange than most labels.

    One such mistake drags the threshold of `--catch-novel` far down. `files` has None for one that was confirmed.
    """
    typical, examples = np.median(held_out.labeled.novelty), held_out.examples
    return [
        _suspect(file, NONE_OF_THESE, scores, names)
        for file, scores, novelty in zip(files, examples.scores, examples.novelty, strict=True)
        if file and scores.max() > SUSPECT_OTHER_SCORE and novelty < typical
    ]


def _suspect(file: Path, label: str, scores: np.ndarray, names: list[str]) -> SuspectLabel:
    closest, confidence = names[scores.argmax()], float(scores.max())
    return {"path": str(file.absolute()), "label": label, "closest_class": closest, "confidence": confidence}


def _weakest_class(truth: np.ndarray, closest: np.ndarray, names: list[str]) -> WeakestClass | None:
    wrong = closest != truth
    if not wrong.any():
        return None
    images, mistakes = np.bincount(truth, minlength=len(names)), np.bincount(truth[wrong], minlength=len(names))
    # The two added images keep one mistake in a tiny class from outranking many in a large one.
    weakest = int(np.argmax(mistakes / (images + 2)))
    return {
        "name": names[weakest],
        "right": int(images[weakest] - mistakes[weakest]),
        "images": int(images[weakest]),
        "taken_for": names[np.bincount(closest[wrong & (truth == weakest)]).argmax()],
    }


def _cut_down(fold: Fold, labels: np.ndarray) -> np.ndarray:
    """Tell for each class whether the fold lacks labels of it that it does not hold out."""
    return np.bincount(labels[np.concatenate([fold.labeled, fold.held_out])]) < np.bincount(labels)


def _probe_answers(folds: Sequence[Fold], vectors: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Classify each fold's held-out images by its other labelled images alone.

    That is by logistic regression, or among very many classes by the nearest mean.
    """
    from sklearn.linear_model import LogisticRegression

    answers = []
    for fold in folds:
        kept, kept_labels, held_out = vectors[fold.labeled], labels[fold.labeled], vectors[fold.held_out]
        if labels.max() >= MOST_CLASSES_TO_REGRESS:
            answers.append((held_out @ unit_length(sums_by(kept_labels, kept)).T).argmax(axis=1))
            continue
        with warnings.catch_warnings(action="ignore"):  # scikit-learn remarks on having few images for each class.
            answers.append(LogisticRegression(C=100, max_iter=500).fit(kept, kept_labels).predict(held_out))
    return np.concatenate(answers)


def share_findings(share: Estimate | None) -> Findings:
    """Return the findings that state the pool's novel share. An unknown one has the range from 0 to 1."""
    if share is None:
        return {"novel_share": 0.0, "novel_share_range": [0.0, 1.0]}
    return {"novel_share": share.median, "novel_share_range": [share.low, share.high]}


def novel_image_findings(config: NovelShareConfig, known: np.ndarray, pool: np.ndarray, threshold: float) -> Findings:
    """Return the pool's novel share, and how much of it the threshold catches, as far as either can be told.

    `known` and `pool` are the novelty of labelled and of pool images, each by a model that was not trained on it.
    """
    if not (curves := NovelShare.of(config, known, pool)):
        return Findings()
    findings = share_findings(share := curves.of_pool())
    if share.low >= SMALLEST_NOVEL_SHARE:
        caught = curves.caught_by(threshold)
        findings |= {"novel_caught": caught.median, "novel_caught_range": [caught.low, caught.high]}
    return findings


def with_share_of_draws(findings: Findings, dataset: Dataset) -> Findings:
    """Return the findings with the novel share that random draws from the pool show, if no label was simply given.

    A draw counts as novel if it is "none of these", or if its class would be unknown without it.
    """
    picked, labels = dataset.labels_picked, dataset.labeled.columns["label"]
    examples = [dataset.picked[key] for key in dataset.pool_keys[: dataset.novel_count]].count("random")
    draws = examples + int(np.sum(picked == "random"))
    if (picked == "given").any() or draws < FEWEST_DRAWS:
        return findings
    share = (examples + int(np.sum(dataset.class_counts[labels[picked == "random"]] == 1))) / draws
    low, high = share_range(share, draws, Z_90)
    result = findings | share_findings(Estimate(low, share, high))
    if low < SMALLEST_NOVEL_SHARE:
        result.pop("novel_caught", None)
        result.pop("novel_caught_range", None)
    return result


def pool_findings(screening: Screening) -> PoolFindings:
    """Sum up the screening of the pool, with a warning if nearly all of it is flagged or falls in one class."""
    known = sum(screening.known.values())
    total = known + screening.novel
    flagged = screening.novel / total
    findings: PoolFindings = {"images": total, "flagged_share": flagged, "known": screening.known, "warnings": []}
    largest = max(screening.known, key=screening.known.__getitem__)
    if total >= SMALLEST_POOL_TO_JUDGE and flagged > NEARLY_ALL:
        findings["warnings"].append(
            f"{flagged:.0%} of the pool is flagged as novel. Check that the labelled images come from the same source."
        )
    elif known >= SMALLEST_POOL_TO_JUDGE and screening.known[largest] > NEARLY_ALL * known:
        findings["warnings"].append(
            f"the class '{largest}' takes {screening.known[largest] / known:.0%} of the pool's known images. "
            "If you do not expect that, label more images of the other classes."
        )
    return findings
