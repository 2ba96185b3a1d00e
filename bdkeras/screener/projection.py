"""Fitting the projection: weigh the backbone's blocks, keep the principal components, and whiten within classes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bdkeras.data.training_set import TrainingSet
from bdkeras.features.tokens import pooled_features
from bdkeras.screener.components import Components
from bdkeras.screener.config import ScreenerConfig
from bdkeras.screener.distances import Gaussians
from bdkeras.screener.layer_weights import choose_layer_weights
from bdkeras.screener.pseudo_labels import PseudoLabels, pseudo_label_pool
from bdkeras.vectors import unit_length

Judge = Callable[[ScreenerConfig, Components, TrainingSet], PseudoLabels]


@dataclass(frozen=True)
class Projection:
    """The numbers that take an image's pooled features to its position, and the known classes there.

    Attributes:
        mean, scale: As in `Components`.
        axes: (vectors × e, D), orthonormal. The coordinates along them are multiplied by the `gains`, which whiten.
        center: (D,), the mean of the classes after that, which is subtracted.
        class_means, offsets, discounts, reach: As in `Gaussians`. The means have lost the centre.
        known_relative, known_plain: How far some known images are from the nearest class, by the relative and by the
            plain squared distance. Each is as if it had not been fitted to. There may be none.
        layer_weights: The weights that are in the scale.
    """

    mean: np.ndarray
    scale: np.ndarray
    axes: np.ndarray
    gains: np.ndarray
    center: np.ndarray
    class_means: np.ndarray
    offsets: np.ndarray
    discounts: np.ndarray
    reach: np.ndarray
    known_relative: np.ndarray
    known_plain: np.ndarray
    layer_weights: np.ndarray

    def scaled(self, pooled: np.ndarray) -> np.ndarray:
        """Return pooled features, (N, vectors, e), as the vectors whose components are taken."""
        return ((unit_length(pooled) - self.mean) * self.scale).reshape(len(pooled), -1)


def fit_projection(
    config: ScreenerConfig, data: TrainingSet, judge_pool: Judge = pseudo_label_pool
) -> tuple[Projection, PseudoLabels]:
    """Return the projection for some distinct images, and the pseudo-labels that `judge_pool` gives their pool."""
    own, labels = config.distance, data.labels
    pooled = pooled_features(data.tokens, config.grid)
    weights = choose_layer_weights(own, pooled[: len(labels)], labels)
    images = Components.of(own, pooled, labels, weights)
    del pooled

    pseudo_labels = judge_pool(config, images, data)
    classes = np.concatenate([labels, pseudo_labels.targets.argmax(axis=1)])
    gaussians = Gaussians.of(own, images, classes, pseudo_labels.members_after(labels))
    center, known = gaussians.means.mean(axis=0), gaussians.known_sample(len(labels))
    projection = Projection(
        mean=images.mean,
        scale=images.scale,
        axes=images.axes @ gaussians.rotation,
        gains=gaussians.gains,
        center=center,
        class_means=gaussians.means - center,
        offsets=gaussians.offsets,
        discounts=gaussians.discounts,
        reach=gaussians.reach,
        known_relative=gaussians.relative(own)[known].min(axis=1),
        known_plain=gaussians.discounted_within_reach()[known].min(axis=1),
        layer_weights=weights,
    )
    return projection, pseudo_labels
