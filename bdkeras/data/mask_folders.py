"""Where the masks of test images are kept: in ground_truth/ or masks/ beside the test folder, by class."""

import os
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from bdscreen.images.formats import IMAGE_SUFFIXES, is_clutter, suffix_of

MASK_FOLDERS = ("ground_truth", "masks")
# How many folders may lie between the test folder and an image, that of its class included.
DEEPEST_IMAGE = 3


def in_mask_folders(paths: Iterable[Path]) -> list[Path]:
    """Return the files that are masks by their place alone, whatever they show."""

    @cache
    def holds_masks(folder: Path) -> bool:
        return any(
            each.parent.name in MASK_FOLDERS and (each.parent.parent / "test" / each.name).is_dir()
            for each in (folder.absolute(), *folder.absolute().parents)
        )

    return [path for path in paths if holds_masks(path.parent)]


def masks_of(images: Iterable[Path]) -> dict[Path, list[Path]]:
    """Return the files NAME_mask or NAME of each test image that has any. An image may have one for each defect."""
    by_folder = cache(_masks_for)
    return {image: masks for image in images if (masks := by_folder(image.parent).get(image.stem))}


def _masks_for(folder: Path) -> dict[str, list[Path]]:
    """Return the masks of the images in a folder, by those images' names without the extension."""
    folder = Path(os.path.abspath(folder))  # noqa: PTH100 (A link to an image has its masks beside the link.)
    for split in folder.parents[:DEEPEST_IMAGE]:
        # Each split numbers its images from 000, and the masks are those of the test split.
        if split.name != "test" and (split.parent / "test").is_dir():
            continue
        for place in (split.parent / name / folder.relative_to(split) for name in MASK_FOLDERS):
            if place != folder and place.is_dir():
                return _by_image(place)
    return {}


def _by_image(place: Path) -> dict[str, list[Path]]:
    masks = defaultdict(list)
    for file in sorted(place.iterdir()):
        if suffix_of(file.name) in IMAGE_SUFFIXES and not is_clutter(file.name):
            name, mark, number = file.stem.rpartition("_mask")
            masks[name if mark and (not number or number[1:].isdigit()) else file.stem].append(file)
    return masks
