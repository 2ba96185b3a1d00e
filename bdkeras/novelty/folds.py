"""Splitting the labelled images for cross-validation, so that no image is tested against its near-duplicate."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bdkeras.novelty.neighbors import nearest_others

NEAR_DUPLICATE = 0.95
DUPLICATES_SOUGHT = 32


@dataclass(frozen=True)
class Fold:
    """Indices of the labelled images to hold out and to keep, and of the pool images to keep."""

    held_out: np.ndarray
    labeled: np.ndarray
    pool: np.ndarray


def duplicate_groups(vectors: np.ndarray) -> np.ndarray:
    """A group number for each vector; near-duplicates share one, also through a chain."""
    indices, similarities = nearest_others(vectors, min(DUPLICATES_SOUGHT, len(vectors) - 1))
    rows, places = np.nonzero(similarities >= NEAR_DUPLICATE)
    links = sparse.coo_array((np.ones(len(rows)), (rows, indices[rows, places])), (len(vectors),) * 2)
    return connected_components(links, directed=False)[1]


def make_folds(labeled: np.ndarray, labels: np.ndarray, pool: np.ndarray, groups: np.ndarray, count: int) -> list[Fold]:
    """Each class is spread over the folds, and a group whose absence would empty a class is never held out."""
    first_of_group = np.unique(groups, return_index=True)[1]
    fold_of = np.argsort(np.argsort(labels[first_of_group], kind="stable"))[groups] % max(count, 1)
    folds = []
    for number in range(count):
        held = fold_of == number
        emptied = np.setdiff1d(labels, labels[~held])
        held &= ~np.isin(groups, groups[np.isin(labels, emptied)])
        if held.any():
            distinct = (pool @ labeled[held].T).max(axis=1) < NEAR_DUPLICATE
            folds.append(Fold(np.flatnonzero(held), np.flatnonzero(~held), np.flatnonzero(distinct)))
    return folds
