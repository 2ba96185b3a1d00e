"""The known classes as Gaussians that share one covariance, and how far the training images lie from them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import log_softmax, softmax
from scipy.stats import gmean

from bdkeras.screener.components import Components
from bdkeras.screener.config import DistanceConfig
from bdkeras.vectors import sums_by

# Added to squared distances, of which the labels' average 1 from their mean. Less would be lost in rounding.
FLOOR = 1e-3


@dataclass(frozen=True)
class Gaussians:
    """The classes, fitted to some members.

    Attributes:
        rotation, gains: Coordinates are turned to the covariance's axes, (D, D), and multiplied by the gains, (D).
            That whitens the few directions in which a class's members differ much, and leaves the rest as they are.
        means: (K, D), after that.
        offsets: (K), added to the squared distance to each mean, for the part of it that the components leave out.
        discounts: (K), multiplies that sum. The mean of a few members is itself off the mark.
        reach: A scalar. The part of a distance beyond this gets no discount in the novelty, or an image that is far
            from everything would seem near to the class with the fewest members.
        distances: (N, K), each image's, as if it had been no member.
        alone: Marks the images that are their class's only member, and so cannot be left out.
    """

    rotation: np.ndarray
    gains: np.ndarray
    means: np.ndarray
    offsets: np.ndarray
    discounts: np.ndarray
    reach: np.ndarray
    distances: np.ndarray
    alone: np.ndarray

    @classmethod
    def of(cls, config: DistanceConfig, images: Components, classes: np.ndarray, is_member: np.ndarray) -> Self:
        """Return the Gaussians of the images that `is_member` marks, given each image's class."""
        members, own = np.flatnonzero(is_member), classes[is_member]
        sizes = np.bincount(own).astype(np.float32)
        means = sums_by(own, images.coordinates[members]) / sizes[:, None]
        deviations = images.coordinates[members] - means[own]
        variances, rotation = np.linalg.eigh(deviations.T @ deviations)
        ridge = config.shrinkage * (variances.sum() + np.sum(images.left_out[members] + FLOOR))
        gains = 1 / np.sqrt(1 + np.maximum(variances, 0) / ridge)
        whitened, means = images.coordinates @ rotation * gains, means @ rotation * gains
        squared = np.sum(whitened**2, axis=1, keepdims=True) - 2 * whitened @ means.T + np.sum(means**2, axis=1)

        # A member drew the covariance and its class's mean towards itself. The Sherman-Morrison formula undoes that:
        # without a member of deviation r, a difference v gains (v·r)² / (ridge / stretch − r·r) in squared length.
        alone = is_member & (sizes[classes] == 1)
        rows = np.flatnonzero(is_member & ~alone)
        own, size = classes[rows], sizes[classes[rows]]
        deviations, stretch = whitened[rows] - means[own], size / (size - 1)
        along = np.sum(whitened[rows] * deviations, axis=1, keepdims=True) - deviations @ means.T
        squared[rows] += along**2 / (ridge / stretch - np.sum(deviations**2, axis=1))[:, None]
        squared[rows, own] *= stretch**2

        left_out = np.bincount(classes[members], images.left_out[members]).astype(np.float32)
        offsets, discounts = FLOOR + left_out / sizes**2, _discount(sizes)
        distances = (squared + images.left_out[:, None] + offsets) * discounts
        of_others = FLOOR + (left_out[own] - images.left_out[rows]) / (size - 1) ** 2
        distances[rows, own] = (squared[rows, own] + images.left_out[rows] + of_others) * _discount(size - 1)
        reach = np.asarray(config.reach * distances[rows, own].sum() / max(len(rows), 1))
        return cls(rotation, gains, means, offsets, discounts, reach, distances, alone)

    @classmethod
    def of_labels(cls, config: DistanceConfig, images: Components, labels: np.ndarray) -> Self:
        """Return the Gaussians of the first images alone, which have the `labels`."""
        total = len(images.coordinates)
        return cls.of(config, images, np.pad(labels, (0, total - len(labels))), np.arange(total) < len(labels))

    def discounted_within_reach(self) -> np.ndarray:
        """Return the distances, with no discount on the part of them that is beyond the `reach`."""
        return self.distances + np.maximum(self.distances - self.reach, 0) * (1 / self.discounts - 1)

    def relative(self, config: DistanceConfig) -> np.ndarray:
        """Return each image's relative distance from each class, (N, K).

        A busy image is far from every class, and a plain one near to all. Dividing by the mean distance takes most of
        that out, and the rest keeps an image from another domain far away.
        """
        distances = self.discounted_within_reach()
        return distances / gmean(distances, axis=1, keepdims=True) ** config.power

    def known_sample(self, labeled_count: int) -> np.ndarray:
        """Return the indices of the images that show how known ones lie: the labelled ones that could be left out.

        With under two of those, it is the pool, which may be empty.
        """
        labeled = np.flatnonzero(~self.alone[:labeled_count])
        return labeled if len(labeled) > 1 else np.arange(labeled_count, len(self.alone))

    def logits(self, config: DistanceConfig, labels: np.ndarray) -> np.ndarray:
        """Return each image's logit for each class, (N, K), as sharp as the first images' `labels` bear out."""
        logs, rows = np.log(self.distances), np.flatnonzero(~self.alone[: len(labels)])
        own = np.arange(len(rows)), labels[rows]
        likelihoods = [log_softmax(-each * logs[rows], axis=1)[own].sum() for each in config.sharpnesses]
        return -likely_value(config.sharpnesses, likelihoods) * logs


def likely_value(candidates: tuple[float, ...], log_likelihoods: list[float]) -> float:
    """Return the candidates' geometric mean, weighted by likelihood. A few labels cannot be sure of the best one."""
    return float(np.exp(softmax(log_likelihoods) @ np.log(candidates)))


def _discount(size: np.ndarray) -> np.ndarray:
    """A new member's squared distance from the mean of `size` others is on average 1 + 1 / size times too large."""
    return size / (size + 1)
