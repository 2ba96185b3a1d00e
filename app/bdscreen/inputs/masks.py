"""Telling segmentation masks from the photos that they lie beside."""

import heapq
import os
import re
import zlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from bdscreen.common.parallel import map_ahead
from bdscreen.images.formats import suffix_of
from bdscreen.images.reading import Unreadable, read_picture

MASK_WORDS = frozenset(
    {"mask", "masks", "seg", "segmentation", "segmentations", "gt", "groundtruth", "truth", "trimap", "trimaps"}
    | {"label", "labels", "anno", "annotation", "annotations", "segmentationclass", "segmented", "lesion"}
)
PHOTO_WORDS = frozenset({"image", "img", "photo", "raw", "rgb", "sat", "ground"})
# A mask with its photo's own name has one of these extensions.
MASK_SUFFIXES = (".png", ".bmp", ".gif", ".tif", ".tiff", ".pgm", ".pbm")
WORD = re.compile(r"[^\W\d_]+|\d+")
SIDE = 64
MOST_COLORS = 64
LEAST_FLAT_SHARE = 0.7
# A mask that was saved as JPEG has many colours, but nearly all are within NEAR of black or white.
NEAR, LEAST_EXTREME_SHARE = 16, 0.97
FILES_SAMPLED = 64


def has_mask_word(name: str) -> bool:
    """Tell whether a file, folder or column is named as masks are."""
    return not MASK_WORDS.isdisjoint(WORD.findall(name.lower()))


def masks_among(paths: Sequence[Path]) -> dict[Path, Path]:
    """Return the masks, each with its photo. A mask is named after a photo and has flat colours, which that has not."""
    by_subject = defaultdict(list)
    for path in paths:
        by_subject[_subject(path.name)].append(path)
    pairs = [pair for group in by_subject.values() if len(group) > 1 for pair in _pairs(group)]

    def is_mask(pair: tuple[Path, Path]) -> bool:
        return _is_flat(pair[0]) is True and _is_flat(pair[1]) is False

    return dict(sorted(pair for pair, found in zip(pairs, map_ahead(is_mask, pairs), strict=True) if found))


class MaskSample:
    """Keeps a few of any number of files. They are drawn by their subject, so a mask comes with its photo."""

    def __init__(self) -> None:
        self._heap: list[tuple[int, str]] = []

    def add(self, path: str) -> None:
        """Offer a file."""
        entry = zlib.crc32(os.fsencode(_subject(os.path.basename(path)))), path  # noqa: PTH119
        (heapq.heappush if len(self._heap) < FILES_SAMPLED else heapq.heappushpop)(self._heap, entry)

    def masks(self) -> dict[Path, Path]:
        """Return the masks in the sample, each with its photo."""
        return masks_among([Path(path) for _, path in sorted(self._heap)])


def _subject(name: str) -> str:
    """Return what a mask's name shares with its photo's: "7" for "7_mask_2.png", "mask7.png" and "img_7.jpg"."""
    words = WORD.findall(name.lower().rpartition(".")[0] or name)
    if len(words) > 2 and words[-2] in MASK_WORDS and words[-1].isdigit() and any(map(str.isdigit, words[:-2])):
        words.pop()
    return " ".join(word for word in words if word not in MASK_WORDS and word not in PHOTO_WORDS)


def _pairs(group: list[Path]) -> list[tuple[Path, Path]]:
    """Return the files of one subject that could be masks by their names, each with the nearest that is not."""
    shared = len(Path(os.path.commonpath([path.absolute() for path in group])).parts)
    marked = {path for path in group if any(map(has_mask_word, path.absolute().parts[shared:]))}
    beside = defaultdict(list)
    for path in group:
        if path not in marked:
            beside[path.parent].append(path)
    pairs = []
    for path in group:
        if path in marked and beside:
            pairs.append((path, (beside.get(path.parent) or next(iter(beside.values())))[0]))
        elif suffix_of(path.name) in MASK_SUFFIXES:
            photos = (other for other in beside.get(path.parent, []) if other.stem == path.stem and other != path)
            pairs += [(path, photo) for photo in photos]
    return pairs


def _is_flat(path: Path) -> bool | None:
    """Tell whether an image is made of a few flat colours; None if it cannot be read."""

    def shrink(image: Image.Image) -> Image.Image:
        return image.resize((min(SIDE, image.width), min(SIDE, image.height)), Image.Resampling.NEAREST)

    image = read_picture(path, SIDE, shrink)
    if isinstance(image, Unreadable):
        return None
    pixels = np.asarray(image)
    if image.getcolors(MOST_COLORS) and (pixels == np.roll(pixels, 1, axis=1)).all(axis=2).mean() >= LEAST_FLAT_SHARE:
        return True
    black, white = (pixels < NEAR).all(axis=2).mean(), (pixels > 255 - NEAR).all(axis=2).mean()
    return bool(min(black, white) > 1 - LEAST_EXTREME_SHARE and black + white >= LEAST_EXTREME_SHARE)
