"""How a run went, as far as that can be told with no test set."""

import warnings
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from bdkeras.data.dataset import Dataset
from bdkeras.data.labels import NONE_OF_THESE
from bdkeras.novelty.classes import sums_by
from bdkeras.novelty.folds import Fold, never_held_out
from bdkeras.novelty.held_out import HeldOut
from bdkeras.novelty.neighbors import unit_length
from bdkeras.novelty.share import FEWEST_KNOWN, Estimate, NovelShare
from bdkeras.runs.findings import CrossValidationFindings, Findings, PoolFindings, SuspectLabel, WeakestClass
from bdscreen.model.shares import Z_90, share_range
from bdscreen.outputs.summary import Screening

SUSPECT_OWN_SCORE = 0.1
SUSPECT_OTHER_SCORE = 0.7
# A smaller class loses so much with a held-out label that the accuracy is only a lower bound.
FEWEST_TO_SPARE_ONE = 3
NEARLY_ALL = 0.9
SMALLEST_POOL_TO_JUDGE = 20
# Beyond this many classes, a logistic regression would take longer than the fit that it is compared with.
MOST_CLASSES_TO_REGRESS = 100
# Below this share, the novel images in the pool are too few, or too doubtful, to say how many of them are flagged.
SMALLEST_NOVEL_SHARE = 0.02


def cross_validation_findings(
    folds: Sequence[Fold], vectors: np.ndarray, scores: np.ndarray, dataset: Dataset, checked: Collection[bytes]
) -> CrossValidationFindings:
    """Return the accuracy on the held-out images, a linear probe's beside it, and the labels that look wrong.

    Args:
        folds: Those of the cross-validation.
        vectors: Of all the labelled images.
        scores: The pipeline's for the held-out ones, fold after fold.
        dataset: The labels, and how they were picked.
        checked: The keys of the images whose labels a person has confirmed.
    """
    labels, picked, names = dataset.labeled.columns["label"], dataset.labels_picked, dataset.class_names
    held_out = np.concatenate([fold.held_out for fold in folds])
    truth, closest, top_score = labels[held_out], scores.argmax(axis=1), scores.max(axis=1)
    # A class that stood in for another had lost its labels, so its low scores say nothing against them.
    whole = np.concatenate([~_stood_in(fold, labels)[labels[fold.held_out]] for fold in folds])
    doubted = whole & (scores[np.arange(len(truth)), truth] < SUSPECT_OWN_SCORE) & (top_score > SUSPECT_OTHER_SCORE)
    suspects = [index for index in np.flatnonzero(doubted) if dataset.labeled_keys[held_out[index]] not in checked]

    fair = picked[held_out] != "chosen"
    count = int(fair.sum())
    accuracy = float(np.mean((closest == truth)[fair])) if count else None
    low, high = share_range(accuracy or 0.0, count)
    probe_right = _probe_answers(folds, vectors, labels) == truth
    # Random draws miss a class only by chance, which the range allows for. Given labels are another matter.
    uncovered = np.setdiff1d(labels, labels[picked != "chosen"]) if (picked == "given").any() else labels[:0]
    return {
        "images": count,
        "accuracy": accuracy,
        "accuracy_range": [low, 1.0 if np.median(dataset.class_counts) < FEWEST_TO_SPARE_ONE else high],
        "probe_accuracy": float(np.mean(probe_right[fair])) if count else None,
        "chosen": len(held_out) - count,
        "suspect_labels": [
            {
                "path": str(dataset.labeled_paths[held_out[index]].absolute()),
                "label": names[truth[index]],
                "closest_class": names[closest[index]],
                "confidence": float(top_score[index]),
            }
            for index in sorted(suspects, key=lambda index: -top_score[index])
        ],
        "never_held_out": [names[label] for label in never_held_out(folds, labels, picked == "given")],
        "not_covered": [names[label] for label in uncovered],
        "weakest_class": _weakest_class(truth[whole], closest[whole], names),
    }


def suspect_examples(
    held_out: HeldOut, scores: np.ndarray, files: Sequence[Path | None], names: list[str]
) -> list[SuspectLabel]:
    """Return the examples of "none of these" that, held out, fit a class and are less strange than most labels.

    One such mistake drags the threshold of `--catch-novel` far down. `files` has None for one that was confirmed.
    """
    typical = np.median(held_out.novelty)
    return [
        {
            "path": str(file.absolute()),
            "label": NONE_OF_THESE,
            "closest_class": names[own.argmax()],
            "confidence": float(own.max()),
        }
        for file, own, novelty in zip(files, scores, held_out.example_novelty, strict=True)
        if file and own.max() > SUSPECT_OTHER_SCORE and novelty < typical
    ]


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


def _stood_in(fold: Fold, labels: np.ndarray) -> np.ndarray:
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


def share_findings(share: Estimate) -> Findings:
    """Return the findings that state the pool's novel share."""
    return {"novel_share": share.median, "novel_share_range": [share.low, share.high]}


def novel_image_findings(known: np.ndarray, pool: np.ndarray, threshold: float) -> Findings:
    """Return the pool's novel share, and how much of it the threshold catches, as far as either can be told.

    `known` and `pool` are the novelty of labelled and of pool images, each by a model that was not trained on it.
    """
    if not NovelShare.can_judge(known, pool):
        return Findings()
    curves = NovelShare(known, pool)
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
    if (picked == "given").any() or draws < FEWEST_KNOWN:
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
