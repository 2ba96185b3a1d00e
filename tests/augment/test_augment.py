import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageEnhance, ImageOps

from bdkeras.augment.geometry import CUTOUT_COLOR, CUTOUT_GREY, quarter_turns
from bdkeras.augment.views import ALL_OPERATIONS, PixelViews, apply_one_each
from bdkeras.settings.data import AugmentSettings
from bdscreen import UsageError

GENERATOR = np.random.default_rng(0)
IMAGE = GENERATOR.integers(30, 200, (32, 32, 3), dtype=np.uint8)


def affine(image, *coefficients):
    return image.transform(image.size, Image.Transform.AFFINE, coefficients)


PILLOW = {
    "identity": lambda image, m: image,
    "auto_contrast": lambda image, m: ImageOps.autocontrast(image),
    "equalize": lambda image, m: ImageOps.equalize(image),
    "brightness": lambda image, m: ImageEnhance.Brightness(image).enhance(0.05 + 0.9 * m),
    "color": lambda image, m: ImageEnhance.Color(image).enhance(0.05 + 0.9 * m),
    "contrast": lambda image, m: ImageEnhance.Contrast(image).enhance(0.05 + 0.9 * m),
    "sharpness": lambda image, m: ImageEnhance.Sharpness(image).enhance(0.05 + 0.9 * m),
    "posterize": lambda image, m: ImageOps.posterize(image, 4 + int(5 * m)),
    "solarize": lambda image, m: ImageOps.solarize(image, 256 * m),
    "rotate": lambda image, m: image.rotate(60 * m - 30),
    "shear_x": lambda image, m: affine(image, 1, 0.6 * m - 0.3, 0, 0, 1, 0),
    "shear_y": lambda image, m: affine(image, 1, 0, 0, 0.6 * m - 0.3, 1, 0),
    "translate_x": lambda image, m: affine(image, 1, 0, (0.6 * m - 0.3) * image.width, 0, 1, 0),
    "translate_y": lambda image, m: affine(image, 1, 0, 0, 0, 1, (0.6 * m - 0.3) * image.height),
}


def views(kind, count=64, image=IMAGE, crop_to=None, **settings):
    make = PixelViews(AugmentSettings(**settings), crop_to)
    draws = np.random.default_rng(1).random((count, make.draws_per_image), dtype=np.float32)
    return make(kind, tf.constant(np.repeat(image[None], count, 0)), tf.constant(draws)).numpy()


@pytest.mark.parametrize("shape", [(32, 32, 3), (32, 32, 1), (24, 44, 3), (44, 24, 1)], ids=str)
@pytest.mark.parametrize("magnitude", [0.07, 0.41, 0.93])
def test_one_batch_holds_all_fourteen_operations_as_pillow_does_them(magnitude, shape):
    assert set(ALL_OPERATIONS) == set(PILLOW)
    images = GENERATOR.integers(30, 200, (14, *shape), dtype=np.uint8)
    choice = tf.constant((np.arange(14) + 0.5) / 14, "float32")
    results = apply_one_each(tf.constant(images, "int32"), ALL_OPERATIONS, choice, tf.fill([14], magnitude)).numpy()
    for name, image, result in zip(ALL_OPERATIONS, images, results, strict=True):
        expected = np.asarray(PILLOW[name](Image.fromarray(image.squeeze()), magnitude), dtype=int).reshape(shape)
        assert np.mean(np.abs(result - expected) <= 1) > 0.99, name


@pytest.mark.parametrize(("presets", "flips"), [([], {False, True}), (["no-flip"], {False})])
def test_a_weak_view_is_a_reflected_crop(presets, flips):
    padded = np.pad(IMAGE, ((4, 4), (4, 4), (0, 0)), "reflect")
    crops = {
        np.float32(padded[y : y + 32, x : x + 32][:, :: -1 if flip else 1]).tobytes(): (y, x, flip)
        for y, x in np.ndindex(9, 9)
        for flip in (False, True)
    }
    rows, columns, flipped = zip(*(crops[view.tobytes()] for view in views("weak", 200, presets=presets)), strict=True)
    assert set(rows) == set(columns) == set(range(9))
    assert set(flipped) == flips


def test_any_rotation_turns_the_top_to_every_side():
    top_lit = np.zeros_like(IMAGE)
    top_lit[:8] = 255
    turned = views("weak", image=top_lit, presets="any-rotation", shift=0)
    assert {np.argmax([v[:4].sum(), v[-4:].sum(), v[:, :4].sum(), v[:, -4:].sum()]) for v in turned} == {0, 1, 2, 3}


def test_keep_color_changes_no_colour():
    flat = np.full_like(IMAGE, (200, 90, 30))
    kept = views("strong", image=flat, presets="keep-color", operations=1)
    assert set(map(tuple, kept.reshape(-1, 3))) == {(200, 90, 30), (0, 0, 0), CUTOUT_COLOR}
    assert len(set(map(tuple, views("strong", image=flat, operations=1).reshape(-1, 3)))) > 10


