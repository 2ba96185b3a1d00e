"""Familiarity: how likely the training images around a place are to be of a known class.

A head's logit says how well an image fits one class. An image between two known classes fits neither, and one beside
a known class can fit it well. Familiarity asks only whether the image is among known ones, whatever their class.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

# Two places count as exp(SHARPNESS × (cosine − 1)) alike.
SHARPNESS = 3.0
RIDGE = 0.3
# The novelty that is added, in logits, between a familiarity of 1 and one of 0.
PENALTY = 5.0
FEWEST_LANDMARKS, LANDMARKS_PER_CLASS, MOST_LANDMARKS = 1024, 3, 4096


@dataclass(frozen=True)
class Familiarity:
    """A kernel ridge regression. `landmarks`, (M, D), are places of training images, and each has a coefficient."""

    landmarks: np.ndarray
    coefficients: np.ndarray

    def penalty(self, places: np.ndarray) -> np.ndarray:
        """Return what the `Unfamiliarity` layer would add to the novelty of images at these places."""
        return PENALTY * (1 - _likeness(places, self.landmarks) @ self.coefficients)


def fit_familiarity(places: np.ndarray, targets: np.ndarray) -> Familiarity:
    """Regress each training image's chance of being known, which is the sum of its seed `targets`, on its place."""
    wanted = min(max(FEWEST_LANDMARKS, LANDMARKS_PER_CLASS * targets.shape[1]), MOST_LANDMARKS, len(places))
    landmarks = places[np.linspace(0, len(places) - 1, wanted).astype(int)]
    identity = np.eye(wanted, dtype=np.float32)
    # In the basis of this factor the regression is an ordinary ridge, which float32 can solve (Nyström's method).
    factor = linalg.cholesky(_likeness(landmarks, landmarks) + 0.01 * identity, lower=True)
    features = linalg.solve_triangular(factor, _likeness(places, landmarks).T, lower=True, overwrite_b=True)
    normal = linalg.cho_factor(features @ features.T + RIDGE * identity)
    solution = linalg.cho_solve(normal, features @ targets.sum(axis=1))
    return Familiarity(landmarks, linalg.solve_triangular(factor.T, solution))


def _likeness(places: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    return np.exp(SHARPNESS * (places @ landmarks.T - 1))
