"""A threshold from the novelty of known images that the model was not trained on."""

from dataclasses import replace

import numpy as np
from scipy.stats import beta

from bdscreen import console
from bdscreen.model.metadata import Calibration, Metadata
from bdscreen.model.thresholds import highest_supported_share, threshold_keeping

LARGEST_TABLE = 10_000
IMAGES_FOR_A_SPREAD = 50
SOURCES = {
    "cross-validation": "cross-validating the whole pipeline on {}",
    "frozen-cross-validation": "cross-validating the frozen stage, not the fine-tuned model, on {}",
    "validation": "{} given as --val",
    "calibrate": "{} given to `bdkeras calibrate`",
}


def calibrated(
    metadata: Metadata, novelty: np.ndarray, keep_known: float, source: str, unseen_classes: int = 0
) -> Metadata:
    """Return the metadata with a threshold that aims to keep the share `keep_known` of known images.

    `novelty` is that of known images which the model was not trained on. `source` is a key of SOURCES. If those
    images lack some classes, `unseen_classes` counts them, and the rule states no range.
    """
    sample = np.random.default_rng(0).permutation(novelty)[:LARGEST_TABLE]
    table = np.sort(sample).astype(float).round(5).tolist()
    count = len(table)
    threshold = threshold_keeping(keep_known, table)

    # The share of all known images below the r-th lowest of n is Beta(r, n + 1 − r).
    rank = keep_known * (count + 1)
    low, high = beta.ppf([0.05, 0.95], rank, count + 1 - rank).tolist()
    images = console.counted(count, "distinct image" if "cross" in source else "image")
    origin = SOURCES[source].format(images)
    certainty = f"90% range: {low:.1%} to {high:.1%}"
    if unseen_classes:
        certainty = f"no range can be given, as it saw no image of {unseen_classes:,} of the classes"
        low, high = 0.0, 1.0
    calibration: Calibration = {
        "source": source,
        "rule": f"aims to keep {keep_known:.1%} of known images ({certainty}), from {origin}",
        "keep_known": keep_known,
        "keep_known_range": [low, high],
        "known_novelty": table,
    }
    return replace(metadata, threshold=threshold, calibration=calibration)


def spread_of(novelty: np.ndarray) -> float:
    """Return the spread of a model's novelty on its own pool, or 0 if the pool is too small to tell it.

    A model that finds more of the pool novel stretches all its scores, those of known images too. Dividing by the
    spread makes the scores of the folds and of the final model comparable.
    """
    if len(novelty) < IMAGES_FOR_A_SPREAD:
        return 0.0
    # The guard gives a few images very large penalties.
    return float(np.clip(novelty, *np.quantile(novelty, [0.02, 0.98])).std())


def moved_like(novelty: np.ndarray | list[float] | float, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Move novelty from one model's scale to another's, as that of the same images has moved, rank for rank."""
    ranked = np.sort(before)
    return np.asarray(novelty) + np.interp(np.asarray(novelty), ranked, np.sort(after) - ranked)


def supported_share(wanted: float, count: int) -> float:
    """Return the share to keep: `wanted`, or with a warning the most that `count` calibration images support.

    This is for the end of a `fit`, where too few images should cost precision rather than the run.
    """
    if wanted <= (highest := highest_supported_share(min(count, LARGEST_TABLE))):
        return wanted
    console.warn(
        f"{console.counted(count, 'calibration image')} cannot support keeping {wanted:.1%} of known images; "
        f"the threshold aims for {highest:.1%}. More known images, given to `bdkeras calibrate`, would mend that."
    )
    return highest
