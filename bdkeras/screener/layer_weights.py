"""Choosing how much each of a backbone's blocks counts for one task.

Early blocks keep colour and texture, which tell cells or land uses apart and only distract from everyday objects.
The weights follow from one ratio: each block counts that many times as much as the next later one.
"""

import math

import numpy as np
from scipy.special import log_softmax

from bdkeras.screener.components import Components
from bdkeras.screener.config import DistanceConfig
from bdkeras.screener.distances import Gaussians, likely_value


def choose_layer_weights(config: DistanceConfig, pooled: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return a weight for each of the labelled images' pooled features. The pool has no say, whatever its mix."""
    blocks = pooled.shape[1] // 2
    if blocks == 1:
        return layer_weights(config, 1, blocks)
    chosen = trial_labels(labels, config.trial_labels)
    classes, trials = _trials(config, pooled[chosen], labels[chosen])
    likelihoods = [_log_likelihood(config, gaussians, classes) for gaussians in trials]
    return layer_weights(config, likely_value(config.layer_ratios, likelihoods), blocks)


def layer_weights(config: DistanceConfig, ratio: float, blocks: int) -> np.ndarray:
    """Return the weights that a ratio stands for, in the order of `pooled_features`."""
    earlier = ratio ** np.arange(blocks - 1, 0, -1.0)
    return np.concatenate([[1, config.grid_mean_weight], np.repeat(earlier, 2)])


def earliest_weight(weights: np.ndarray) -> float:
    """Return how much the earliest block that was read counts beside the last."""
    return float(weights[2]) if len(weights) > 2 else 1.0


def block_shares(weights: np.ndarray) -> np.ndarray:
    """Return each block's share of the distance between two images, from the earliest block to the last."""
    squared = np.roll((weights**2).reshape(-1, 2).sum(axis=1), -1)
    return squared / squared.sum()


def trial_labels(labels: np.ndarray, count: int) -> np.ndarray:
    """Return up to `count` indices, in order: as many from each class, and from few enough classes to have several."""
    each = max(math.isqrt(count), count // (labels.max() + 1))
    return np.sort(np.concatenate([np.flatnonzero(labels == label)[:each] for label in np.unique(labels)])[:count])


def _trials(config: DistanceConfig, pooled: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, list[Gaussians]]:
    """Return some labelled images' classes, numbered with no gap, and their Gaussians at each candidate ratio."""
    _, classes = np.unique(labels, return_inverse=True)
    candidates = (layer_weights(config, ratio, pooled.shape[1] // 2) for ratio in config.layer_ratios)
    spaces = (Components.of(config, pooled, classes, weights) for weights in candidates)
    return classes, [Gaussians.of_labels(config, images, classes) for images in spaces]


def _log_likelihood(config: DistanceConfig, gaussians: Gaussians, labels: np.ndarray) -> float:
    """Return how well each labelled image is picked out from all the others by the rest of its class.

    That rewards a space in which a class rejects other images, and not only one that gives the right nearest class.
    """
    if gaussians.alone.all():
        return 0.0
    logs, own = np.log(gaussians.relative(config))[~gaussians.alone], labels[~gaussians.alone]
    return max(float(log_softmax(-each * logs, axis=0)[np.arange(len(own)), own].sum()) for each in config.sharpnesses)
