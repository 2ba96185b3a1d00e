"""Choosing how much each of a backbone's blocks counts for one task.

Early blocks keep colour and texture, which tell cells or land uses apart and only distract from everyday objects.
The weights follow from one ratio: each block counts that many times as much as the next later one.
"""

import numpy as np
from scipy.special import logsumexp, softmax

from bdkeras.screener.components import Standardizer, neighbor_scatter, principal_axes
from bdkeras.screener.config import LayerWeightConfig, ScreenerConfig
from bdkeras.vectors import sums_by, unit_length, whitening


def choose_layer_weights(config: ScreenerConfig, joined: np.ndarray, labels: np.ndarray, blocks: int) -> np.ndarray:
    """Return a weight for each pooled feature, given standardised images of which the first have `labels`.

    The candidate ratios are averaged by their likelihood, because a few labels cannot be sure of the best one.
    """
    own = config.layer_weights
    if blocks == 1:
        return _weights(own, 1, blocks)
    labeled = trial_labels(own, labels, own.trial_labels)
    sample = joined[np.concatenate([labeled, np.arange(len(labels), len(joined))[: own.trial_pool]])]
    _, classes = np.unique(labels[labeled], return_inverse=True)
    trials = (_trial_embeddings(config, sample, _weights(own, ratio, blocks)) for ratio in own.ratios)
    likelihoods = [_log_likelihood(own, embeddings, classes) for embeddings in trials]
    return _weights(own, float(np.exp(softmax(likelihoods) @ np.log(own.ratios))), blocks)


def block_shares(weights: np.ndarray) -> np.ndarray:
    """Return each block's share of the distance between two images, from the earliest block to the last."""
    squared = np.roll((weights**2).reshape(-1, 2).sum(axis=1), -1)
    return squared / squared.sum()


def trial_labels(config: LayerWeightConfig, labels: np.ndarray, count: int) -> np.ndarray:
    """Return up to `count` indices, in order: as many from each class, and from few enough classes to have several."""
    each = max(config.trial_class_labels, count // (labels.max() + 1))
    return np.sort(np.concatenate([np.flatnonzero(labels == label)[:each] for label in np.unique(labels)])[:count])


def unsupervised_embeddings(config: ScreenerConfig, pooled: np.ndarray, ratio: float) -> np.ndarray:
    """Return unit vectors for some images' pooled features, by a small projection that needs no labels."""
    joined = Standardizer.of(pooled, config.projection)(pooled)
    return _trial_embeddings(config, joined, _weights(config.layer_weights, ratio, pooled.shape[1] // 2))


def left_out_accuracy(config: ScreenerConfig, pooled: np.ndarray, labels: np.ndarray) -> float:
    """Return the share of labelled images that are nearest to the rest of their class, at the best of the ratios."""
    _, classes = np.unique(labels, return_inverse=True)
    has_others = np.bincount(classes)[classes] > 1
    trials = (unsupervised_embeddings(config, pooled, ratio) for ratio in config.layer_weights.ratios)
    closest = (_left_out_similarities(embeddings, classes).argmax(axis=1) for embeddings in trials)
    return max(float(np.mean((answers == classes)[has_others])) for answers in closest)


def _weights(config: LayerWeightConfig, ratio: float, blocks: int) -> np.ndarray:
    """Return the weights in the order of `pooled_features`."""
    earlier = ratio ** np.arange(blocks - 1, 0, -1.0)
    return np.concatenate([[1, config.grid_mean_weight], np.repeat(earlier, 2)])


def _trial_embeddings(config: ScreenerConfig, joined: np.ndarray, weights: np.ndarray) -> np.ndarray:
    vectors = joined @ principal_axes(joined, weights, config.layer_weights.trial_dimensions, config.projection)
    vectors = unit_length(vectors - vectors.mean(axis=0))
    return unit_length(vectors @ whitening(neighbor_scatter(vectors, config.projection), config.projection.shrinkage))


def _left_out_similarities(embeddings: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return each image's cosine to each class's mean, (N, K). A labelled image is left out of its own class's."""
    labeled = embeddings[: len(labels)]
    sums = sums_by(labels, labeled)
    similarities = embeddings @ unit_length(sums).T
    similarities[np.arange(len(labels)), labels] = np.sum(labeled * unit_length(sums[labels] - labeled), axis=1)
    return similarities


def _log_likelihood(config: LayerWeightConfig, embeddings: np.ndarray, labels: np.ndarray) -> float:
    """Return how well each labelled image is picked out from all the images by the rest of its class.

    That rewards embeddings which part the known classes from novel images, and not only from each other.
    """
    similarities = _left_out_similarities(embeddings, labels)
    rows = np.flatnonzero(np.bincount(labels)[labels] > 1)
    own = similarities[rows, labels[rows]]
    return max(
        float(np.sum(sharpness * own - logsumexp(sharpness * similarities, axis=0)[labels[rows]]))
        for sharpness in config.sharpnesses
    )
