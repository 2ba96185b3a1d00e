"""Telling the user when --channels or --scale would suit their images."""

import math
from collections.abc import Sequence
from pathlib import Path

from bdscreen.common.console import say, warn
from bdscreen.common.parallel import map_ahead
from bdscreen.images.rendering import Rendering
from bdscreen.images.survey import survey

FILES_SURVEYED = 16


def advise_on_rendering(paths: Sequence[Path], rendering: Rendering) -> None:
    """Look into a few of the images, and say what of them the model will not see."""
    sample = paths[:: math.ceil(len(paths) / FILES_SURVEYED) or 1]
    surveys = zip(sample, map_ahead(lambda path: survey(path, rendering.channels), sample), strict=True)
    found = {path: each for path, each in surveys if each}
    if not rendering.channels and (path := next((path for path in found if found[path].channels > 3), None)):
        warn(f"{path} has {found[path].channels} channels, and the first three are used. Choose with --channels.")
    if path := next((path for path in found if found[path].planes > 1), None):
        say(f"{path} has {found[path].planes} planes, pages or frames, and one is used.")
    if not (ranges := [each.value_range for each in found.values() if each.value_range]):
        return
    low, high = min(low for low, _ in ranges), max(high for _, high in ranges)
    if rendering.scale is None and low < high:
        say(
            "Images of more than 8 bits are each given their own black and white. If brightness tells the classes "
            f"apart, fix one scale for all: a sample of these spans --scale={low:g},{high:g}."
        )
    elif rendering.scale and (high <= rendering.scale[0] or low >= rendering.scale[1]):
        warn(f"a sample of the images spans {low:g} to {high:g}, outside --scale, so they will be blank.")
