"""Fitting the layers that add to the heads' novelty, because linear heads can be confident about anything."""

from functools import partial

import numpy as np
from scipy import linalg
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.utils import gen_batches

from bdkeras import layers
from bdkeras.data.training_set import TrainingSet
from bdkeras.screener.config import DistanceConfig, KernelScoreConfig, MarginConfig
from bdkeras.screener.distances import FLOOR
from bdkeras.screener.projection import Projection
from bdkeras.screener.survey import Survey
from bdkeras.vectors import ROWS_AT_ONCE, unit_length

# Near-duplicates would make the landmarks' kernel singular.
JITTER = 0.01


def distance_layer(config: DistanceConfig, projection: Projection, far_penalty: float) -> layers.RelativeDistance:
    """Return the layer that penalises an image for lying far from every class.

    It counts in standard deviations of the known images, so that folds agree with each other and with the final model.
    The relative distance's part is below 0 up to two of those, so that a method's own threshold still makes sense.
    That distance hardly grows for an image that is far from all classes alike, such as noise. So each deviation of
    the plain distance beyond `config.far` adds `far_penalty`.
    """
    relative, plain = projection.known_relative, projection.known_plain
    means = np.pad(projection.class_means, ((0, 0), (0, 1)))  # As positions, with nothing left out.
    slope = zero = far_slope = far = 0.0  # With no known images to measure by, it adds nothing.
    if len(relative) > 1:
        deviation, plain_deviation = (float(each.std(ddof=1)) + FLOOR for each in (relative, plain))
        slope, zero = config.penalty / deviation, float(relative.mean()) + 2 * deviation
        far_slope, far = far_penalty / plain_deviation, float(plain.mean()) + config.far * plain_deviation
    layer = layers.RelativeDistance(len(means), config.power, slope, zero, far_slope, far)
    layer.build(means.shape)
    layer.set_weights([means.T, projection.offsets, projection.discounts, projection.reach])
    return layer


def fit_kernel_score(config: KernelScoreConfig, positions: np.ndarray, targets: np.ndarray) -> layers.KernelScore:
    """Return the layer that penalises an image for lying among pool images that seem novel.

    A novel image can lie as near to a class as its members do. This kernel ridge regression of each image's chance of
    being novel asks only what its neighbours are.
    """
    directions = unit_length(positions[:, :-1]).astype(float)
    count = min(max(config.landmarks, 3 * targets.shape[1]), len(directions))
    chosen = np.linspace(0, len(directions) - 1, count).astype(int)
    # For unit vectors this is the layer's kernel. scikit-learn's `Nystroem` would spend seconds on an SVD in each fold.
    kernel_of = partial(rbf_kernel, Y=directions[chosen], gamma=config.sharpness / 2)
    normal, moments = config.ridge * (kernel_of(directions[chosen]) + JITTER * np.eye(count)), np.zeros(count)
    for rows in gen_batches(len(directions), 4 * ROWS_AT_ONCE):
        kernel = kernel_of(directions[rows])
        normal += kernel.T @ kernel
        moments += kernel.T @ (1 - targets[rows].sum(axis=1))
    coefficients = linalg.cho_solve(linalg.cho_factor(normal), moments)

    layer = layers.KernelScore(count, config.sharpness)
    layer.build(positions.shape)
    layer.set_weights([directions[chosen].T, config.penalty * coefficients])
    return layer


def margin_layer(
    config: MarginConfig, positions: np.ndarray, data: TrainingSet, survey: Survey
) -> layers.NeighborMargin:
    """Return the layer that penalises an image for resembling an example of "none of these" more than any label.

    In the kernel score, a review's few answers are lost among the pool's hundreds of known images. Where the pool shows
    many novel images by itself, the kernel score does better, so this fades.
    """
    of_each = max(1, config.most_images // data.num_classes)
    labeled = [np.flatnonzero((data.labels == label) & survey.trusted)[:of_each] for label in range(data.num_classes)]
    examples = len(data.labels) + np.arange(min(data.novel_count, config.most_images))
    directions = [unit_length(positions[rows, :-1]).T for rows in (examples, np.concatenate(labeled))]
    found_in_pool = float(np.sum(1 - survey.pseudo_labels.chance_known[data.novel_count :]))
    slope = config.penalty * data.novel_count / (data.novel_count + found_in_pool)
    layer = layers.NeighborMargin(len(examples), directions[1].shape[1], slope)
    layer.build(positions.shape)
    layer.set_weights(directions)
    return layer
