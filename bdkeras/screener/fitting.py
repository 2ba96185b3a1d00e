"""The default estimator from end to end. Every fold and the final model are fitted by `fit_screener`."""

from collections.abc import Callable
from dataclasses import dataclass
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
from bdkeras.screener.penalties import distance_layer, fit_kernel_score
from bdkeras.screener.projection import Projection, fit_projection
from bdkeras.screener.pseudo_labels import PseudoLabels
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
    projection_layer: layers.WhitenedTokens

    @property
    def learnt_novel(self) -> bool:
        """Whether it took any of its pool for novel."""
        return self.pseudo_labels.has_novel

    def predict(self, tokens: np.ndarray) -> Outputs:
        """Return the images' `scores`, (N, K), their `novelty`, (N), and the model's other outputs."""
        return run_rows(self.run, tokens)


def fit_screener(
    config: ScreenerConfig, data: TrainingSet, trainer: HeadTrainer, pseudo_labels: PseudoLabels | None = None
) -> Screener:
    """Fit the projection and the pool's pseudo-labels, unless those are given; train the heads; add the penalties."""
    distinct = data.part(distinct_labeled(config.duplicates, data), np.arange(len(data.pool)))
    projection, pseudo_labels = _as_the_chief_has(*fit_projection(config, distinct, pseudo_labels))
    del distinct  # It may be a copy of all the tokens.

    runner_of = partial(runner, devices=trainer.job.devices)
    projection_layer, features, positions = _project(config, projection, data, runner_of)
    heads = trainer.train(config, features, data, pseudo_labels)

    penalties = []
    if config.penalties:
        # The kernel score raises the threshold, and an image unlike any in training must still pass that.
        far_penalty = config.kernel_score.penalty * pseudo_labels.has_novel
        penalties.append(distance_layer(config.distance, projection, far_penalty))
        if len(data.pool):
            penalties.append(fit_kernel_score(config.kernel_score, positions, pseudo_labels.after(data.labels)))
    model = scoring_model(data.tokens.shape[1:], projection_layer, heads, penalties)
    return Screener(runner_of(model), trainer.job.threshold(), projection, pseudo_labels, projection_layer)


def scoring_model(
    token_shape: tuple[int, ...], projection: layers.WhitenedTokens, heads: keras.Model, penalties: list[keras.Layer]
) -> keras.Model:
    """Return the model from tokens to outputs. This is the one definition of the score, for the folds and the export.

    novelty = the heads' own (for BDMatch, minus the highest logit) + the relative distance + the kernel score
    """
    tokens = keras.Input(token_shape, name="tokens")
    features, positions = projection(tokens)
    outputs = dict(heads(features))
    for add_penalty in penalties:
        outputs["novelty"] = add_penalty(positions, outputs["novelty"])
    return keras.Model(tokens, outputs, name=HEADS)


def _project(
    config: ScreenerConfig, projection: Projection, data: TrainingSet, runner_of: Callable[[keras.Model], Runner]
) -> tuple[layers.WhitenedTokens, np.ndarray, np.ndarray]:
    """Return the projection as a layer, the features that it gives the heads, and the images' positions."""
    _, token_count, width = data.tokens.shape
    # This length gives the channels a variance of about 1, for which the learning rates were chosen.
    length = min(config.distance.dimensions, width) ** 0.5
    grid, dimensions = grid_side(token_count, config.grid), len(projection.center)
    layer = layers.WhitenedTokens(grid, dimensions, length, cell_length=length * config.grid_weight)
    tokens = keras.Input((token_count, width))
    for_heads, positioned = layer(tokens)
    layer.set_weights([projection.mean, projection.scale, projection.axes, projection.gains, projection.center])
    run = runner_of(keras.Model(tokens, (keras.ops.cast(for_heads, "float16"), positioned)))
    features, positions = run_rows(run, data.tokens)
    return layer, features, positions


def _as_the_chief_has(projection: Projection, pseudo_labels: PseudoLabels) -> tuple[Projection, PseudoLabels]:
    """Return the chief's of these. Another machine's rounding could turn the axes, and the workers share the heads."""
    from_chief = current_cluster().arrays_from_chief
    return Projection(**from_chief(vars(projection))), PseudoLabels(**from_chief(vars(pseudo_labels)))
