"""Fitting the features to a task: the mix of blocks, then the whitening and the seeds. See docs/using/novelty.md."""

from dataclasses import astuple, dataclass
from typing import Self

import numpy as np

from bdkeras.novelty.classes import clusters, sums_by
from bdkeras.novelty.mix import block_shares, choose_weights
from bdkeras.novelty.neighbors import unit_length
from bdkeras.novelty.seeding import Seeds, seed_pool
from bdkeras.novelty.share import Estimate
from bdkeras.novelty.space import (
    DIMENSIONS,
    Space,
    Standardizer,
    fit_standardizer,
    neighbor_scatter,
    principal_projection,
    scatter,
    whitening,
)

NOVEL_CLUSTER_SIZE, MOST_NOVEL_CLUSTERS = 50, 200
# Beside the variation within classes, that between two views of an image counts this much.
VIEW_WEIGHT = 0.5


@dataclass(frozen=True)
class Views:
    """The summaries of a second, augmented view of some images, and those images' indices."""

    images: np.ndarray
    summaries: np.ndarray

    def among(self, chosen: np.ndarray) -> "Views":
        """Return the views of the `chosen` images, which must be in order, with indices into those."""
        kept = np.isin(self.images, chosen)
        return Views(np.searchsorted(chosen, self.images[kept]), self.summaries[kept])


@dataclass(frozen=True)
class Adaptation:
    """What was fitted to a task's images.

    Attributes:
        space: Takes summaries to places.
        block_shares: How much each block counts in it, from the earliest to the last.
        seeds: The images' soft targets.
    """

    space: Space
    block_shares: np.ndarray
    seeds: Seeds

    def is_of(self, summaries: np.ndarray) -> bool:
        """Tell whether it was fitted to these summaries, give or take another machine's rounding."""
        mean = self.space.standardizer.mean
        if mean.shape != summaries.shape[1:]:
            return False
        moved = np.linalg.norm(summaries.mean(axis=0) - mean, axis=-1)
        return bool((moved <= 0.02 * np.linalg.norm(summaries, axis=-1).mean(axis=0)).all())

    def as_arrays(self) -> dict[str, np.ndarray]:
        """Return it all as arrays, to store or to send."""
        return {
            "mean": self.space.standardizer.mean,
            "scale": self.space.standardizer.scale,
            "projection": self.space.projection,
            "offset": self.space.offset,
            "block_shares": self.block_shares,
            "targets": self.seeds.targets,
            "novel_share": np.array(astuple(self.seeds.novel_share)),
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        """Undo `as_arrays`."""
        space = Space(Standardizer(arrays["mean"], arrays["scale"]), arrays["projection"], arrays["offset"])
        return cls(space, arrays["block_shares"], Seeds(arrays["targets"], Estimate(*arrays["novel_share"].tolist())))


def adapt(
    summaries: np.ndarray,
    labels: np.ndarray,
    num_classes: int,
    views: Views,
    fair: np.ndarray | None = None,
    novel_count: int = 0,
) -> Adaptation:
    """Fit a space to some images, and seed them in it.

    Args:
        summaries: From `summaries_of`; the labelled images' first, and then the pool's.
        labels: Those of the first rows. Every class has one or more.
        num_classes: K.
        views: Second views of some of the images.
        fair, novel_count: As for `seed_pool`.
    """
    standardizer = fit_standardizer(summaries)
    standardized = standardizer(summaries)
    weights = choose_weights(standardized, labels)
    projection = principal_projection(standardized, weights, min(DIMENSIONS, summaries.shape[2]))
    offset = standardized.mean(axis=0).ravel() @ projection
    vectors = unit_length(standardized.reshape(len(standardized), -1) @ projection - offset)
    del standardized
    viewed = Space(standardizer, projection, offset)(views.summaries)
    between_views = VIEW_WEIGHT * scatter(viewed - vectors[views.images])

    # Neighbours stand in for classes until there are seeds, and the better space then gives better seeds.
    places = unit_length(vectors @ whitening(neighbor_scatter(vectors) + between_views))
    groups = _groups(places, seed_pool(places, labels, num_classes, fair, novel_count).targets)
    means = sums_by(groups, vectors) / np.bincount(groups)[:, None].astype(np.float32)
    white = whitening(scatter(vectors - means[groups]) + between_views)
    seeds = seed_pool(unit_length(vectors @ white), labels, num_classes, fair, novel_count)
    return Adaptation(Space(standardizer, projection @ white, offset @ white), block_shares(weights), seeds)


def _groups(places: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Number each image by its seeded class, or, if it seems novel, by its cluster among those that do."""
    groups = targets.argmax(axis=1)
    novel = targets.sum(axis=1) < 0.5
    if novel.any():
        count = int(np.clip(round(novel.sum() / NOVEL_CLUSTER_SIZE), 1, MOST_NOVEL_CLUSTERS))
        groups[novel] = targets.shape[1] + clusters(places[novel], count)
    return np.unique(groups, return_inverse=True)[1]
