"""How long a frozen run will take once the images are encoded, from a count of its work and a timed sample."""

from time import perf_counter

import numpy as np

from bdkeras.calibration.config import FoldConfig
from bdkeras.settings.schema import Settings

# Each is in units of `_seconds_per_unit`, and benchmarks/class_cost.py checks their sum against whole runs.
FOR_EXPORTING = 700
FOR_EACH_FIT = 40
FOR_EACH_IMAGE, FOR_EACH_PAIR_OF_IMAGES, FOR_EACH_IMAGE_AND_CLASS = 0.03, 3e-6, 5e-5
FOR_EACH_IMAGE_OF_PATCHES, FOR_A_BANK = 0.4, 2.5
FOR_A_STUDENT, FOR_EACH_IMAGE_TAUGHT, MOST_IMAGES_TAUGHT = 2500, 4, 2500
FOR_A_STEP_OF_TUNING, FOR_EACH_IMAGE_THROUGH_A_STUDENT = 45, 0.3
FOR_EACH_STEP, FOR_EACH_STEP_AND_CLASS = 0.3, 0.005


def closing_seconds(
    settings: Settings, classes: int, images: int, steps: int, local_score: bool = False, examples: int = 0
) -> float:
    """Return the time for cross-validating, training and exporting on this machine. `images` counts the pool too."""
    fitting = FOR_EACH_FIT + images * (
        FOR_EACH_IMAGE + images * FOR_EACH_PAIR_OF_IMAGES + classes * FOR_EACH_IMAGE_AND_CLASS
    )
    training = steps * (FOR_EACH_STEP + classes * FOR_EACH_STEP_AND_CLASS)
    once = FOR_EXPORTING + local_score * (FOR_EACH_IMAGE_OF_PATCHES * images + FOR_A_BANK * min(images, 400))
    folds = settings.novelty.folds + min(examples, FoldConfig().example_folds) if settings.novelty.folds else 0
    return (once + (folds + 1) * (fitting + training)) * _seconds_per_unit()


def teaching_seconds(settings: Settings, images: int) -> float:
    """Return the time that a student adds on this machine's CPU. It runs on all the `images`, however many they are."""
    teaching = FOR_A_STUDENT + FOR_EACH_IMAGE_TAUGHT * min(images, MOST_IMAGES_TAUGHT)
    asked_for = FOR_A_STEP_OF_TUNING * (settings.student.steps or 0)
    return (teaching + asked_for + FOR_EACH_IMAGE_THROUGH_A_STUDENT * images) * _seconds_per_unit()


def images_through_a_student(seconds: float) -> int:
    """Return how many images a student runs on in that time."""
    return int(seconds / _seconds_per_unit() / FOR_EACH_IMAGE_THROUGH_A_STUDENT)


def _seconds_per_unit() -> float:
    """Time a piece of the work that the stage mostly does: a product of features, and a search through it."""
    vectors = np.random.default_rng(0).random((1024, 384), np.float32)
    times = []
    for _ in range(3):
        began = perf_counter()
        np.argpartition(np.exp(vectors @ vectors.T / 384), -10, axis=1)
        times.append(perf_counter() - began)
    return float(np.median(times))
