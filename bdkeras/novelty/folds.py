"""Splitting the labelled images for cross-validation, so that no image is tested against its near-duplicate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bdkeras.novelty.neighbors import ROWS_AT_ONCE, nearest_others, unit_length

# A cosine similarity.
NEAR_DUPLICATE = 0.95
DUPLICATES_SOUGHT = 32
# In the sample that sets the threshold, a class may have this many images, or this many times the median class's.
CALIBRATION_IMAGES, CALIBRATION_RATIO = 20, 3
# All folds together hold out this many pool images, on which the pool's novel share is judged.
POOL_IMAGES_HELD_OUT = 600
# Where whole classes are that alike, as under a fixed camera, a near-duplicate in the pool must also be within this
# share of a labelled image's usual distance from the nearest other.
DUPLICATE_DISTANCE = 0.25


@dataclass(frozen=True)
class Fold:
    """Indices of the labelled images to hold out and to keep, and of the pool images to keep and to hold out."""

    held_out: np.ndarray
    labeled: np.ndarray
    pool: np.ndarray = field(default_factory=lambda: np.arange(0))
    held_out_pool: np.ndarray = field(default_factory=lambda: np.arange(0))


def duplicate_groups(vectors: np.ndarray) -> np.ndarray:
    """Return a group number for each unit vector. Near-duplicates share one, also through a chain."""
    indices, similarities = nearest_others(vectors, min(DUPLICATES_SOUGHT, len(vectors) - 1))
    rows, places = np.nonzero(similarities >= NEAR_DUPLICATE)
    columns = indices[rows, places]
    links = sparse.coo_array((np.ones(len(rows)), (rows, columns)), shape=(len(vectors), len(vectors)))
    _, groups = connected_components(links, directed=False)
    return groups


def first_of_duplicates(vectors: np.ndarray, similarity: float = NEAR_DUPLICATE) -> np.ndarray:
    """Return the indices of the unit vectors that are no near-duplicate of an earlier one which is kept.

    Unlike `duplicate_groups` it follows no chain, which could run through a whole class.
    """
    kept = np.ones(len(vectors), bool)
    for start in range(0, len(vectors), ROWS_AT_ONCE):
        stop = start + ROWS_AT_ONCE
        alike = np.tril(vectors[start:stop] @ vectors[:stop].T >= similarity, start - 1)
        for row in np.flatnonzero(alike.any(axis=1)):
            kept[start + row] = not (alike[row] & kept[:stop]).any()
    return np.flatnonzero(kept)


def distinct_pool(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the indices in the pool of the images that repeat no other. The first `features` have the `labels`."""
    count = len(labels)
    vectors = unit_length(features - features[:count].mean(axis=0))
    similarity = NEAR_DUPLICATE
    if len(first_of_duplicates(vectors[:count])) <= labels.max() + 1 < count:
        _, nearest = nearest_others(vectors[:count], 1)
        similarity = max(similarity, 1 - DUPLICATE_DISTANCE * (1 - float(np.median(nearest))))
    kept = first_of_duplicates(vectors, similarity)
    return kept[kept >= count] - count


def held_out_sets(labels: np.ndarray, groups: np.ndarray, count: int) -> list[np.ndarray]:
    """Return up to `count` stratified masks of images to hold out, which keep each group of near-duplicates together.

    A group whose absence would empty a class is never held out.
    """
    # The groups are put in order of their class, and dealt out to the folds in turn.
    _, first_of_group = np.unique(groups, return_index=True)
    rank_of_group = np.argsort(np.argsort(labels[first_of_group], kind="stable"))
    fold_of_image = rank_of_group[groups] % max(count, 1)
    masks = []
    for number in range(count):
        held_out = fold_of_image == number
        emptied_classes = np.setdiff1d(labels, labels[~held_out])
        needed_groups = groups[np.isin(labels, emptied_classes)]
        held_out &= ~np.isin(groups, needed_groups)
        if held_out.any():
            masks.append(held_out)
    return masks


def make_folds(labeled: np.ndarray, labels: np.ndarray, pool: np.ndarray, groups: np.ndarray, count: int) -> list[Fold]:
    """Return a fold for each of the `held_out_sets`. Its pool lacks the near-duplicates of its held-out images.

    `labeled` and `pool` are unit vectors, and `groups` is `duplicate_groups(labeled)`.
    """
    folds = []
    for held_out in held_out_sets(labels, groups, count):
        distinct = (pool @ labeled[held_out].T).max(axis=1) < NEAR_DUPLICATE
        folds.append(Fold(np.flatnonzero(held_out), np.flatnonzero(~held_out), np.flatnonzero(distinct)))
    return folds


def never_held_out(folds: Sequence[Fold], labels: np.ndarray, given: np.ndarray | None = None) -> np.ndarray:
    """Return the classes of which no fold holds out an image; with the mask `given`, only those that have such labels.

    A class with one label from the pool needs no allowance: any random draw of it would have been held out.
    """
    classes = labels if given is None else labels[given]
    return np.setdiff1d(classes, [label for fold in folds for label in labels[fold.held_out]])


def with_stand_ins(folds: list[Fold], labels: np.ndarray, given: np.ndarray | None = None) -> list[Fold]:
    """Return folds in which other classes stand in for those that are `never_held_out`.

    A class with one label is known far less well than one with many. So, as often as such classes occur, a class
    keeps only one of its labels in a fold, and its held-out images then score as theirs would.
    """
    share = len(never_held_out(folds, labels, given)) / len(np.unique(labels))
    turn, result = 0, []
    for fold in folds:
        kept = np.ones(len(fold.labeled), bool)
        for label in np.unique(labels[fold.held_out]):
            turn += 1
            if math.floor(turn * share + 0.5) > math.floor((turn - 1) * share + 0.5):
                members = np.flatnonzero(labels[fold.labeled] == label)
                kept[np.delete(members, turn % len(members))] = False
        result.append(replace(fold, labeled=fold.labeled[kept]))
    return result


def with_pool_held_out(folds: list[Fold], pool_size: int, novel_count: int = 0) -> list[Fold]:
    """Return folds that each hold out some pool images too, so that those are scored as new images would be.

    The pool starts with `novel_count` examples of "none of these". Each is held out once, unless it is the only one.
    """
    # With few folds, a whole share would take too much of a small pool from each.
    period = max(len(folds), 5)
    turns = [
        np.arange(number, min(pool_size - novel_count, POOL_IMAGES_HELD_OUT), period) for number in range(len(folds))
    ]
    examples = np.arange(novel_count)
    result = []
    for number, (fold, turn) in enumerate(zip(folds, turns, strict=True)):
        held_out_examples = examples[number :: max(len(folds), 2)] if novel_count > 1 else examples[:0]
        held_out = np.concatenate([held_out_examples, novel_count + turn])
        result.append(
            replace(fold, pool=np.setdiff1d(np.union1d(examples, fold.pool), held_out), held_out_pool=held_out)
        )
    return result


def calibration_sample(fold: Fold, labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the places in a fold's `held_out` of the images that set the threshold.

    Near-duplicates count once, and a class with many more labels than the others does not speak for them all.
    """
    _, distinct = np.unique(groups[fold.held_out], return_index=True)
    counts = np.bincount(labels)
    share = np.minimum(1, max(CALIBRATION_IMAGES, CALIBRATION_RATIO * np.median(counts)) / counts)
    classes = labels[fold.held_out[distinct]]
    by_class = {label: distinct[classes == label] for label in np.unique(classes)}
    return np.concatenate([places[: math.ceil(share[label] * len(places))] for label, places in by_class.items()])
