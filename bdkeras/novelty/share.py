"""How much of a pool is novel, judged by how its scores differ from those of held-out labelled images.

Known images in the pool score as held-out labelled ones do, so where the pool has more than its due of high novelty,
the excess is novel. The chance of being novel is taken to rise along an S-shaped curve. Many such curves are tried,
and each counts by how well it explains which scores are the labelled images'.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

# The curves' widths, in standard deviations of the known images' novelty. The widest stands for novel images that
# are much like known ones.
WIDTHS = (0.05, 0.1, 0.2, 0.4, 0.8)
MIDPOINTS = 50
# No image is surely novel, so one stray label cannot rule a curve out.
LEAST_CHANCE_KNOWN = 0.005
# Some novel images score just as known ones do, and leave no excess. No data can count them, so the ranges allow
# for each of these shares of the novel images being so.
HIDDEN = np.array([[0.0], [0.1], [0.2]])
# With fewer images of either kind, the curves are little more than their prior.
FEWEST_KNOWN, FEWEST_POOL = 5, 20


@dataclass(frozen=True)
class Estimate:
    """A share's median, and its 90% range."""

    low: float
    median: float
    high: float


class NovelShare:
    """The curves that could explain a pool's novelty, each with its probability.

    Args:
        known: The novelty of held-out labelled images.
        pool: That of pool images, by the same kind of model.
        weights: The pool images' weights, if they differ.
        widths: Those of the curves to try.
    """

    def __init__(
        self, known: np.ndarray, pool: np.ndarray, weights: np.ndarray | None = None, widths: Sequence[float] = WIDTHS
    ) -> None:
        self._pool = pool
        weights = np.ones(len(pool)) if weights is None else weights / weights.mean()
        spread = known.std() + 1e-6
        curves, log_probabilities = [], []
        for width in np.multiply(widths, spread):
            # The last midpoints are beyond the whole pool, and stand for one with next to nothing novel.
            beyond = pool.max() + width * np.array([1, 2, 4])
            midpoints = np.concatenate([np.quantile(pool, np.linspace(0.02, 1, MIDPOINTS)), beyond])[:, None]
            of_known, of_pool = (_chance_known(novelty, midpoints, width) for novelty in (known, pool))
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

    @staticmethod
    def can_judge(known: np.ndarray, pool: np.ndarray) -> bool:
        """Tell whether there are enough images of both kinds."""
        return len(known) >= FEWEST_KNOWN and len(pool) >= FEWEST_POOL

    def chance_known(self) -> np.ndarray:
        """Return each pool image's chance of being of a known class."""
        return 1 - self._probabilities @ self._chances_novel

    def of_pool(self) -> Estimate:
        """Return the share of the pool that is novel."""
        return self._estimate(np.minimum(self._chances_novel.mean(axis=1) / (1 - HIDDEN), 1))

    def caught_by(self, threshold: float) -> Estimate:
        """Return the share of the pool's novel images whose novelty is above a threshold."""
        flagged = self._chances_novel @ (self._pool > threshold)
        return self._estimate((1 - HIDDEN) * flagged / (self._chances_novel.sum(axis=1) + 1e-12))

    def _estimate(self, values: np.ndarray) -> Estimate:
        """Sum up a value for each hidden share and each curve."""
        weights = np.tile(self._probabilities, len(HIDDEN))
        points = np.quantile(values.ravel(), [0.05, 0.5, 0.95], weights=weights, method="inverted_cdf")
        return Estimate(*points.tolist())


def _chance_known(novelty: np.ndarray, midpoints: np.ndarray, width: float) -> np.ndarray:
    return LEAST_CHANCE_KNOWN + (1 - LEAST_CHANCE_KNOWN) * expit((midpoints - novelty) / width)
