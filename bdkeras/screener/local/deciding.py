"""Telling from the labelled images whether they are of parts that are inspected for defects."""

import numpy as np
from sklearn.metrics import roc_auc_score

from bdkeras.screener.local.config import DecidingConfig, LocalConfig
from bdkeras.screener.local.patch_model import fit_patch_model
from bdkeras.screener.local.related import related_folds
from bdkeras.vectors import sums_by, unit_length

# The trial needs no fine bank.
TRIAL_BANK = {"size": 1024, "dimensions": 64}


def is_varied(config: DecidingConfig, first_tokens: np.ndarray) -> bool:
    """Tell whether a class's images are of varied things, such as dogs, where any patch may be new."""
    vectors = unit_length(first_tokens)
    cosines = (vectors @ vectors.T)[np.triu_indices(len(vectors), 1)]
    return len(vectors) >= config.labels[0] and bool(cosines.mean() < config.varied)


def is_one_product_each(config: DecidingConfig, first_tokens: np.ndarray, labels: np.ndarray) -> bool:
    """Tell whether the images of a typical class are nearly the same beside the classes' differences."""
    sizes = np.bincount(labels)
    if np.median(sizes) < config.labels[0]:
        return False
    means = sums_by(labels, unit_length(first_tokens)) / sizes[:, None]
    cosines = means @ means.T  # The mean over all pairs of images, of which some on the diagonal are one image twice.
    within = (1 - np.diag(cosines)) * sizes / np.maximum(sizes - 1, 1)
    np.fill_diagonal(cosines, -1)
    return bool(np.median(within / (1 - cosines.max(axis=1) + 1e-9)) < config.tight)


def may_be_one_product(config: DecidingConfig, first_tokens: np.ndarray, labels: np.ndarray) -> bool:
    """Tell whether all the classes look so alike that some could be defects of another."""
    means = unit_length(sums_by(labels, unit_length(first_tokens)))
    return bool(np.median((means @ means.T)[np.triu_indices(len(means), 1)]) > config.alike)


def good_class_among(
    config: LocalConfig, first_tokens: np.ndarray, patches: np.ndarray, labels: np.ndarray, called_good: int | None
) -> int | None:
    """Return the class of which the others are defects, if the labels show one, held out in turn.

    A class that is `called_good` needs only not to be contradicted.
    """
    own, classes = config.deciding, range(labels.max() + 1)
    if np.bincount(labels).min() < own.labels[0]:
        return called_good
    config = config.model_copy(update={"bank": config.bank.model_copy(update=TRIAL_BANK)})
    vectors, folds = unit_length(first_tokens), related_folds(patches, labels)
    if called_good is not None:
        by_spots, by_whole = _told_from(config, vectors, patches, labels, folds, called_good).sum(axis=1)
        return called_good if (by_spots - by_whole) / (len(classes) - 1) > -own.lead else None

    trials = np.stack([_told_from(config, vectors, patches, labels, folds, good) for good in classes], axis=1)
    # In each, a row is a class taken for good, and a column one taken for its defect.
    by_spots, by_whole = trials / (len(classes) - 1)
    one_sidedness = by_spots.sum(axis=1) - by_spots.sum(axis=0)
    good = int(one_sidedness.argmax())
    return good if one_sidedness[good] > own.one_sided and (by_spots - by_whole)[good].sum() > own.lead else None


def _told_from(
    config: LocalConfig, vectors: np.ndarray, patches: np.ndarray, labels: np.ndarray, folds: np.ndarray, good: int
) -> np.ndarray:
    """Return the AUROC of each class against the `good` one, (2, K): by its spots, and by the whole images."""
    others = np.setdiff1d(labels, good)
    scores = np.zeros((2, len(labels), len(others)))
    for number in np.unique(folds):
        held_out, kept = folds == number, np.where(folds == number, -1, labels)
        model = fit_patch_model(config, patches[kept == good], [patches[kept == label] for label in others])
        scores[0, held_out] = model.measure(patches[held_out])["evidence"]
        of_good = vectors[kept == good].mean(axis=0)
        for place, label in enumerate(others):
            mean = vectors[kept == label].mean(axis=0)
            scores[1, held_out, place] = (vectors[held_out] - (mean + of_good) / 2) @ unit_length(mean - of_good)
    aurocs = np.zeros((2, len(others) + 1))
    for place, label in enumerate(others):
        pair = np.isin(labels, [good, label])
        aurocs[:, label] = [roc_auc_score(labels[pair] == label, each[pair, place]) for each in scores]
    return aurocs
