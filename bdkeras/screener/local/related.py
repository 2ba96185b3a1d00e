"""Folds that keep related images together, such as those of one part under other lights.

A bank that has seen a part finds nothing strange in it, and a threshold from such images would reject new parts.
"""

import math

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from bdkeras.vectors import unit_length

FOLDS = 5
GROUPS = 10
# Only so many of a patch's channels are compared, to bound the memory.
CHANNELS = 64


def related_folds(patches: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return each image's fold, numbered from 0. A class is cut into groups that look alike patch for patch.

    With two images or more, it lies in at least two folds.
    """
    folds = np.zeros(len(classes), int)
    for label in np.unique(classes):
        rows = np.flatnonzero(classes == label)
        groups = _groups(patches[rows])
        # The largest groups are dealt first, each to the fold that has the least of this class.
        sizes = np.zeros(FOLDS, int)
        for group in np.argsort(-np.bincount(groups), kind="stable"):
            folds[rows[groups == group]] = fold = sizes.argmin()
            sizes[fold] += np.sum(groups == group)
    return folds


def _groups(patches: np.ndarray) -> np.ndarray:
    if (count := min(GROUPS, math.ceil(len(patches) / 2))) < FOLDS:
        return np.arange(len(patches))
    vectors = unit_length(patches[..., :CHANNELS].astype(np.float32)).reshape(len(patches), -1)
    vectors = unit_length(vectors - vectors.mean(axis=0))
    distances = np.sqrt(np.maximum(2 - 2 * (vectors @ vectors.T)[np.triu_indices(len(vectors), 1)], 0))
    groups = fcluster(linkage(distances, "ward"), count, "maxclust") - 1
    return groups if groups.any() else np.arange(len(patches)) % count
