"""Nearest neighbours by cosine similarity, in bounded memory."""

import numpy as np

ROWS_AT_ONCE = 1024


def unit_length(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(np.sum(vectors * vectors, axis=-1, keepdims=True) + 1e-12)


def whole_image_features(tokens: np.ndarray) -> np.ndarray:
    return unit_length(tokens[:, 0].astype(np.float32))


def nearest_others(vectors: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each vector's `count` nearest others, and their similarities, nearest first."""
    indices, similarities = [], []
    for start in range(0, len(vectors), ROWS_AT_ONCE):
        block = vectors[start : start + ROWS_AT_ONCE] @ vectors.T
        np.fill_diagonal(block[:, start:], -np.inf)
        chosen = np.argpartition(block, -count, axis=1)[:, -count:]
        chosen = np.take_along_axis(chosen, np.argsort(-np.take_along_axis(block, chosen, 1), axis=1), 1)
        indices.append(chosen)
        similarities.append(np.take_along_axis(block, chosen, 1))
    return np.concatenate(indices), np.concatenate(similarities)
