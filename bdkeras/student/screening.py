"""The student's screener: the default estimator on the student's tokens, with the teacher's pseudo-labels."""

from dataclasses import dataclass

import numpy as np

from bdkeras.calibration.duplicates import suited_to
from bdkeras.data.training_set import TrainingSet
from bdkeras.features.tokens import pooled_features
from bdkeras.screener.config import ScreenerConfig
from bdkeras.screener.projection import Projection
from bdkeras.student.config import StudentConfig
from bdkeras.vectors import ROWS_AT_ONCE


@dataclass(frozen=True)
class Teacher:
    """A teacher's tokens of the labelled images and the pool, and its survey of them or of a fold's part."""

    tokens: np.ndarray
    grid: int
    projection: Projection

    def embeddings(self, rows: np.ndarray) -> np.ndarray:
        """Return what the student learns to predict of some images, with a variance of about 1 in each channel.

        It is their position: the model's `embedding` at its own length, and the length of what that leaves out. So the
        student also learns how far away an image lies.
        """
        projection, parts = self.projection, []
        for start in range(0, len(rows), ROWS_AT_ONCE):
            scaled = projection.scaled(pooled_features(self.tokens[rows[start : start + ROWS_AT_ONCE]], self.grid))
            coordinates = scaled @ projection.axes
            left_out = np.linalg.norm(scaled - coordinates @ projection.axes.T, axis=1, keepdims=True)
            parts.append(np.concatenate([coordinates * projection.gains - projection.center, left_out], axis=1))
        positions = np.concatenate(parts, dtype=np.float32)
        return positions / (np.sqrt(np.mean(positions**2)) or 1)


def student_config(own: StudentConfig, teachers: ScreenerConfig, data: TrainingSet) -> ScreenerConfig:
    """Return the config for a student's tokens, whose grid serves only the attention."""
    distance = teachers.distance.model_copy(
        update={"grid_mean_weight": 0.0, "shrinkage": own.shrinkage, "power": own.power}
    )
    return teachers.model_copy(update={"distance": distance, "duplicates": suited_to(teachers.duplicates, data)})
