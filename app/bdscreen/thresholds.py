"""Choosing the novelty above which an image is flagged."""

import math

from bdscreen.errors import UsageError
from bdscreen.metadata import Metadata


def choose_threshold(metadata: Metadata, threshold: float | None) -> float:
    if threshold is None:
        return metadata.threshold
    if not math.isfinite(threshold):
        raise UsageError(f"The threshold must be a finite number, not {threshold}.")
    return threshold