def test_cutout_covers_up_to_a_quarter():
    shares = (views("strong", 300, operations=0) == CUTOUT_COLOR).all(-1).mean((1, 2))
    assert shares.min() < 0.01 and 0.18 < shares.max() <= 0.25


def test_strong_views_differ_and_stay_in_range():
    strong = views("strong")
    assert len({view.tobytes() for view in strong}) == 64
    assert strong.min() >= 0 and strong.max() <= 255


def test_a_weak_view_of_a_wide_image_shifts_by_a_share_of_each_side():
    wide = IMAGE[:16, :, :1]
    padded = np.pad(wide, ((2, 2), (4, 4), (0, 0)), "reflect")
    crops = {
        np.float32(padded[y : y + 16, x : x + 32][:, ::step]).tobytes(): (y, x, step)
        for y, x in np.ndindex(5, 9)
        for step in (1, -1)
    }
    rows, columns, steps = zip(*(crops[view.tobytes()] for view in views("weak", 200, wide)), strict=True)
    assert (set(rows), set(columns), set(steps)) == (set(range(5)), set(range(9)), {1, -1})


@pytest.mark.parametrize("kind", ["plain", "flip", "weak", "strong"])
def test_a_grey_image_is_augmented_as_its_rgb_copy_is(kind):
    grey = IMAGE[:20, :, :1]
    # The green of Cutout's colour is also its luminance.
    np.testing.assert_array_equal(views(kind, image=grey), views(kind, image=grey.repeat(3, -1))[..., 1:2])


def test_cutout_covers_up_to_a_quarter_of_a_tall_grey_image():
    shares = (views("strong", 300, np.zeros((48, 16, 1), np.uint8), operations=0) == CUTOUT_GREY).mean((1, 2, 3))
    assert shares.min() < 0.01 and 0.18 < shares.max() <= 0.25


def test_crops_of_a_wide_image_reach_all_of_it():
    rows, columns = np.indices((12, 30))
    places = np.uint8(np.stack([rows, columns, rows * 0], -1))
    np.testing.assert_array_equal(views("plain", 1, places, crop_to=8)[0], places[2:10, 11:19])
    for kind in ("weak", "strong"):
        crops = views(kind, 200, places, crop_to=8, operations=0, cutout=0, presets="no-flip")
        assert crops.shape == (200, 8, 8, 3)
        assert crops.min((0, 1, 2)).tolist() == [0, 0, 0] and crops.max((0, 1, 2)).tolist() == [11, 29, 0]
        assert (np.diff(crops[..., 0], axis=1) >= 0).all() and (np.diff(crops[..., 1], axis=2) >= 0).all()


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_floats_are_taken_at_the_nearest_level(dtype):
    levels, floats = IMAGE.copy(), (IMAGE + GENERATOR.uniform(-0.3, 0.3, IMAGE.shape)).astype(dtype)
    levels[0], floats[0] = 255, 262.5
    levels[1], floats[1] = 0, -7.5
    np.testing.assert_array_equal(views("strong", image=floats), views("strong", image=levels))


def test_a_graph_may_leave_the_batch_size_open():
    make = PixelViews(AugmentSettings(operations=1))
    images = np.repeat(IMAGE[None, :20, :, :1], 16, 0)
    draws = GENERATOR.random((16, make.draws_per_image), dtype=np.float32)
    signature = [tf.TensorSpec((None, *array.shape[1:]), array.dtype) for array in (images, draws)]
    graph = tf.function(lambda *batch: make("strong", *batch), input_signature=signature, autograph=False)
    assert graph.get_concrete_function().output_shapes.as_list() == [None, 20, 32, 1]
    np.testing.assert_allclose(graph(images, draws), make("strong", tf.constant(images), tf.constant(draws)), atol=1)


@pytest.mark.parametrize(
    ("shape", "crop_to", "cause"),
    [
        ((32, 32, 4), None, r"1 channel \(grey\) or 3 \(RGB\).*have 4"),
        ((3, 32, 32), None, "on their last axis"),
        ((32, 32), None, "last axis of size 1"),
        ((1, 32, 3), None, "too small to augment"),
        ((12, 32, 3), 16, "too small to crop"),
    ],
)
def test_images_that_cannot_be_augmented_are_refused_with_the_cause(shape, crop_to, cause):
    with pytest.raises(UsageError, match=cause):
        views("weak", 2, np.zeros(shape, np.uint8), crop_to)


def test_images_of_unknown_size_are_refused():
    with pytest.raises(UsageError, match="fixed height"):
        PixelViews(AugmentSettings()).check_shape((8, None, None, 3))


def test_only_square_images_take_quarter_turns():
    assert quarter_turns(tf.zeros((2, 8, 8, 1))).shape == (8, 8, 8, 1)
    with pytest.raises(UsageError, match=r"square.*\(8, 12, 3\)"):
        quarter_turns(tf.zeros((2, 8, 12, 3)))
