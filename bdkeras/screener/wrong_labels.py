"""Finding the labels that are more likely wrong than right, which training leaves out.

One wrong label in ten costs several points of accuracy. It moves its class's mean, and it teaches the covariance that
the difference between two classes is noise.
"""

import numpy as np
from scipy.special import softmax

from bdkeras.calibration.duplicates import distinct_labeled
from bdkeras.data.training_set import TrainingSet
from bdkeras.features.tokens import pooled_features
from bdkeras.screener.components import Components
from bdkeras.screener.config import ScreenerConfig
from bdkeras.screener.distances import Gaussians, likely_value
from bdkeras.screener.layer_weights import choose_layer_weights
from bdkeras.vectors import TINY

# One wrong label can hide another, until it is left out.
WHITENED_ROUNDS = 3
# Fewer labels know too little of their class to overrule one more.
FEWEST_KEPT = 5


def trusted_labels(config: ScreenerConfig, data: TrainingSet) -> np.ndarray:
    """Mark the labels to train on. Each is judged by the other labels alone, and a confirmed one always counts."""
    own, labels = config.distance, data.labels
    if data.num_classes == 1:
        return np.ones(len(labels), bool)
    distinct = np.isin(np.arange(len(labels)), distinct_labeled(config.duplicates, data))
    pooled = pooled_features(data.tokens[: len(labels)], config.grid)
    images = Components.of(own, pooled, labels, choose_layer_weights(own, pooled[distinct], labels[distinct]))

    # Labels with the same mistake would whiten it away for each other, so the first round does not whiten.
    trusted, unwhitened = np.ones(len(labels), bool), own.model_copy(update={"shrinkage": 1e6})
    for distance in (unwhitened, *[own] * WHITENED_ROUNDS):
        gaussians = Gaussians.of(distance, images, labels, distinct & trusted)
        doubted = _more_likely_wrong(config, gaussians, labels, distinct & ~gaussians.alone)
        doubted[data.confirmed] = False
        # If half of a class seems wrong, the features fail to tell that class apart, and it needs every label.
        lost, sizes = np.bincount(labels, doubted & distinct), np.bincount(labels, distinct)
        trusted = ~(doubted & ((lost < sizes / 2) & (sizes - lost >= FEWEST_KEPT))[labels])
    return trusted


def _more_likely_wrong(
    config: ScreenerConfig, gaussians: Gaussians, labels: np.ndarray, counted: np.ndarray
) -> np.ndarray:
    """Apply Bayes' rule to each label. The `counted` ones show how sharply a class's odds fall with the distance."""
    logs, sharpnesses = np.log(gaussians.distances), config.distance.sharpnesses

    def right_and_wrong(sharpness: float) -> np.ndarray:
        """Return the chance of each label being given rightly, and that of it being a slip from another class."""
        of_label = softmax(-sharpness * logs, axis=1)[np.arange(len(labels)), labels]
        slip = config.wrong_label_share / (logs.shape[1] - 1)
        return np.array([(1 - config.wrong_label_share) * of_label, slip * (1 - of_label)])

    likelihoods = [np.log(right_and_wrong(each).sum(axis=0) + TINY)[counted].sum() for each in sharpnesses]
    right, wrong = right_and_wrong(likely_value(sharpnesses, likelihoods))
    return wrong > right
