"""Splitting a training set for cross-validation, so that no image is tested against its near-duplicate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bdkeras.calibration.config import DuplicateConfig, FoldConfig
from bdkeras.calibration.duplicates import compared_features, duplicate_groups
from bdkeras.data.training_set import TrainingSet


@dataclass(frozen=True)
class Split:
    """The indices of the labelled images to hold out, and of those to train on."""

    held_out: np.ndarray
    labeled: np.ndarray


@dataclass(frozen=True)
class Fold(Split):
    """A split, with the indices in the pool of the images to train on and to hold out.

    `calibrating` marks those of the `held_out` labelled images that may set the threshold.
    """

    pool: np.ndarray
    held_out_pool: np.ndarray
    calibrating: np.ndarray


def make_folds(config: FoldConfig, duplicates: DuplicateConfig, data: TrainingSet, count: int | None) -> list[Fold]:
    """Return up to `count` folds of the labels. A fold's pool lacks the near-duplicates of those that it holds out.

    Each holds out some pool images too, so that those are scored as new images would be. Further folds hold out the
    examples of "none of these", if there are two or more, as a model that lacks some would set too low a threshold.
    """
    if not count:
        return []
    labels = data.labels
    labeled, pool = np.split(compared_features(data.tokens[:, 0], len(labels)), [len(labels)])
    groups = duplicate_groups(duplicates, labeled)
    splits = split_labels(labels, groups, count)

    examples, others = np.split(np.arange(len(pool)), [data.novel_count])
    period = max(len(splits), round(1 / config.largest_pool_share))
    folds = []
    for number, split in enumerate(splits):
        held_out_pool = others[number : config.pool_held_out : period]
        distinct = np.flatnonzero((pool @ labeled[split.held_out].T).max(axis=1) < duplicates.similarity)
        kept_pool = np.setdiff1d(np.union1d(examples, distinct), held_out_pool)
        calibrating = _calibrating(config, split.held_out, labels, groups)
        folds.append(Fold(split.held_out, split.labeled, kept_pool, held_out_pool, calibrating))
    if folds and len(examples) > 1:
        for number in range(min(config.example_folds, len(examples))):
            own = examples[number :: config.example_folds]
            rest = np.setdiff1d(np.arange(len(pool)), own)
            folds.append(Fold(np.arange(0), np.arange(len(labels)), rest, own, np.zeros(0, bool)))
    return folds


def split_labels(labels: np.ndarray, groups: np.ndarray, count: int) -> list[Split]:
    """Return up to `count` stratified splits that keep each group together, and every class in training."""
    # The groups are put in order of their class, and dealt out in turn. scikit-learn's StratifiedGroupKFold would
    # refuse a task whose classes all have fewer labels than there are folds.
    _, first_of_group = np.unique(groups, return_index=True)
    rank_of_group = np.argsort(np.argsort(labels[first_of_group], kind="stable"))
    splits = []
    for number in range(count):
        held_out = rank_of_group[groups] % count == number
        emptied_classes = np.setdiff1d(labels, labels[~held_out])
        held_out &= ~np.isin(groups, groups[np.isin(labels, emptied_classes)])
        if held_out.any():
            splits.append(Split(np.flatnonzero(held_out), np.flatnonzero(~held_out)))
    return splits


def never_held_out(splits: Sequence[Split], labels: np.ndarray, given: np.ndarray | None = None) -> np.ndarray:
    """Return the classes of which no split holds out an image; with the mask `given`, only those with such labels.

    A class with one label from the pool needs no allowance: any random draw of it would have been held out.
    """
    classes = labels if given is None else labels[given]
    return np.setdiff1d(classes, [label for split in splits for label in labels[split.held_out]])


def _calibrating(config: FoldConfig, held_out: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Mark the held-out images that set the threshold.

    Near-duplicates count once, and a class with many more labels than the others does not speak for them all.
    """
    _, distinct = np.unique(groups[held_out], return_index=True)
    counts = np.bincount(labels)
    share = np.minimum(1, max(config.class_images, config.class_ratio * np.median(counts)) / counts)
    classes, marks = labels[held_out[distinct]], np.zeros(len(held_out), bool)
    for label in np.unique(classes):
        members = distinct[classes == label]
        marks[members[: math.ceil(share[label] * len(members))]] = True
    return marks
