"""What a file holds, for advice on choosing channels and a scale."""

from dataclasses import dataclass

from bdscreen.common.files import StrPath
from bdscreen.images.levels import usual_range
from bdscreen.images.opening import opened
from bdscreen.images.source import Channels, Raster, Source

# The range of a file with more channels is taken from some of them, evenly spread.
MOST_CHANNELS_MEASURED = 16


@dataclass(frozen=True)
class Survey:
    """A file's data channels, its planes or pages, and its usual range of values if they are deeper than 8 bits."""

    channels: int
    planes: int
    value_range: tuple[float, float] | None


def survey(path: StrPath, channels: Channels = None) -> Survey | None:
    """Return what a file holds, or None if it cannot be read. The range is that of `channels`, or else of all."""
    try:
        with opened(path, channels=channels) as source:
            return _survey(source, channels)
    except Exception:  # Reading the file gives the reason.
        return None


def _survey(source: Source, channels: Channels) -> Survey:
    first = source.decode(None) if source.deep or source.alpha_may_be_data else None
    has_alpha = first.alpha is not None if isinstance(first, Raster) else source.alpha
    count = source.channels - has_alpha
    if not source.deep or not isinstance(first, Raster):
        return Survey(count, source.planes(), None)
    if channels or count > 3:
        measured = channels or tuple(range(1, count + 1, (count - 1) // MOST_CHANNELS_MEASURED + 1))
        ranges = [_range(source, measured[start : start + 3]) for start in range(0, len(measured), 3)]
    else:
        ranges = [usual_range(first.values, first.filler)]
    lows, highs = zip(*ranges, strict=True)
    return Survey(count, source.planes(), (min(lows), max(highs)))


def _range(source: Source, channels: tuple[int, ...]) -> tuple[float, float]:
    """Return the usual range of up to three channels, which is as many as the limits on memory allow for."""
    raster = source.decode(channels)
    assert isinstance(raster, Raster)
    return usual_range(raster.values, raster.filler)
