"""Choosing the known images that may set a threshold."""

from pathlib import Path

from bdkeras.data.label_csv import read_label_csv
from bdkeras.data.listing import class_name
from bdkeras.data.store import content_key
from bdscreen import console
from bdscreen.errors import Error
from bdscreen.files import portable
from bdscreen.images.formats import is_clutter, is_image_file
from bdscreen.inputs.scanning import find_images, require_existing


def known_images(source: Path, class_names: list[str]) -> list[Path]:
    """Return the images in a folder or a label CSV that are of known classes.

    If no name in a folder is that of a class, all its images are taken as known.
    """
    require_existing([source])
    if source.is_dir():
        entries = sorted(entry for entry in source.iterdir() if not is_clutter(entry.name))
        named = [(entry, portable(entry.name)) for entry in entries if entry.is_dir() or is_image_file(entry)]
    else:
        labels = read_label_csv(source)
        named = [(label.path, label.name) for label in labels if label.picked != "chosen"]
        if chosen := len(labels) - len(named):
            console.warn(f"left out of the calibration {console.counted(chosen, 'image')}: chosen, so no fair sample.")
    known = [path for path, name in named if class_name(name) in class_names]
    if not known and source.is_dir():
        known = [source]
    elif others := sorted({name for _, name in named if class_name(name) not in class_names}):
        console.warn(f"left out of the calibration, as not among the classes: {', '.join(others[:10])}.")
    if not (images := list(find_images(known))):
        raise Error(f"Found no images of known classes in {source}.")
    return images


def unseen(images: list[Path], trained_on: set[bytes]) -> list[Path]:
    """Return the images whose content keys are not in `trained_on`, with copies counted once.

    Training images would score too well and set the threshold too low, and copies would feign certainty.
    """
    by_content = {content_key(path): path for path in images}
    fresh = [path for key, path in by_content.items() if key not in trained_on]
    if images and not fresh:
        raise Error("Every calibration image is also a labelled or unlabelled one. Calibration needs other images.")
    if left_out := len(images) - len(fresh):
        console.warn(f"left out of the calibration {console.counted(left_out, 'image')}: copies, or used in training.")
    return fresh
