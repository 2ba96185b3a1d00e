"""Fitting the bank of good patches."""

import numpy as np
from sklearn.utils import gen_batches

from bdkeras import layers
from bdkeras.screener.local.config import BankConfig
from bdkeras.vectors import ROWS_AT_ONCE, TINY, unit_length

# The farthest patches are taken this many at a time, from four times as many, which spares passes over all of them.
TAKEN_AT_ONCE = 128


def fit_bank(config: BankConfig, patches: np.ndarray) -> layers.PatchBank:
    """Return the layer that measures the distance from some good images' patches, (N, P, e)."""
    shape, width = patches.shape, patches.shape[-1]
    patches = patches.reshape(-1, width)
    vectors = unit_length(patches[np.random.default_rng(0).permutation(len(patches))[: config.candidates]].astype("f"))
    vectors -= (mean := vectors.mean(axis=0))
    variances, axes = np.linalg.eigh(vectors.T @ vectors / len(vectors))
    variances, axes = np.maximum(variances[::-1], 0), np.ascontiguousarray(axes[:, ::-1])
    gains = 1 / np.sqrt(variances + config.ridge * variances.mean() + TINY)

    bank = covering(vectors @ axes[:, : config.dimensions], config.size)
    layer = layers.PatchBank(*bank.shape)
    layer.build(shape)
    layer.set_weights([mean, axes, gains, bank.T, np.sum(bank * bank, axis=1) / 2])
    return layer


def covering(vectors: np.ndarray, count: int) -> np.ndarray:
    """Return `count` of some vectors, which are in random order.

    Half are the first ones, so that common sights are known finely. Each of the others is the farthest from those
    before it, so that rare sights are known at all.
    """
    if len(vectors) <= count:
        return vectors
    taken = list(range(count // 2))
    distances = _to_nearest(vectors, vectors[taken])
    while len(taken) < count:
        candidates = np.argsort(-distances)[: 4 * TAKEN_AT_ONCE]
        new = candidates[_farthest_in_turn(vectors[candidates], distances[candidates], count - len(taken))]
        taken.extend(new)
        distances = np.minimum(distances, _to_nearest(vectors, vectors[new]))
    return vectors[taken]


def _farthest_in_turn(vectors: np.ndarray, distances: np.ndarray, most: int) -> list[int]:
    squares = np.sum(vectors * vectors, axis=1)
    between = squares[:, None] + squares - 2 * vectors @ vectors.T
    taken = []
    for _ in range(min(most, TAKEN_AT_ONCE)):
        taken.append(int(distances.argmax()))
        distances = np.minimum(distances, between[taken[-1]])
    return taken


def _to_nearest(vectors: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return each vector's squared distance to the nearest of the others."""
    halves = np.sum(others * others, axis=1) / 2
    nearness = [(vectors[rows] @ others.T - halves).max(axis=1) for rows in gen_batches(len(vectors), ROWS_AT_ONCE)]
    return np.sum(vectors * vectors, axis=1) - 2 * np.concatenate(nearness)
