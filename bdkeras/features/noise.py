"""The noise prototypes: blank and noise images, which to a backbone resemble plain or blurred ones of any class."""

import numpy as np
from PIL import Image

from bdkeras.data.store import key_of
from bdkeras.features.cache import FeatureCache
from bdscreen.images.reading import Pixels


def noise_tokens(cache: FeatureCache) -> np.ndarray:
    """Return the first token of each of the `noise_images`, which go through the cache like any others."""
    images = {key_of(image.tobytes()): image for image in noise_images(cache.size)}
    cache.add_images(images, images.__getitem__)
    return cache.tokens_of(list(images))[:, 0]


def noise_images(size: int) -> Pixels:
    """Return 32 fixed images, (32, size, size, 3): blank frames, and noise of several grains."""
    generator = np.random.default_rng(20241)
    colors = [(level,) * 3 for level in (0, 60, 120, 190, 255)] + [(0, 0, 255), (0, 200, 0), (200, 0, 0)]
    frames = [np.full((1, 1, 3), color) for color in colors]
    for side in (16, 24, 36, 54, 80, 120, 180, size):
        for channels, deviation in ((3, 30), (3, 90), (1, 60)):
            frames.append(generator.normal(128, deviation, (side, side, channels)) * np.ones(3))
    images = (Image.fromarray(frame.clip(0, 255).astype(np.uint8)) for frame in frames)
    return np.stack([np.asarray(image.resize((size, size), Image.Resampling.BICUBIC)) for image in images])
