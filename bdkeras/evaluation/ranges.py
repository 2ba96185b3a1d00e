"""The 95% range of an accuracy that is averaged over classes."""

import math
from collections.abc import Sequence

from bdscreen.model.shares import Z, share_range


def mean_recall_range(mean: float, counts: Sequence[int]) -> list[float]:
    """Return the range of a mean over classes of these sizes. A small class makes it as wide as if all were smaller."""
    return share_range(mean, len(counts) ** 2 / sum(1 / count for count in counts))


def geometric_mean_range(mean: float, recalls: Sequence[float], counts: Sequence[int]) -> list[float]:
    """Return the range of the recalls' geometric mean, by the variance of its logarithm."""
    # Half an image each way keeps a recall of 0 or 1 from seeming certain.
    shrunk = [(recall * count + 0.5) / (count + 1) for recall, count in zip(recalls, counts, strict=True)]
    variance = sum((1 - recall) / (recall * count) for recall, count in zip(shrunk, counts, strict=True))
    factor = math.exp(Z * math.sqrt(variance) / len(counts))
    return [mean / factor, min(1.0, mean * factor)]
