"""Made-up images that belong in no task, such as a failing camera gives: blank frames and noise.

A student knows only the directions in which its pool varies. These give it one more, in which all of them lie far off.
"""

import numpy as np
from PIL import Image

from bdscreen.images.reading import Pixels

BLANKS, NOISES = 16, 48
COARSEST_GRAIN = 8


def foreign_images(size: int) -> Pixels:
    """Return the same images every time, (BLANKS + NOISES, size, size, 3)."""
    generator = np.random.default_rng(1)
    greys = np.linspace(0, 255, BLANKS // 2)[:, None] * np.ones(3)
    colors = np.concatenate([greys, generator.uniform(0, 255, greys.shape)])
    images = [np.full((size, size, 3), color, np.uint8) for color in colors]
    for number in range(NOISES):
        side = max(2, round(size / COARSEST_GRAIN ** generator.uniform(-0.3, 1)))
        grain = generator.normal(0, 20 * 10 ** generator.uniform(), (side, side, 3 if number % 3 else 1))
        noise = (generator.uniform(80, 176, grain.shape[-1]) + grain * np.ones(3)).clip(0, 255).astype(np.uint8)
        images.append(np.asarray(Image.fromarray(noise).resize((size, size), Image.Resampling.BICUBIC)))
    return np.stack(images)
