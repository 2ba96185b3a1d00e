"""samples.npy: a few images on which every export is compared with the Keras model."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np

from bdkeras.runs.folder import RunFolder
from bdkeras.runs.labels_used import labeled_files
from bdscreen.common.console import warn
from bdscreen.common.files import replacing
from bdscreen.images.reading import Pixels, read_image
from bdscreen.model.metadata import Metadata

VERIFICATION_IMAGES = 7


def write_samples(run: RunFolder, paths: Iterable[Path], metadata: Metadata) -> None:
    """Keep the first of these files that can still be read."""
    _save(run, _first_readable(paths, metadata))


def read_samples(run: RunFolder, metadata: Metadata) -> Pixels:
    """Return the run's samples. If their file is lost or damaged, it is made again from the labelled images."""
    with suppress(FileNotFoundError, ValueError, EOFError), run.samples.open("rb") as file:
        samples = np.lib.format.read_array(file)
        if samples.dtype == np.uint8 and samples.shape[1:] == (metadata.image_size, metadata.image_size, 3):
            return samples
    warn(f"{run.samples} is missing or damaged, so it is made again.")
    samples = _first_readable(labeled_files(run), metadata)
    with suppress(OSError):  # An export to another place needs no writable run.
        _save(run, samples)
    return samples


def _first_readable(paths: Iterable[Path], metadata: Metadata) -> Pixels:
    size = metadata.image_size
    shape = (VERIFICATION_IMAGES, size, size, 3)
    results = (read_image(path, size, metadata.resize, rendering=metadata.rendering) for path in paths)
    if images := list(islice((image for image in results if isinstance(image, np.ndarray)), VERIFICATION_IMAGES)):
        return np.resize(np.stack(images), shape)
    warn("the training images can no longer be read, so exports are verified on random pixels.")
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


def _save(run: RunFolder, samples: Pixels) -> None:
    with replacing(run.samples) as temporary:
        np.save(temporary, samples)
