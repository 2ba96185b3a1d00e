"""The features that the heads read once they are adapted to a task: as arrays for training, and as layers for use."""

from dataclasses import dataclass

import keras
import numpy as np

from bdkeras import layers
from bdkeras.backbones.encoder import HEADS
from bdkeras.networks.building import with_distance_guard
from bdkeras.novelty import familiarity
from bdkeras.novelty.familiarity import Familiarity
from bdkeras.novelty.guard import Guard
from bdkeras.novelty.neighbors import ROWS_AT_ONCE, unit_length
from bdkeras.novelty.space import DIMENSIONS, Space, grid_side
from bdkeras.runtime import Tensor, Tensors
from bdkeras.settings.training import FrozenSettings


@dataclass(frozen=True)
class AdaptedFeatures:
    """Takes an encoder's tokens to those that the heads read.

    Attributes:
        center: The mean place of the labelled images. With the pool's in it, novel images would shift the mean, and
            each head would learn its offset along that shift, which ranks them as the most familiar of all.
    """

    settings: FrozenSettings
    space: Space
    center: np.ndarray

    @property
    def _length(self) -> float:
        """The length that gives the channels a variance of about 1, for which the learning rates were chosen."""
        return min(DIMENSIONS, self.space.standardizer.mean.shape[1]) ** 0.5

    def of_rows(self, tokens: np.ndarray, rows: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Return the features, (N, 1 + grid², e), of some rows of a store, whose places are known already."""
        standardizer, end = self.space.standardizer, 1 + grid_side(tokens.shape[1], self.settings.grid) ** 2
        features = np.zeros((len(rows), end, tokens.shape[2]), np.float16)
        features[:, 0, : places.shape[1]] = (places - self.center) * self._length
        for start in range(0, len(rows), ROWS_AT_ONCE):
            cells = tokens[rows[start : start + ROWS_AT_ONCE], 1:end].astype(np.float32)
            cells = unit_length((cells - standardizer.mean[1]) * standardizer.scale[1])
            features[start : start + ROWS_AT_ONCE, 1:] = cells * (self._length * self.settings.grid_weight)
        return features

    def in_graph(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features and the places of symbolic tokens."""
        space, settings = self.space, self.settings
        grid = grid_side(tokens.shape[1], settings.grid)
        layer = layers.AdaptedTokens(grid, len(self.center), self._length, self._length * settings.grid_weight)
        outputs = layer(tokens)
        standardizer = space.standardizer
        layer.set_weights([standardizer.mean, standardizer.scale, space.projection, space.offset, self.center])
        return outputs

    def for_heads(self, tokens: Tensor) -> Tensors:
        """Return the `pooled` and `grid` features of symbolic tokens."""
        return layers.SplitTokens()(self.in_graph(tokens)[0])


def adapted_heads(
    token_shape: tuple[int, ...],
    features: AdaptedFeatures,
    classifier: keras.Model,
    guards: tuple[Guard, Familiarity] | None,
) -> keras.Model:
    """Return the model from an encoder's tokens, through the features and the classifier, to guarded outputs."""
    tokens = keras.Input(token_shape, name="tokens")
    adapted, places = features.in_graph(tokens)
    outputs = dict(classifier(adapted))
    if guards:
        guard, fitted = guards
        layer = layers.Unfamiliarity(len(fitted.landmarks), familiarity.SHARPNESS, familiarity.PENALTY)
        outputs["novelty"] = with_distance_guard(tokens, layer(places, outputs["novelty"]), guard)
        layer.set_weights([fitted.landmarks, fitted.coefficients])
    return keras.Model(tokens, outputs, name=HEADS)
