"""Public test files with known readings. They are no part of the repository; see docs/developing/development.md."""

import csv

import numpy as np
import pytest
from PIL import Image

from bdscreen.images.formats import format_by_content
from bdscreen.images.reading import Unreadable, read_picture
from places import PUBLIC_FORMATS

FOLDER = PUBLIC_FORMATS
pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="needs the public format files")
TOLERANCES = {"exif": 4, "pngsuite": 1, "bmp": 0.5, "heic": 2, "tiff": 0.5}


def read(name):
    picture = read_picture(FOLDER / "images" / name, 10_000, Image.Image.copy)
    assert not isinstance(picture, Unreadable), (name, picture)
    return np.asarray(picture).astype(float)


def reference(name):
    file, _, stem = name.removesuffix("]").partition("[")
    if stem:
        rgba = np.load(FOLDER / file)[stem]
    elif (image := Image.open(FOLDER / file)).mode == "I;16":
        rgba = np.dstack([image] * 3 + [np.full(image.size[::-1], 65535, np.uint16)])
    else:
        rgba = np.asarray(image.convert("RGBA"))
    shares = rgba / np.iinfo(rgba.dtype).max
    return 255 * (shares[..., :3] * shares[..., 3:] + 1 - shares[..., 3:])


def test_every_file_has_its_size_and_matches_its_reference():
    rows, wrong = list(csv.DictReader((FOLDER / "expected.csv").read_text().splitlines())), {}
    assert len(rows) == sum(path.is_file() for path in (FOLDER / "images").rglob("*"))
    for row in rows:
        name = row["file"].removeprefix("images/")
        pixels = read(name)
        assert pixels.shape == (int(row["upright_height"]), int(row["upright_width"]), 3), name
        assert format_by_content(FOLDER / row["file"]), name
        if row["reference"]:
            difference = np.abs(pixels - reference(row["reference"])).mean()
            wrong |= {name: difference} if difference > TOLERANCES[name.split("/")[0]] else {}
    assert not wrong


def test_colors_and_frames():
    for name in ("jpeg/pil_sample_cmyk.jpg", "tiff/tiff_strip_cmyk_jpeg.tif"):
        np.testing.assert_allclose(read(name)[[0, -1], [0, -1]], [[255, 0, 0], [0, 0, 0]], atol=30)
    for name in ("jpeg/hopper_gray.jpg", "heic/zPug_3.heic"):
        assert not np.ptp(read(name), axis=2).any()
    assert (read("tiff/multipage.tiff") == (0, 128, 0)).all()
    for name in ("hopper.tif", "hopper_lzw.tif", "hopper_bigtiff.tif", "hopper.Lab.tif"):
        assert np.abs(read(f"tiff/{name}") - read("jpeg/hopper.jpg")).mean() < 8
    for name in ("rot1mir0.avif", "rot3mir1.avif"):
        assert np.abs(read(f"avif/{name}") - read("avif/rot0mir0.avif")).mean() < 15  # Mirrored, it is 39.


def test_deep_tiffs_use_the_whole_range():
    for name in ("16bit.MM.cropped.tif", "16bit.deflate.tif"):
        np.testing.assert_array_equal(read(f"tiff/{name}"), read("tiff/16bit.cropped.tif"))
    for name in ("16bit.cropped.tif", "12in16bit.tif", "10ct_32bit_128.tiff"):
        assert np.ptp(pixels := read(f"tiff/{name}")) == 255 and pixels.std() > 15
