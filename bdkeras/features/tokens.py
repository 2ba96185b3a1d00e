"""Reading an encoder's tokens, (N, T, e): one for the whole image, a grid, and then two for each earlier block."""

import math

import numpy as np


def grid_side(token_count: int, grid: int) -> int:
    """Return the side of an encoder's grid: that which was asked for, or 1 if the encoder gives only a vector."""
    return min(grid, math.isqrt(token_count - 1))


def pooled_features(tokens: np.ndarray, grid: int) -> np.ndarray:
    """Return two vectors for each block that was read, (N, 2 × blocks, e), with the last block's first.

    That block's are its token for the whole image and the mean of its grid.
    """
    end = 1 + grid_side(tokens.shape[1], grid) ** 2
    grid_mean = tokens[:, 1:end].mean(axis=1, keepdims=True, dtype=np.float32)
    return np.concatenate([tokens[:, :1], grid_mean, tokens[:, end:]], axis=1, dtype=np.float32)
