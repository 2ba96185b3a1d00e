"""The linear map from the student's features to its token for the whole image. It needs no backward pass.

The token holds the student's prediction of the teacher's embedding, and its own features too. The prediction knows only
the directions in which the training images differ, so alone it would be blind to a kind of image that they lack.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg
from sklearn.utils.extmath import randomized_svd

from bdkeras.student.config import RegressionConfig
from bdkeras.vectors import TINY, sums_by

# A channel is divided by its own deviation plus so many times its block's usual one, which a few labels give better.
SMOOTHING = 2.0
# The token's first channel is this constant, beside others of about unit length. The screener scales each token to
# unit length, which would otherwise hide how far away a strange image lies.
ANCHOR = 8.0
# A prediction that varies less than this share of its targets has learned nothing, and is not blown up.
SMALLEST_PREDICTION = 0.1


class Blocks(NamedTuple):
    """How many of the features each of the network's blocks gives, and how much the first counts beside the last."""

    widths: list[int]
    first_weight: float = 1.0


@dataclass(frozen=True)
class LinearMap:
    """Takes features to features @ kernel + bias."""

    kernel: np.ndarray
    bias: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return features @ self.kernel + self.bias


@dataclass(frozen=True)
class Regressor:
    """Some images' features in several views each, ready to be regressed, whole or in folds.

    Attributes:
        scale: (d), multiplies the features, so that every block counts.
        means: (N, d), each image's scaled features, averaged over its views.
        deviations, owners: Of the images with several views, each view's difference from that, and its image's index.
        scatter: (d, d), the deviations' sum of outer products.
    """

    config: RegressionConfig
    scale: np.ndarray
    means: np.ndarray
    deviations: np.ndarray
    owners: np.ndarray
    scatter: np.ndarray

    @classmethod
    def of(
        cls, config: RegressionConfig, features: np.ndarray, owners: np.ndarray, blocks: Blocks, scaling: int
    ) -> Self:
        """Return that of the views' `features`. The first so many images set the scale."""
        spread = features[owners < scaling].std(axis=0, dtype=np.float32) + TINY
        scales = []
        weights = np.geomspace(blocks.first_weight, 1, len(blocks.widths), dtype=np.float32)
        for block, weight in zip(np.split(spread, np.cumsum(blocks.widths)[:-1]), weights, strict=True):
            scale = 1 / (block + SMOOTHING * block.mean())
            scales.append(weight * scale / np.linalg.norm(scale * block) * len(block) ** 0.25)
        scale = np.concatenate(scales)
        scale /= np.linalg.norm(scale * spread)
        deviations = features * scale
        means = sums_by(owners, deviations) / np.bincount(owners).astype(np.float32)[:, None]
        of_several = np.bincount(owners)[owners] > 1
        deviations, owners = deviations[of_several], owners[of_several]
        deviations -= means[owners]
        return cls(config, scale, means, deviations, owners, deviations.T @ deviations)

    def predictor(self, targets: np.ndarray, ridge: float) -> LinearMap:
        """Return the ridge regression from an image's features to its row of the `targets`."""
        space = self._whitened(np.arange(len(targets)))
        weights, _ = _ridge(space.images, targets - targets.mean(axis=0), ridge)
        return space.map_of(weights, targets.mean(axis=0))

    def tokens(
        self, rows: np.ndarray, targets: np.ndarray, foreign: np.ndarray, width: int
    ) -> tuple[LinearMap, np.ndarray]:
        """Return the map to tokens that is fitted to the `targets` of the images in `rows`, and their own tokens.

        An image's own token holds the predictions that the others give it, so that it is as far off as a new image's.
        An image with only one view is not fitted to. `foreign` has the features of images that belong in no task.
        """
        fitted = np.isin(rows, self.owners)
        space = self._whitened(rows[fitted])
        principal = _principal(self.config, space.images, targets[fitted], width - 2)
        foreignness = _foreignness(self.config, space.images, space.of(foreign))
        columns, of_fitted = (np.concatenate(parts, axis=1) for parts in zip(foreignness, principal, strict=True))

        to_tokens = space.map_of(np.pad(columns, ((0, 0), (1, 0))), ANCHOR * np.eye(width)[0])
        tokens = to_tokens(self.means[rows] / self.scale)
        tokens[fitted, 1:] = of_fitted
        return to_tokens, tokens

    def _whitened(self, rows: np.ndarray) -> "_Space":
        """Shrink the directions in which the views of one image differ, going by the images in `rows` alone."""
        left_out = self.deviations[~np.isin(self.owners, rows)]
        covariance = self.scatter - left_out.T @ left_out
        covariance /= self.config.view_variance * (len(self.deviations) - len(left_out))
        covariance[np.diag_indices_from(covariance)] += 1
        factor = linalg.cholesky(covariance.T, lower=True, overwrite_a=True, check_finite=False)
        center = self.means[rows].mean(axis=0)
        images = linalg.solve_triangular(factor, (self.means[rows] - center).T, lower=True, check_finite=False).T
        spread = _spread(images)
        return _Space(self.scale / spread, center / spread, factor, images / spread)


