"""The default estimator from end to end. Every fold and the final model are fitted by `fit_screener`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import keras
import numpy as np

from bdkeras import layers
from bdkeras.backbones.encoder import HEADS
from bdkeras.calibration.duplicates import distinct_labeled
from bdkeras.data.training_set import TrainingSet
from bdkeras.devices.cluster import current_cluster
from bdkeras.features.tokens import grid_side
from bdkeras.networks.inference import Runner, run_rows, runner
from bdkeras.screener.config import ScreenerConfig
from bdkeras.screener.heads import HeadTrainer
from bdkeras.screener.penalties import fit_distance_guard, fit_kernel_score
from bdkeras.screener.projection import Projection, fit_projection
from bdkeras.screener.pseudo_labels import PseudoLabels, seems_known
from bdscreen.model.file import Outputs


@dataclass(frozen=True)
class Screener:
    """A fitted model on an encoder's tokens.

    Attributes:
        run: The `scoring_model` as a function. `run.model` is what is saved and exported.
        threshold: The method's own, for when there is no calibration.
        projection, pseudo_labels: What the heads were trained on.
        projection_layer: The model's first layer.
    """

    run: Runner
    threshold: float
    projection: Projection
    pseudo_labels: PseudoLabels
    projection_layer: layers.AdaptedTokens

    def predict(self, tokens: np.ndarray) -> Outputs:
        """Return the images' `scores`, (N, K), their `novelty`, (N), and the model's other outputs."""
        return run_rows(self.run, tokens)


def fit_screener(
    config: ScreenerConfig, data: TrainingSet, trainer: HeadTrainer, earlier: Screener | None = None
) -> Screener:
    """Fit the projection and the pseudo-labels, train the heads on them, and add the penalties.

    Given an `earlier` screener of the same images, its projection and pseudo-labels are kept.
    """
    if earlier:
        projection, pseudo_labels = earlier.projection, earlier.pseudo_labels
    else:
        distinct = data.part(distinct_labeled(config.duplicates, data), np.arange(len(data.pool)))
        projection, pseudo_labels = _as_the_chief_has(*fit_projection(config, distinct))
    targets = pseudo_labels.after(data.labels)

    runner_of = partial(runner, devices=trainer.job.devices)
    projection_layer, features, embeddings = _project(config, projection, data, runner_of)
    heads = trainer.train(config, features, data, targets)

    penalties = None
    if config.penalties:
        known = data.tokens[seems_known(targets), 0]
        penalties = (
            fit_kernel_score(config.kernel_score, embeddings, targets),
            fit_distance_guard(config.distance_guard, known, len(data.labels), data.noise),
        )
    model = scoring_model(data.tokens.shape[1:], projection_layer, heads, penalties)
    return Screener(runner_of(model), trainer.job.threshold(), projection, pseudo_labels, projection_layer)


def scoring_model(
    token_shape: tuple[int, ...],
    projection: layers.AdaptedTokens,
    heads: keras.Model,
    penalties: tuple[layers.Unfamiliarity, layers.DistanceGuard] | None,
) -> keras.Model:
    """Return the model from tokens to outputs. This is the one definition of the score, for the folds and the export.

    novelty = the heads' own (for BDMatch, minus the highest logit) + the kernel score's penalty + the distance guard's
    """
    tokens = keras.Input(token_shape, name="tokens")
    features, embeddings = projection(tokens)
    outputs = dict(heads(features))
    if penalties:
        add_kernel_score, add_distance_guard = penalties
        outputs["novelty"] = add_kernel_score(embeddings, outputs["novelty"])
        outputs["novelty"] = add_distance_guard(tokens, outputs["novelty"])
    return keras.Model(tokens, outputs, name=HEADS)


def _project(
    config: ScreenerConfig, projection: Projection, data: TrainingSet, runner_of: Callable[[keras.Model], Runner]
) -> tuple[layers.AdaptedTokens, np.ndarray, np.ndarray]:
    """Return the projection as a layer, the features that it gives the heads, and the images' embeddings."""
    _, token_count, width = data.tokens.shape
    # This length gives the channels a variance of about 1, for which the learning rates were chosen.
    length = min(config.projection.dimensions, width) ** 0.5
    grid, dimensions = grid_side(token_count, config.grid), len(projection.offset)
    layer = layers.AdaptedTokens(grid, dimensions, length, cell_length=length * config.grid_weight)
    tokens = keras.Input((token_count, width))
    for_heads, embedded = layer(tokens)
    layer.set_weights([projection.mean, projection.scale, projection.matrix, projection.offset, np.zeros(dimensions)])
    run = runner_of(keras.Model(tokens, (keras.ops.cast(for_heads, "float16"), embedded)))

    # The features are centred on the labelled images alone. Novel images would shift the pool's mean, and each head
    # would learn its offset along that shift, which ranks them as the most familiar of all.
    _, of_labeled = run_rows(run, data.tokens[: len(data.labels)])
    layer.center.assign(of_labeled.mean(axis=0))
    features, embeddings = run_rows(run, data.tokens)
    return layer, features, embeddings


def _as_the_chief_has(projection: Projection, pseudo_labels: PseudoLabels) -> tuple[Projection, PseudoLabels]:
    """Return the chief's of these. Another machine's rounding could turn the axes, and the workers share the heads."""
    arrays = current_cluster().arrays_from_chief(vars(projection) | {"targets": pseudo_labels.targets})
    targets = arrays.pop("targets")
    return Projection(**arrays), replace(pseudo_labels, targets=targets)
