"""The 95% range of an accuracy, given how few images it was measured on."""

import math
from collections.abc import Sequence

# A normal variable stays within this many deviations of its mean 95% of the time, and 90%.
Z, Z_90 = 1.959964, 1.644854


def share_range(share: float, count: float, z: float = Z) -> list[float]:
    """Return Wilson's interval for a share of `count` images. Unlike the usual one, it also holds at 0 and at 1."""
    if not count:
        return [0.0, 1.0]
    pull = z**2 / count
    middle = (share + pull / 2) / (1 + pull)
    half = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return [max(0.0, min(share, middle - half)), min(1.0, max(share, middle + half))]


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