@dataclass(frozen=True)
class _Space:
    """Whitened features: (features × scale − center) @ factor⁻ᵀ. `images` has those that it was fitted to."""

    scale: np.ndarray
    center: np.ndarray
    factor: np.ndarray
    images: np.ndarray

    def of(self, features: np.ndarray) -> np.ndarray:
        """Return some other images' features in this space."""
        centered = features * self.scale - self.center
        return linalg.solve_triangular(self.factor, centered.T, lower=True, check_finite=False).T

    def map_of(self, kernel: np.ndarray, bias: np.ndarray) -> LinearMap:
        """Return a linear map of whitened features as one of the raw ones."""
        kernel = linalg.solve_triangular(self.factor, kernel, trans="T", lower=True, check_finite=False)
        return LinearMap(self.scale[:, None] * kernel, (bias - self.center @ kernel).astype(np.float32))


def _principal(
    config: RegressionConfig, images: np.ndarray, targets: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the kernel of `count` channels, and the images' values in them.

    They are the principal components of the features and the predicted targets together, and a sketch of the rest.
    """
    weights, predicted = _ridge(images, targets - targets.mean(axis=0), config.ridge)
    gain = 1 / max(_spread(predicted), SMALLEST_PREDICTION * _spread(targets))
    joined = np.concatenate([images, gain * predicted], axis=1)
    components = max(1, min(count - min(config.sketch, count // 4), len(images) - 1))
    axes = randomized_svd(joined, components, n_iter=2, random_state=0)[2].T
    of_own, of_predicted = np.split(axes, [len(weights)])
    sketch = config.sketch_weight * _sketch_beside(of_own, count - axes.shape[1])
    kernel = np.concatenate([of_own + gain * weights @ of_predicted, sketch], axis=1)
    return kernel, np.concatenate([joined @ axes, images @ sketch], axis=1)


def _foreignness(config: RegressionConfig, images: np.ndarray, foreign: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the kernel of a channel that is 0 for the images and high for `foreign` ones, and the images' values."""
    targets = np.repeat([[0], [config.foreign_distance]], [len(images), len(foreign)], axis=0)
    weights, predicted = _ridge(np.concatenate([images, foreign]), targets, config.ridge)
    return weights, predicted[: len(images)]


def _ridge(features: np.ndarray, targets: np.ndarray, ridge: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights for centred features and targets, and each row's prediction by the other rows."""
    # The 1 stands for an intercept. Without it, the others' sum would give a centred row's target away.
    inverse = linalg.inv((features @ features.T).astype(float) + 1 + ridge * np.eye(len(features)), assume_a="pos")
    duals = inverse @ targets
    left_out = targets - duals / np.diag(inverse)[:, None]
    return features.T @ duals.astype(np.float32), left_out.astype(np.float32)


def _sketch_beside(axes: np.ndarray, count: int) -> np.ndarray:
    """Return `count` random directions that keep, on average, the length of whatever the `axes` leave out."""
    random = np.random.default_rng(0).standard_normal((len(axes), count), np.float32) / count**0.5
    basis, _ = np.linalg.qr(axes)
    return random - basis @ (basis.T @ random)


def _spread(vectors: np.ndarray) -> float:
    return float(np.sqrt(vectors.var(axis=0).sum())) or 1.0
