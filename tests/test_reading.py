import numpy as np
import pytest
from PIL import Image

from bdscreen.reading import Unreadable, read_image

PIXELS = np.random.default_rng(0).integers(0, 256, (8, 8, 3), dtype=np.uint8)


def read_back(image, tmp_path, resize="stretch", **options):
    image.save(tmp_path / "image.jpg", **{"format": "PNG"} | options)
    return read_image(tmp_path / "image.jpg", 8, resize)


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_orientation_is_applied_once_and_content_decides_the_format(format, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    result = read_back(Image.fromarray(PIXELS), tmp_path, format=format, exif=exif)
    np.testing.assert_array_equal(result, np.rot90(PIXELS, -1))


def test_transparent_pixels_are_white(tmp_path):
    assert (read_back(Image.new("RGBA", (5, 9), (255, 0, 0, 0)), tmp_path) == 255).all()


def test_16_bit_grey_is_stretched_over_its_range(tmp_path):
    result = read_back(Image.fromarray(np.arange(300, 364, dtype=np.uint16).reshape(8, 8)), tmp_path)
    np.testing.assert_array_equal(result[..., 1].ravel(), np.rint(np.linspace(0, 255, 64)))


def test_center_crop_drops_the_sides(tmp_path):
    wide = Image.fromarray(np.pad(PIXELS, ((0, 0), (4, 4), (0, 0))))
    np.testing.assert_array_equal(read_back(wide, tmp_path, "center_crop"), PIXELS)


def test_half_a_picture_is_unreadable(tmp_path):
    Image.fromarray(np.tile(PIXELS, (20, 20, 1))).save(tmp_path / "a.jpg")
    (tmp_path / "a.jpg").write_bytes((tmp_path / "a.jpg").read_bytes()[:3000])
    assert isinstance(read_image(tmp_path / "a.jpg", 8, "stretch"), Unreadable)
