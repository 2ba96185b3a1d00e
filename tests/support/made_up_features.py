"""Features in clusters whose truth is known."""

import numpy as np

from bdkeras.data.training_set import TrainingSet
from bdkeras.screener.config import ScreenerConfig

WIDTH = 32
CENTERS = np.random.default_rng(0).normal(size=(80, 6, WIDTH))
# With a grid of one cell, an image's six tokens are its pooled features.
CONFIG = ScreenerConfig(grid=1, grid_weight=0.25, penalties=True)


def tokens_of(clusters, telling=range(6), noise=1.0, seed=1):
    """Only the `telling` tokens depend on the cluster."""
    signal = CENTERS[clusters] * np.isin(np.arange(6), telling)[:, None]
    return (signal + np.random.default_rng(seed).normal(0, noise, signal.shape)).astype("f")


def task(known, novel, labels_each=8, pool_each=60):
    """Return the labels, and the clusters of the labelled images and then of the pool."""
    labels = np.repeat(np.arange(known), labels_each)
    return labels, np.concatenate([labels, np.tile(np.arange(known + novel), pool_each)])


def training_set(tokens, labels, picked="given", **more):
    return TrainingSet(tokens, np.array(labels, np.int32), np.broadcast_to(picked, len(labels)), **more)
