"""Mirrored, turned and shifted views of an image, which show the student what makes no difference.

A small network's features change much with an image's pose, and a few labels cannot show which changes those are.
"""

import hashlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bdkeras.student.config import ViewConfig
from bdscreen.common.content import KEY_BYTES
from bdscreen.images.reading import Pixels

CHANGES: dict[str, Callable[[Pixels], Pixels]] = {"mirrored": np.fliplr, "turned": np.rot90}


class Symmetries(NamedTuple):
    """Which of the `CHANGES` leave a task's images what they are."""

    mirrored: bool
    turned: bool


def derived_key(key: bytes, name: str) -> bytes:
    """Return the key under which a store keeps a changed copy of an image."""
    return hashlib.sha256(key + name.encode()).digest()[:KEY_BYTES]


def trial_rows(config: ViewConfig, labels: np.ndarray) -> np.ndarray:
    """Return the indices of the labelled images on which to try the changes: of each class in turn that has several."""
    counts, order = np.bincount(labels), np.argsort(labels, kind="stable")
    ranks = np.arange(len(labels)) - (np.cumsum(counts) - counts)[labels[order]]
    in_turn = order[np.argsort(ranks, kind="stable")]
    return in_turn[counts[labels[in_turn]] > 1][: np.clip(4 * len(counts), *config.trial_images)]


def is_harmless(
    config: ViewConfig, vectors: np.ndarray, labels: np.ndarray, rows: np.ndarray, changed: np.ndarray
) -> bool:
    """Tell whether the labelled images in `rows`, once `changed`, stay nearer to themselves than their classmates are.

    A turned digit does not, and nor does a part that always lies the same way. The `vectors` are the teacher's.
    """
    classmates = (np.setdiff1d(np.flatnonzero(labels == labels[row]), row) for row in rows)
    usual = [
        np.median(np.linalg.norm(vectors[each] - vectors[row], axis=1))
        for row, each in zip(rows, classmates, strict=True)
    ]
    moved = np.linalg.norm(changed - vectors[rows], axis=1)
    return bool(np.mean(moved < usual) >= config.harmless)


def view_counts(config: ViewConfig, labeled: int, images: int) -> np.ndarray:
    """Return how many views each image gets. The first ones are labelled."""
    pool = min(images - labeled, max(config.images - labeled, config.images // 2))
    labels = min(labeled, config.images - pool)
    share, counts = config.total // (labels + pool), np.ones(images, int)
    counts[:labels] = np.clip(max(share, config.of_labels // labels), *config.each)
    counts[labeled : labeled + pool] = np.clip(share, *config.each)
    return counts


def view_of(config: ViewConfig, symmetries: Symmetries, image: Pixels, key: bytes, number: int) -> Pixels:
    """Return an image's view of this number. The first is the image itself, and all poses come before any repeats."""
    if not number:
        return image
    poses = [
        (mirrors, turns) for mirrors in range(1 + symmetries.mirrored) for turns in range(1 + 3 * symmetries.turned)
    ]
    in_order = [0, *1 + np.random.default_rng(list(key)).permutation(len(poses) - 1)]
    mirrors, turns = poses[in_order[number % len(poses)]]
    reach = round(config.shift * len(image))
    padded = np.pad(np.rot90(np.fliplr(image) if mirrors else image, turns), [(reach, reach)] * 2 + [(0, 0)], "reflect")
    top, left = np.random.default_rng([*key, number]).integers(2 * reach + 1, size=2)
    return padded[top : top + len(image), left : left + len(image)]
