"""An image's anomaly map as a page lays it over the picture."""

import io
from typing import TypedDict

import numpy as np
from PIL import Image

from bdscreen.images.source import Size
from bdscreen.model.anomaly_map import AnomalyMap, grey_levels
from bdscreen.model.file import ANOMALY_MAP, Outputs
from bdscreen.model.metadata import Metadata
from bdscreen.report.pictures import Picture, data_address

# Red, green, blue and opacity at some grey levels. Even the strangest spot must let its defect show through.
COLORS = {0: (255, 220, 0, 0), 64: (255, 220, 0, 40), 128: (255, 110, 0, 120), 255: (230, 0, 40, 150)}


class Overlay(TypedDict):
    """A picture with one pixel for each cell of the map, which the browser stretches over `box`.

    `box` is the left, the top, the width and the height within the image's picture, which has this `size`.
    """

    cells: str
    size: Size
    box: list[float]
    is_cropped: bool


def overlay_of(outputs: Outputs, picture: Picture, metadata: Metadata) -> Overlay | None:
    """Return the overlay for an image's picture, or None if the model gave no map."""
    if ANOMALY_MAP not in outputs or not metadata.map_range:
        return None
    found = AnomalyMap.of(outputs[ANOMALY_MAP], picture.image_size, metadata)
    levels = grey_levels(found.values, *found.range)
    bands = [np.interp(levels, list(COLORS), band) for band in zip(*COLORS.values(), strict=True)]
    content = io.BytesIO()
    Image.fromarray(np.dstack(bands).round().astype(np.uint8)).save(content, "png")
    start, end = np.reshape(found.box, (2, 2)) * np.divide(picture.size, found.size)
    return {
        "cells": data_address("image/png", content.getvalue()),
        "size": picture.size,
        "box": np.concatenate([start, end - start]).round(2).tolist(),
        "is_cropped": found.box != (0, 0, *found.size),
    }
