"""Where an image is strange: a model's `anomaly_map`, placed on the image and put on the model's one scale."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from bdscreen.images.reading import Box, Pixels, seen_box
from bdscreen.images.source import Size
from bdscreen.model.metadata import Metadata

TINY = 1e-12


@dataclass(frozen=True, eq=False)
class AnomalyMap:
    """How strange each part of one image is.

    Attributes:
        values: float32 (h, w), higher where stranger. Its cells divide `box` evenly.
        range: The values that are drawn as black and as white. About halfway, a spot alone gets an image flagged.
        size: The width and the height of the upright image.
        box: The part of it that the model saw, as (left, top, right, bottom) in pixels.
    """

    values: np.ndarray
    range: tuple[float, float]
    size: Size
    box: Box

    @classmethod
    def of(cls, values: np.ndarray, size: Size, metadata: Metadata) -> "AnomalyMap":
        """Place a model's output for one image on that image."""
        assert metadata.map_range
        black, white = metadata.map_range
        width, height = map(int, size)
        # Copied, because a row of an array would keep its whole batch alive.
        return cls(values.copy(), (black, white), (width, height), seen_box((width, height), metadata.resize))

    def picture(self) -> Image.Image:
        """Return the map as a grey picture of the image's size. What the model did not see is black."""
        left, top, right, bottom = self.box
        cells = Image.fromarray(grey_levels(self.values, *self.range))
        picture = Image.new("L", self.size)
        picture.paste(cells.resize((right - left, bottom - top), Image.Resampling.BILINEAR), (left, top))
        return picture


def grey_levels(values: np.ndarray, black: float, white: float) -> Pixels:
    """Return a map's values from 0 for `black` and below to 255 for `white` and above."""
    shares = np.nan_to_num((values.astype(float) - black) / max(white - black, TINY))
    return np.round(255 * shares.clip(0, 1)).astype(np.uint8)
