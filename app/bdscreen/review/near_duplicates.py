"""Giving the copies of a picture, and the frames of a burst, one place on the list."""

from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np

from bdscreen.model.file import ANOMALY_MAP, MINIATURE, Outputs
from bdscreen.review.ranking import Entry

# The least cosine of two near-duplicates, in each respect. A wrong match hides an image, so all must agree: the parts
# on one line share their miniature, and often their embedding, and only the map tells one defect from another.
LEAST_COSINES = {MINIATURE: 0.95, "embedding": 0.9, ANOMALY_MAP: 0.9}
# Near-duplicates are about as urgent as each other, so each image is compared only with so many places before it.
PLACES_COMPARED = 2048
# In grey levels. A miniature that varies less is blank.
LEAST_CONTRAST = 1.0


def merged(ranked: Iterable[Entry], top: int | None) -> Iterator[Entry]:
    """Yield the first `top` entries that repeat no earlier one, each once its near-duplicates are counted."""
    recent: deque[Entry] = deque()
    vectors: dict[str, np.ndarray] = {}  # For each respect, a ring with a row for each recent entry.
    places = 0
    for entry in ranked:
        own = _vectors_of(entry.outputs)
        vectors = vectors or {name: np.zeros((PLACES_COMPARED, len(own[name])), np.float32) for name in own}
        slots = np.arange(len(recent))
        for name, vector in own.items():
            compared = vectors[name][: len(recent)] if len(slots) == len(recent) else vectors[name][slots]
            slots = slots[compared @ vector >= LEAST_COSINES[name]]
        # Ring slots as places in `recent`, whose first entry is the oldest.
        matches = sorted((slots - (places - len(recent))) % PLACES_COMPARED)
        if original := next((recent[place] for place in matches if _same_verdict(recent[place], entry)), None):
            original.near_duplicates += 1
        elif top is None or places < top:
            if len(recent) == PLACES_COMPARED:
                yield recent.popleft()
            for name, vector in own.items():
                vectors[name][places % PLACES_COMPARED] = vector
            recent.append(entry)
            places += 1
    yield from recent


def _same_verdict(one: Entry, other: Entry) -> bool:
    return (one.reason, one.row.label) == (other.reason, other.row.label)


def _vectors_of(outputs: Outputs) -> dict[str, np.ndarray]:
    vectors = {MINIATURE: _pattern_of(outputs[MINIATURE]), "embedding": outputs["embedding"]}
    if ANOMALY_MAP in outputs:
        vectors[ANOMALY_MAP] = outputs[ANOMALY_MAP] - outputs[ANOMALY_MAP].mean()
    return {name: _unit_length(values.ravel().astype(np.float32)) for name, values in vectors.items()}


def _pattern_of(miniature: np.ndarray) -> np.ndarray:
    """Return a miniature less its mean colour. A blank one gets a pattern that only blanks of its colour share."""
    color = miniature.mean(axis=(0, 1))
    if (pattern := miniature - color).std() >= LEAST_CONTRAST:
        return pattern
    return np.random.default_rng(color.round().astype(int)).normal(size=pattern.shape)


def _unit_length(vector: np.ndarray) -> np.ndarray:
    length = np.linalg.norm(vector)
    return vector / length if length else np.full_like(vector, len(vector) ** -0.5)
