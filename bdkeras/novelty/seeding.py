"""Pool seeding: soft pseudo-labels for the pool, from its structure and before training. See docs/using/novelty.md.

Self-training cannot tell a head that an outlier is a negative unless the head already thinks so. Here the evidence
is that the pool has many images where the labelled ones are absent.

An image's *affinity* to a class is its linear discriminant score: 0 for the average image, and 1 for a typical member.
No image counts towards the mean that it is scored against. Among many small classes it would otherwise vouch for
itself.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import expit, softmax

from bdkeras.novelty.classes import balancing_weights, clusters
from bdkeras.novelty.folds import Fold, held_out_sets, never_held_out, with_stand_ins
from bdkeras.novelty.neighbors import GRAPH_DIMENSIONS, smoothed, unit_length
from bdkeras.novelty.share import WIDTHS, Estimate, NovelShare

# This multiple of the mean variance is added to the variance in every direction.
SHRINKAGE = 1.5
# A pool image joins its class if it scores above this quantile of the labelled images, give or take this share of
# their standard deviation.
JOINING_QUANTILE, JOINING_WIDTH = 0.3, 0.15
# The labelled images keep at least this share of the weight in their class's mean.
LABELED_WEIGHT = 0.3
CLASS_TEMPERATURE = 0.15
# With too few images to judge the novel share, an image counts as known from about this affinity on. If more than
# this share of the held-out labels score below that, the bar comes down to them.
MEMBER_AFFINITY, MEMBER_WIDTH, MEMBER_QUANTILE = 0.4, 0.1, 0.05
FOLDS = 5
EXAMPLES_OF_A_KIND = 4
# Programs written for version 0.1.0 read only the middle figure, and take 0 for "no evidence".
ANY_SHARE = Estimate(0.0, 0.0, 1.0)


@dataclass(frozen=True)
class Seeds:
    """Soft targets for the images, and the share of the pool that seems novel.

    `targets` is (N, K) in [0, 1]. A row sums to the chance that the image is of a known class.
    """

    targets: np.ndarray
    novel_share: Estimate


def seed_pool(
    places: np.ndarray, labels: np.ndarray, num_classes: int, fair: np.ndarray | None = None, novel_count: int = 0
) -> Seeds:
    """Return soft targets for every image: its label, its likely class, or all zeros if it seems novel.

    Args:
        places: Unit vectors, the labelled images' first and then the pool's. None is a near-duplicate of another.
        labels: Those of the first images.
        num_classes: K.
        fair: Marks the labels that are a fair sample of the known images. By default all are.
        novel_count: The pool starts with this many examples of "none of these".
    """
    count = len(labels)
    one_hot = np.eye(num_classes, dtype=np.float32)[labels]
    if count == len(places):
        return Seeds(one_hot, ANY_SHARE)
    weights = balancing_weights(places, labels)
    discriminants = _Discriminants(places, weights)
    affinity = discriminants.grown(labels, np.arange(count), np.arange(count, len(places)))
    targets = softmax(affinity / CLASS_TEMPERATURE, axis=1)

    # The classes grow anew in each fold: a labelled image would otherwise draw in the pool images that resemble it.
    masks = held_out_sets(labels, np.arange(count), FOLDS)
    folds = with_stand_ins([Fold(np.flatnonzero(mask), np.flatnonzero(~mask)) for mask in masks], labels)
    known = np.array(
        [best for fold in folds for best in discriminants.grown(labels, fold.labeled, fold.held_out).max(axis=1)]
    )
    if fair is not None and folds:
        known = known[fair[np.concatenate([fold.held_out for fold in folds])]]
    pool = affinity.max(axis=1)
    if NovelShare.can_judge(known, pool):
        # The widest curve would cast doubt on every image of a clean pool.
        share = NovelShare(-known, -pool, weights[count:], WIDTHS[:-1])
        chance_known = share.chance_known()
        # A class with one label has a stand-in, whose low scores would hide the pool's novel images.
        estimate = ANY_SHARE if len(never_held_out(folds, labels)) else share.of_pool()
    else:
        bar = min(MEMBER_AFFINITY, np.quantile(known, MEMBER_QUANTILE)) if len(known) else MEMBER_AFFINITY
        chance_known, estimate = expit((pool - bar) / MEMBER_WIDTH), ANY_SHARE
    if novel_count:
        chance_known = chance_known * _unlike_novel_examples(discriminants, places, labels, novel_count)
    return Seeds(np.concatenate([one_hot, targets * chance_known[:, None]], dtype=np.float32), estimate)


def _unlike_novel_examples(
    discriminants: "_Discriminants", places: np.ndarray, labels: np.ndarray, novel_count: int
) -> np.ndarray:
    """Return each pool image's chance of belonging with a class, and not with the examples of "none of these".

    The examples may be of several kinds, so they are clustered, and each cluster competes as a class.
    """
    count, classes = len(labels), labels.max() + 1
    kinds = clusters(places[count : count + novel_count], math.ceil(novel_count / EXAMPLES_OF_A_KIND))
    extended = np.concatenate([labels, classes + np.unique(kinds, return_inverse=True)[1]])
    affinity = discriminants.grown(extended, np.arange(len(extended)), np.arange(count, len(places)))
    chance = softmax(affinity / CLASS_TEMPERATURE, axis=1)[:, :classes].sum(axis=1)
    chance[:novel_count] = 0
    return chance


class _Discriminants:
    """For each class, the linear discriminant between its members and all images, smoothed over neighbours."""

    def __init__(self, places: np.ndarray, weights: np.ndarray) -> None:
        centered = places - weights @ places
        variances, axes = np.linalg.eigh((centered.T * weights) @ centered)
        variances = np.maximum(variances, 0) + 1e-9
        rotated = centered @ axes
        self._white = rotated / np.sqrt(variances + SHRINKAGE * variances.mean())
        self._smoothed = smoothed(self._white, unit_length(rotated[:, -GRAPH_DIMENSIONS:]))

    def grown(self, labels: np.ndarray, labeled: np.ndarray, scored: np.ndarray) -> np.ndarray:
        """Return the `scored` images' affinities, (N, K), to classes that grow from the `labeled` ones.

        The first images have the `labels`. A few labels give a noisy class mean, so the pool images that plainly
        belong join in.
        """
        count, total, num_classes = len(labels), len(self._white), labels.max() + 1
        classes = np.pad(labels, (0, total - count))
        membership = np.zeros(total, np.float32)
        membership[labeled] = 1
        affinity = self._affinities(classes, membership, np.arange(total))

        best = affinity.max(axis=1)
        label_counts = np.bincount(labels[labeled], minlength=num_classes)
        with_others = labeled[label_counts[labels[labeled]] > 1]
        if len(with_others) > 1:
            typical = best[with_others]
            edge = JOINING_WIDTH * typical.std() + 1e-6
            classes[count:] = affinity[count:].argmax(axis=1)
            membership[count:] = expit((best[count:] - np.quantile(typical, JOINING_QUANTILE)) / edge)
            joined = np.bincount(classes[count:], membership[count:], num_classes)
            label_weights = np.maximum(1, LABELED_WEIGHT / (1 - LABELED_WEIGHT) * joined / label_counts)
            membership[labeled] = label_weights[labels[labeled]]
        return self._affinities(classes, membership, scored)

    def _affinities(self, classes: np.ndarray, membership: np.ndarray, scored: np.ndarray) -> np.ndarray:
        """Return the `scored` images' affinities, given each image's class and its weight in that class's mean."""
        total = len(classes)
        members = sparse.csr_array((membership, (classes, np.arange(total))), shape=(classes.max() + 1, total))
        sums, sizes = members @ self._white, members.sum(axis=1)[:, None]
        affinity = self._smoothed[scored] @ _direction(sums / sizes).T

        rows = np.flatnonzero(membership[scored])
        images = scored[rows]
        own, weight = classes[images], membership[images, None]
        others = (sums[own] - weight * self._white[images]) / np.maximum(sizes[own] - weight, 1e-6)
        affinity[rows, own] = np.sum(self._smoothed[images] * _direction(others), axis=1)
        return affinity


def _direction(means: np.ndarray) -> np.ndarray:
    """Return for each mean the vector whose product with it is 1."""
    return means / (np.sum(means * means, axis=1, keepdims=True) + 1e-9)
