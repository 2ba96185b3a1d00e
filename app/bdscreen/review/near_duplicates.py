"""Giving the copies of a picture, and the frames of a burst, one place on the list.

A wrong match hides an image, so all the signs must agree. The parts on one line have much the same miniature, and
images that are strange in the same way have much the same embedding.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bdscreen.model.file import ANOMALY_MAP, MINIATURE
from bdscreen.review.ranking import Entry


class Limits(NamedTuple):
    """The most that two miniatures may differ anywhere, in deviations; and the embeddings' least cosine."""

    difference: float
    cosine: float


# Compressing a small image again moves its embedding far, and its miniature hardly at all. A shift does the reverse.
COPY, BURST = Limits(0.3, 0.6), Limits(0.75, 0.9)
# The least cosines of the miniatures, and of the maps' strangest parts.
MINIATURES_ALIKE, SPOTS_ALIKE = 0.95, 0.9
SPOTS_FROM_QUANTILE = 0.95
# Near-duplicates are about as urgent as each other, so each image is compared only with so many places before it.
PLACES_COMPARED = 2048
# In grey levels. A miniature that varies less is blank.
LEAST_CONTRAST = 1.0


@dataclass(frozen=True)
class Signs:
    """An entry, with the unit vectors by which it is compared."""

    entry: Entry
    pattern: np.ndarray
    embedding: np.ndarray
    spots: np.ndarray

    @classmethod
    def of(cls, entry: Entry) -> "Signs":
        """Return an entry's signs. Without a map, all images have the same spots."""
        outputs = entry.outputs
        strangeness = outputs.get(ANOMALY_MAP, np.zeros(1))
        spots = np.maximum(strangeness - np.quantile(strangeness, SPOTS_FROM_QUANTILE), 0)
        return cls(entry, *map(_unit_length, (_pattern_of(outputs[MINIATURE]), outputs["embedding"], spots)))

    def repeats(self, other: "Signs") -> bool:
        """Tell whether this is a near-duplicate of another image, whose miniature is known to be alike."""
        if (self.entry.reason, self.entry.row.label) != (other.entry.reason, other.entry.row.label):
            return False
        difference = np.abs(self.pattern - other.pattern).max() * len(self.pattern) ** 0.5
        cosine = self.embedding @ other.embedding
        is_near = any(difference <= limits.difference and cosine >= limits.cosine for limits in (COPY, BURST))
        return is_near and self.spots @ other.spots >= SPOTS_ALIKE


def merged(ranked: Iterable[Entry], top: int | None) -> Iterator[Entry]:
    """Yield the first `top` entries that repeat no earlier one, each once its near-duplicates are counted."""
    recent: deque[Signs] = deque()
    patterns = np.empty(0)  # Those of `recent`, as a ring.
    places = 0
    for signs in map(Signs.of, ranked):
        if not places:
            patterns = np.zeros((PLACES_COMPARED, len(signs.pattern)), np.float32)
        slots = np.flatnonzero(patterns[: len(recent)] @ signs.pattern >= MINIATURES_ALIKE)
        alike = (recent[place] for place in sorted((slots - (places - len(recent))) % PLACES_COMPARED))
        if original := next(filter(signs.repeats, alike), None):
            original.entry.near_duplicates += 1
        elif top is None or places < top:
            if len(recent) == PLACES_COMPARED:
                yield recent.popleft().entry
            patterns[places % PLACES_COMPARED] = signs.pattern
            recent.append(signs)
            places += 1
    yield from (signs.entry for signs in recent)


def _pattern_of(miniature: np.ndarray) -> np.ndarray:
    """Return a miniature less its mean colour. A blank one gets a pattern that only blanks of its colour share."""
    color = miniature.mean(axis=(0, 1))
    if (pattern := miniature - color).std() >= LEAST_CONTRAST:
        return pattern
    return np.random.default_rng(color.round().astype(int)).normal(size=pattern.shape)


def _unit_length(values: np.ndarray) -> np.ndarray:
    vector = values.ravel().astype(np.float32)
    length = np.linalg.norm(vector)
    return vector / length if length else np.full_like(vector, len(vector) ** -0.5)
