"""The pool's initial pseudo-labels, from its structure and before any training.

Self-training cannot tell a head that an outlier is a negative unless the head already thinks so. Here the evidence
is that the pool has many images where the labelled ones are absent.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from bdkeras.calibration.folds import never_held_out, split_labels
from bdkeras.calibration.novel_share import Estimate, NovelShare
from bdkeras.data.training_set import TrainingSet
from bdkeras.screener.config import PseudoLabelConfig
from bdkeras.screener.discriminants import Discriminants, balancing_weights
from bdkeras.vectors import clusters


@dataclass(frozen=True)
class PseudoLabels:
    """Soft targets for a pool.

    Attributes:
        targets: (N, K) in [0, 1]. A row sums to the chance that the image is of a known class.
        novel_share: The share of the pool that seems novel, if the labels can tell.
    """

    targets: np.ndarray
    novel_share: Estimate | None

    def after(self, labels: np.ndarray) -> np.ndarray:
        """Return the targets of some labelled images, followed by the pool's."""
        return np.concatenate([np.eye(self.targets.shape[1], dtype=np.float32)[labels], self.targets])


def seems_known(targets: np.ndarray) -> np.ndarray:
    """Mark the images that are more likely of a known class than not."""
    return targets.sum(axis=1) > 0.5


def pseudo_label_pool(config: PseudoLabelConfig, embeddings: np.ndarray, data: TrainingSet) -> PseudoLabels:
    """Give each pool image its likely class, times its chance of being known. A novel image gets all zeros.

    `embeddings` has a unit vector for each image of `data`, in which none is a near-duplicate of another.
    """
    labels = data.labels
    labeled, pool = np.arange(len(labels)), np.arange(len(labels), len(embeddings))
    if not len(pool):
        return PseudoLabels(np.zeros((0, data.num_classes), np.float32), None)
    weights = balancing_weights(config, embeddings, labels)
    discriminants = Discriminants(config, embeddings, weights)
    scores = discriminants.scores(labels, labeled, pool)

    # Held-out labels show how known images score. The classes grow anew in each fold, as a labelled image would
    # otherwise draw in the pool images that resemble it.
    folds = split_labels(labels, labeled, config.folds)
    held_out = [discriminants.scores(labels, fold.labeled, fold.held_out[data.fair[fold.held_out]]) for fold in folds]
    of_known, of_pool = np.concatenate([scores[:0], *held_out]).max(axis=1), scores.max(axis=1)

    novel_share = None
    if curves := NovelShare.of(config.novel_share, -of_known, -of_pool, weights[pool]):
        chance_known = np.where(of_pool > config.sure_score, 1, curves.chance_known())
        # Simulating a class with one label gives low scores, which would hide the pool's novel images.
        novel_share = None if len(never_held_out(folds, labels)) else curves.of_pool()
    else:
        lowest_known = np.quantile(of_known, config.member_quantile) if len(of_known) else np.inf
        chance_known = expit((of_pool - min(config.member_score, lowest_known)) / config.member_width)
    if data.novel_count:
        chance_known = chance_known * _unlike_novel_examples(config, discriminants, embeddings, data)
    targets = softmax(scores / config.temperature, axis=1) * chance_known[:, None]
    return PseudoLabels(targets.astype(np.float32), novel_share)


def _unlike_novel_examples(
    config: PseudoLabelConfig, discriminants: Discriminants, embeddings: np.ndarray, data: TrainingSet
) -> np.ndarray:
    """Return each pool image's chance of belonging with a class, and not with the examples of "none of these".

    The examples may be of several kinds, so they are clustered, and each cluster competes as a class.
    """
    count = len(data.labels)
    examples = embeddings[count : count + data.novel_count]
    kinds = clusters(examples, math.ceil(len(examples) / config.examples_per_cluster))
    extended = np.concatenate([data.labels, data.num_classes + kinds])
    scores = discriminants.scores(extended, np.arange(len(extended)), np.arange(count, len(embeddings)))
    chance = softmax(scores / config.temperature, axis=1)[:, : data.num_classes].sum(axis=1)
    chance[: data.novel_count] = 0
    return chance
