"""Finding groups of novel images in the pool, from its structure and before any training.

Self-training cannot tell a head that an outlier is a negative unless the head already thinks so. Here the evidence
is that the pool has many images where the labelled ones are absent.
"""

import math
from dataclasses import dataclass

import numpy as np

from bdkeras.calibration.folds import split_labels
from bdkeras.calibration.novel_share import NovelShare
from bdkeras.data.training_set import TrainingSet
from bdkeras.screener.components import whitened_among_neighbors
from bdkeras.screener.config import PseudoLabelConfig, ScreenerConfig
from bdkeras.screener.discriminants import Discriminants
from bdkeras.screener.smoothing import Smoother
from bdkeras.vectors import clusters, sums_by, unit_length, whitening

FOLDS = 5


@dataclass(frozen=True)
class NovelGroups:
    """What the pool's structure says of each of its images.

    Attributes:
        chance_known: Low where the pool has more images than the labels account for.
        scores: Each image's discriminant score for the class that fits best, from which that chance follows.
        sides: Images are compared only with others of the same number: those of crowded classes, those of the other
            classes, and those of classes with one label, which cannot be judged.
        unlike_examples: Marks those that belong with a class, and not with the examples of "none of these".
        smoothed: Smooths over the graph of all the images, on which that was judged.
        embeddings: The unit vectors of all the images, whitened within the groups that were found.
    """

    chance_known: np.ndarray
    scores: np.ndarray
    sides: np.ndarray
    unlike_examples: np.ndarray
    smoothed: Smoother
    embeddings: np.ndarray

    def dealt_anew(self, chance_known: np.ndarray) -> np.ndarray:
        """Return another judge's chances for the same images, with the lowest given to those that score lowest here.

        A fold has fewer labels, and by itself may find half of the pool novel or none of it. It stands in for the final
        model only if it finds as much as that does.
        """
        dealt = chance_known.copy()
        for side in np.unique(self.sides):
            rows = np.flatnonzero(self.sides == side)
            dealt[rows[np.argsort(self.scores[rows], kind="stable")]] = np.sort(chance_known[rows])
        return dealt


def find_novel_groups(
    config: ScreenerConfig, coordinates: np.ndarray, classes: np.ndarray, data: TrainingSet
) -> NovelGroups:
    """Compare the pool with the labelled images. `classes` has their labels, and then the pool's likeliest classes."""
    own, count = config.pseudo_labels, len(data.labels)
    sizes = np.bincount(classes)
    # A class that fills the pool would be the average image, against which it could not be told.
    class_weights = uncrowding_weights(own, sizes)
    weights = (class_weights / (class_weights @ sizes))[classes].astype(np.float32)
    crowded = class_weights[classes] < 1
    bound = np.where(crowded, classes, -1)
    vectors = unit_length(coordinates - weights @ coordinates)

    # First whiten among neighbours, for want of classes.
    embeddings = whitened_among_neighbors(vectors, own.smoothing.neighbors)
    discriminants = Discriminants(own, embeddings, weights, bound)
    groups, _, chance_known = _judge(config, discriminants, classes, crowded, data)

    # Then whiten within the classes and the clusters of novel images, and judge again. The labelled images are grouped
    # as any others, or the second round would favour them.
    if len(novel := np.flatnonzero(chance_known < 0.5)):
        groups[novel] = data.num_classes + clusters(embeddings[novel], math.ceil(len(novel) / own.cluster_size))
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    deviations = vectors - (sums_by(groups, vectors) / sizes[:, None].astype(np.float32))[groups]
    embeddings = unit_length(vectors @ whitening(deviations.T @ deviations))
    discriminants = Discriminants(own, embeddings, weights, bound)
    _, scores, chance_known = _judge(config, discriminants, classes, crowded, data)
    unlike_examples = _unlike_examples(own, discriminants, embeddings, crowded, data)
    sides = np.where(np.bincount(data.labels)[classes] > 1, crowded, -1)
    return NovelGroups(
        chance_known[count:], scores[count:], sides[count:], unlike_examples, discriminants.smoother, embeddings
    )


def uncrowding_weights(config: PseudoLabelConfig, sizes: np.ndarray) -> np.ndarray:
    """Return a weight for each class's images, which is under 1 if the class is crowded."""
    return np.minimum(1, config.crowding * np.quantile(sizes, 0.5, method="lower") / sizes)


def _judge(
    config: ScreenerConfig, discriminants: Discriminants, classes: np.ndarray, crowded: np.ndarray, data: TrainingSet
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each image's best class, its score for that, and its chance of being known. Labelled ones are held out."""
    labels, labeled = data.labels, np.arange(len(data.labels))
    scores = discriminants.scores(labels, labeled)
    # The classes grow anew in each fold, as a labelled image would otherwise draw in the pool images that resemble it.
    held_out = np.zeros(len(scores), bool)
    for fold in split_labels(labels, labeled, FOLDS):
        scores[fold.held_out] = discriminants.scores(labels, fold.labeled)[fold.held_out]
        held_out[fold.held_out] = True
    best, judges = scores.max(axis=1), held_out & np.pad(data.fair, (0, len(data.pool)))
    # A class with one label scores low, and nothing shows how low, so its images are not judged.
    in_pool = (np.arange(len(best)) >= len(labels)) & np.isin(classes, classes[held_out])

    # The labels have another mix than the pool, so the crowded classes are judged apart, by their own labels.
    chance_known = np.ones(len(best), np.float32)
    warier = config.novel_share.model_copy(update={"chance_of_few": config.pseudo_labels.chance_of_few_if_crowded})
    for side, prior in ((crowded, warier), (~crowded, config.novel_share)):
        own = classes[side & judges]
        weights = 1 / np.bincount(own)[own]
        if curves := NovelShare.of(prior, -best[side & judges], -best[side & in_pool], weights):
            judged = side & (held_out | in_pool) & (best < config.pseudo_labels.sure_score)
            chance_known[judged] = curves.chance_known(-best[judged])
    return scores.argmax(axis=1), best, chance_known


def _unlike_examples(
    config: PseudoLabelConfig,
    discriminants: Discriminants,
    embeddings: np.ndarray,
    crowded: np.ndarray,
    data: TrainingSet,
) -> np.ndarray:
    """Mark the pool images that belong with a class, and not with the examples of "none of these".

    The examples may be of several kinds, so they are clustered, and each cluster competes as a class.
    """
    if not data.novel_count:
        return np.ones(len(data.pool), bool)
    count = len(data.labels)
    examples = embeddings[count : count + data.novel_count]
    kinds = clusters(examples, math.ceil(len(examples) / config.examples_per_cluster))
    extended = np.concatenate([data.labels, data.num_classes + kinds])
    scores = discriminants.scores(extended, np.arange(len(extended)))
    # An image must also be nearer to the examples than to the average image, which has a score of 0.
    lead = scores[:, data.num_classes :].max(axis=1) - np.maximum(scores[:, : data.num_classes].max(axis=1), 0.5)
    # A small share of a crowded class is many images, so they must resemble the examples more than all its labels do.
    unlike = lead <= crowded * lead[:count][crowded[:count]].max(initial=0)
    unlike[count : len(extended)] = False
    return unlike[count:]
