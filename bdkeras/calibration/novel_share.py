"""How much of a pool is novel, judged by how its scores differ from those of held-out labelled images.

Known images in the pool score as held-out labelled ones do, so where the pool has more than its due of high novelty,
the excess is novel. The chance of being novel is taken to rise along an S-shaped curve. Many such curves are tried,
and each counts by how well it explains which scores are the labelled images'.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, softmax

from bdkeras.calibration.config import NovelShareConfig


@dataclass(frozen=True)
class Estimate:
    """A share's median, and its 90% range."""

    low: float
    median: float
    high: float


class NovelShare:
    """The curves that could explain a pool's novelty, each with its probability. `of` makes them."""

    @classmethod
    def of(
        cls, config: NovelShareConfig, known: np.ndarray, pool: np.ndarray, weights: np.ndarray | None = None
    ) -> Self | None:
        """Return the curves, or None if there are too few images of either kind.

        Args:
            config: The curves to try.
            known: The novelty of held-out labelled images.
            pool: That of pool images, by the same kind of model.
            weights: The pool images' weights, if they differ.
        """
        if len(known) < config.fewest_known or len(pool) < config.fewest_pool:
            return None
        return cls(config, known, pool, np.ones(len(pool)) if weights is None else weights / weights.mean())

    def __init__(self, config: NovelShareConfig, known: np.ndarray, pool: np.ndarray, weights: np.ndarray) -> None:
        self._pool = pool
        self._hidden = np.array(config.hidden_shares)[:, None]
        quantiles = np.quantile(pool, np.linspace(0, 1, config.midpoints + 1)[1:])
        spread = known.std() + 1e-6
        curves, log_probabilities = [], []
        for width in np.multiply(config.widths, spread):
            midpoints = np.concatenate([quantiles, pool.max() + width * np.array(config.widths_beyond)])[:, None]
            of_known, of_pool = (
                config.least_chance_known + (1 - config.least_chance_known) * expit((midpoints - novelty) / width)
                for novelty in (known, pool)
            )
            known_in_pool = of_pool @ weights
            # The odds that an image of a given novelty is one of the labelled ones.
            rate = len(known) / known_in_pool[:, None]
            likelihood = (
                np.log(rate * of_known / (1 + rate * of_known)).sum(axis=1) - np.log1p(rate * of_pool) @ weights
            )
            # Before the evidence, every share is as likely.
            prior = np.log(np.gradient(known_in_pool) / len(pool) + 1e-6)
            # A typical known image is not taken for novel. Without that, a wide curve could claim any share.
            prior[midpoints[:, 0] < min(np.median(known), pool.max())] = -np.inf
            curves.append(1 - of_pool)
            log_probabilities.append(likelihood + prior)
        self._chances_novel = np.concatenate(curves)
        self._probabilities = softmax(np.concatenate(log_probabilities))

    def chance_known(self) -> np.ndarray:
        """Return each pool image's chance of being of a known class."""
        return 1 - self._probabilities @ self._chances_novel

    def of_pool(self) -> Estimate:
        """Return the share of the pool that is novel."""
        return self._estimate(np.minimum(self._chances_novel.mean(axis=1) / (1 - self._hidden), 1))

    def caught_by(self, threshold: float) -> Estimate:
        """Return the share of the pool's novel images whose novelty is above a threshold."""
        flagged = self._chances_novel @ (self._pool > threshold)
        return self._estimate((1 - self._hidden) * flagged / (self._chances_novel.sum(axis=1) + 1e-12))

    def _estimate(self, values: np.ndarray) -> Estimate:
        """Sum up a value for each hidden share and each curve."""
        weights = np.tile(self._probabilities, len(self._hidden))
        points = np.quantile(values.ravel(), [0.05, 0.5, 0.95], weights=weights, method="inverted_cdf")
        return Estimate(*points.tolist())
