"""The patches that follow an encoder's tokens under a local score, and the bytes in which they are cached."""

import numpy as np

# A wider backbone's patches are folded to this many channels, which bounds the cache and the model file.
WIDEST_PATCH = 384


def patch_width(token_width: int) -> int:
    """Return how many of a token's channels a patch fills. The others are zeros."""
    return min(token_width, WIDEST_PATCH)


def as_bytes(patches: np.ndarray) -> np.ndarray:
    """Return patches in int8, each scaled to fill that range. Only a patch's direction counts."""
    own = patches[..., : patch_width(patches.shape[-1])]
    return np.rint(own * (127 / (np.abs(own).max(axis=-1, keepdims=True) + 1e-12))).astype(np.int8)


def with_patches(tokens: np.ndarray, patches: np.ndarray) -> np.ndarray:
    """Return one image's cached tokens, (T, e), and patches as the encoder gave them, but for the patches' lengths."""
    padded = np.pad(patches, ((0, 0), (0, tokens.shape[1] - patches.shape[1])))
    return np.concatenate([tokens, padded], dtype=np.float32)
