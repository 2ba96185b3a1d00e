"""Fitting the two layers that add to the heads' novelty, because linear heads can be confident about anything."""

import numpy as np
from scipy import linalg
from sklearn.metrics.pairwise import rbf_kernel

from bdkeras import layers
from bdkeras.screener.config import DistanceGuardConfig, KernelScoreConfig
from bdkeras.screener.discriminants import direction_of
from bdkeras.vectors import unit_length, whitening


def fit_kernel_score(config: KernelScoreConfig, embeddings: np.ndarray, targets: np.ndarray) -> layers.Unfamiliarity:
    """Return the layer that penalises an image for lying among pool images that seem novel.

    An image between two known classes fits neither head, and a novel one beside a class can fit its head well. This
    kernel ridge regression of the `targets`' sums asks only whether an image is among known ones, of whatever class.
    """
    count = min(int(np.clip(config.landmarks_per_class * targets.shape[1], *config.landmarks)), len(embeddings))
    chosen = np.linspace(0, len(embeddings) - 1, count).astype(int)
    # For unit vectors this is the layer's kernel. scikit-learn's `Nystroem` would spend seconds on an SVD in each fold.
    kernel = rbf_kernel(embeddings.astype(float), embeddings[chosen], gamma=config.sharpness / 2)
    normal = kernel.T @ kernel + config.ridge * (kernel[chosen] + config.jitter * np.eye(count))
    coefficients = linalg.cho_solve(linalg.cho_factor(normal), kernel.T @ targets.sum(axis=1))

    layer = layers.Unfamiliarity(count, config.sharpness, config.penalty)
    layer.build(embeddings.shape)
    layer.set_weights([embeddings[chosen], coefficients])
    return layer


def fit_distance_guard(
    config: DistanceGuardConfig, known: np.ndarray, labeled_count: int, noise: np.ndarray | None
) -> layers.DistanceGuard:
    """Return the layer that penalises an image for lying far from the known ones, or close to a noise prototype.

    Args:
        config: Its constants.
        known: (N, e), the first tokens of the labelled images, followed by those of the pool that seem known.
        labeled_count: How many of those are labelled.
        noise: (J, e), those of the noise prototypes, if there are any.
    """
    known = unit_length(known.astype(np.float32))
    count, mean = len(known), known.mean(axis=0)
    white = whitening((known - mean).T @ (known - mean) / count, config.shrinkage)
    whitened = (known - mean) @ white

    # Each image shaped the covariance, so it looks nearer than a new one would; this undoes that (Sherman-Morrison).
    squared = np.sum(whitened**2, axis=1)
    distances = np.sqrt(squared / np.maximum(1 - squared / (count - 1), 1e-6)) * count / (count - 1)
    median, onset = np.quantile(distances, [0.5, config.onset_quantile]).tolist()
    slope = config.distance_penalty / max(onset - median, config.shortest_step * onset, 1e-6)

    prototypes = mean[None] if noise is None else unit_length(noise.astype(np.float32))  # Nothing resembles the mean.
    directions = direction_of((prototypes - mean) @ white).T
    # A class may really be blank or noisy, and its labels then say so.
    of_labeled = np.quantile((whitened[:labeled_count] @ directions).max(axis=1), config.onset_quantile)
    noise_onset = max(config.noise_onset, float(of_labeled))

    layer = layers.DistanceGuard(len(prototypes), onset, slope, noise_onset, config.noise_penalty)
    layer.build(known.shape)
    layer.set_weights([mean, white, directions])
    return layer
