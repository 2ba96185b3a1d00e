"""The images in folders, with an account of every other file there."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from bdkeras.data.mask_folders import in_mask_folders
from bdscreen.common.console import counted, say, warn
from bdscreen.inputs.left_out import LeftOut, OtherFiles
from bdscreen.inputs.masks import masks_among
from bdscreen.inputs.scanning import Scanner

# The reason for each file that is not used.
PassedOver = dict[Path, str]


def images_under(
    places: Sequence[Path], passed_over: PassedOver, keep_masks: bool = False, beside: Iterable[Path] = ()
) -> list[list[Path]]:
    """Return the images of each folder or file, less masks. Say what was passed over, and add that to `passed_over`.

    `beside` are further files that are no images, to be counted with the rest.
    """
    others = OtherFiles(named_at_most=None)
    for path in beside:
        others.add(str(path))
    found = [list(map(Path, Scanner(LeftOut(others)).at(str(place)))) for place in places]
    if others:
        say(others.sentence())
        passed_over |= dict.fromkeys(map(Path, others.paths), "not in a supported image format")
    # A file that was named by itself is wanted.
    in_folders = [path for place, paths in zip(places, found, strict=True) if place.is_dir() for path in paths]
    by_place = dict.fromkeys([] if keep_masks else in_mask_folders(in_folders), "a mask of a test image")
    if by_place:
        say(f"Left out {counted(len(by_place), 'mask')} of test images, such as {next(iter(by_place))}.")
        passed_over |= by_place
    masks = {} if keep_masks else masks_among([path for path in in_folders if path not in by_place])
    if masks:
        mask, photo = next(iter(masks.items()))
        warn(f"left out {counted(len(masks), 'mask')}, such as {mask}, which goes with {photo}.")
        passed_over |= {mask: f"a mask of {photo.name}" for mask, photo in masks.items()}
    return [[path for path in paths if path not in masks and path not in by_place] for paths in found]
