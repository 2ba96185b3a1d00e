"""How many of the flagged images on a list are likely to be known ones."""

from dataclasses import dataclass

import numpy as np

from bdscreen.model.metadata import Metadata
from bdscreen.model.thresholds import calibration_images

RANGE = (0.05, 0.95)


@dataclass(frozen=True)
class FalseAlarms:
    """The likely number of false alarms, and its 90% range."""

    count: int
    low: int
    high: int


def false_alarms(metadata: Metadata, cut: float, images: int, above: int, places: int) -> FalseAlarms:
    """Return the false alarms to expect on a list of all the images whose novelty is `cut` or more.

    The calibration's images show roughly what share of known ones get so far. That gives each number of false alarms a
    beta-binomial chance, and the number cannot be more than got there.

    Args:
        metadata: That of a calibrated model.
        cut: The lowest novelty on the list.
        images: The number that were screened.
        above: The number of those that reach the cut, with their near-duplicates.
        places: The number of places that they take.
    """
    sample = calibration_images(metadata)
    reaching = sample * np.mean(np.array(metadata.known_novelty) >= cut)
    a, b = reaching + 0.5, sample - reaching + 0.5  # Jeffreys's prior.
    counts = np.arange(above)
    ratios = (images - counts) * (counts + a) / ((counts + 1) * (images - counts - 1 + b))
    log_chances = np.concatenate([[0], np.cumsum(np.log(ratios))])
    # Most folders have few novel images, and many have none.
    prior = (above - np.arange(above + 1) + 1) ** -0.5
    below = np.cumsum(prior * np.exp(log_chances - log_chances.max()))
    middle, low, high = np.searchsorted(below / below[-1], [0.5, *RANGE]) * places / above
    return FalseAlarms(round(middle), int(np.floor(low)), int(np.ceil(high)))
