"""FixMatch's weak and strong views. All randomness comes in as uniform draws, one row for each image."""

import math
from collections.abc import Sequence

from bdkeras.augment import color
from bdkeras.augment.from_keras_cv import keras_cv_policy
from bdkeras.augment.geometry import crop, cutout, per_image, warp
from bdkeras.runtime import Tensor, keras, ops
from bdkeras.settings.data import AugmentSettings
from bdscreen.common.errors import UsageError

COLOR_KEEPING = ("identity", "sharpness", "rotate", "shear_x", "shear_y", "translate_x", "translate_y")
ALL_OPERATIONS = (*COLOR_KEEPING, "color", *color.TABLES)
LARGEST_ANGLE = math.radians(30)
LARGEST_SHEAR = 0.3
LARGEST_TRANSLATION = 0.3
WEAK_DRAWS = 4
CUTOUT_DRAWS = 3
CROP_DRAWS = 2
SHORTEST_SIDE = 2


class PixelViews:
    """Augments batches of grey or RGB images, square or not, on the device.

    Args:
        settings: Which operations to use, and how strongly.
        crop_to: The side of a square to crop from each image, in place of the weak view's shift.
    """

    def __init__(self, settings: AugmentSettings, crop_to: int | None = None) -> None:
        self.settings = settings
        self.crop_to = crop_to
        self.operations = COLOR_KEEPING if "keep-color" in settings.presets else ALL_OPERATIONS
        crop_draws = CROP_DRAWS if crop_to else 0
        self.draws_per_image = crop_draws + WEAK_DRAWS + CUTOUT_DRAWS + 2 * settings.operations
        self._keras_cv = keras_cv_policy(settings) if settings.policy == "keras-cv" else None

    def __call__(self, kind: str, images: Tensor, draws: Tensor) -> Tensor:
        """Return one view of each image: float32, 0 to 255, in the images' shape unless they are cropped.

        Args:
            kind: "plain" (unchanged), "flip", "weak" (flip and shift) or "strong" (weak, RandAugment and Cutout).
            images: (N, H, W, 1) or (N, H, W, 3), 0 to 255. Floats are rounded and clipped to those 256 levels.
            draws: (N, draws_per_image), uniform in [0, 1).
        """
        self.check_shape(images.shape)
        images = _as_levels(images)
        columns = ops.unstack(draws, axis=1)
        if self.crop_to:
            area, aspect, *columns = columns
            images = _cropped(kind, images, self.crop_to, area, aspect, place=(columns[0], columns[1]))
        across, down, flip, turn = columns[:WEAK_DRAWS]
        if kind == "flip" and "no-flip" not in self.settings.presets:
            images = ops.where(per_image(flip < 0.5, 4), ops.flip(images, axis=2), images)
        if kind not in ("plain", "flip"):
            images = self._weak(images, across, down, flip, turn)
        if kind == "strong":
            images = self._strong(images, columns[WEAK_DRAWS:])
        return ops.cast(images, "float32")

    def check_shape(self, shape: Sequence[int | None]) -> None:
        """Raise a UsageError unless a batch of this shape can be augmented. Its length may be unknown."""
        shape = tuple(shape)
        if len(shape) != 4:
            raise UsageError(
                f"Images must come in batches of shape (N, height, width, channels), not {shape}. "
                "Grey images need a last axis of size 1."
            )
        _, height, width, channels = shape
        if height is None or width is None or channels is None:
            raise UsageError(f"Images must have a fixed height, width and number of channels, not the shape {shape}.")
        if channels not in (1, 3):
            raise UsageError(
                f"Images must have 1 channel (grey) or 3 (RGB) on their last axis, and those of shape {shape} "
                f"have {channels}."
            )
        if min(height, width) < (shortest := self.crop_to or SHORTEST_SIDE):
            purpose = "crop" if self.crop_to else "augment"
            raise UsageError(
                f"Images of {height} × {width} pixels are too small to {purpose}: each side needs at least {shortest}."
            )

    def _weak(self, images: Tensor, across: Tensor, down: Tensor, flip: Tensor, turn: Tensor) -> Tensor:
        def shift(draw: Tensor, length: int) -> Tensor:
            reach = 0 if self.crop_to else round(self.settings.shift * length)
            return ops.floor(draw * (2 * reach + 1)) - reach

        height, width = images.shape[1:3]
        return warp(
            images,
            angle=turn * (2 * math.pi if "any-rotation" in self.settings.presets else 0.0),
            shift=(shift(across, width), shift(down, height)),
            mirror=None if "no-flip" in self.settings.presets else flip < 0.5,
            reflect=self.settings.padding == "reflect",
        )

    def _strong(self, images: Tensor, columns: Sequence[Tensor]) -> Tensor:
        if self._keras_cv:
            return self._keras_cv(ops.cast(images, "float32"))
        side, centre_x, centre_y, *rest = columns
        for choice, magnitude in zip(rest[::2], rest[1::2], strict=True):
            images = apply_one_each(images, self.operations, choice, magnitude)
        return cutout(images, side * self.settings.cutout, (centre_x, centre_y))


def _as_levels(images: Tensor) -> Tensor:
    """Return the images as int32. A value outside 0 to 255 would index another channel's look-up table."""
    if keras.backend.standardize_dtype(images.dtype) != "uint8":
        images = ops.clip(ops.round(ops.cast(images, "float32")), 0, 255)
    return ops.cast(images, "int32")


def _cropped(
    kind: str, images: Tensor, size: int, area: Tensor, aspect: Tensor, place: tuple[Tensor, Tensor]
) -> Tensor:
    """Return size × size crops: a random resized crop for the strong view, a random one for the weak, else the centre.

    A resized crop covers 8% to all of the area, with an aspect ratio between 3:4 and 4:3.
    """
    if kind == "strong":
        height, width = images.shape[1:3]
        side = math.sqrt(height * width) * ops.sqrt(0.08 + 0.92 * area)
        stretch = ops.power(4 / 3, aspect - 0.5)
        box_width = ops.floor(ops.minimum(side * stretch, width))
        box_height = ops.floor(ops.minimum(side / stretch, height))
        return crop(images, size, (box_width, box_height), place)
    if kind != "weak":
        middle = ops.full_like(area, 0.5)
        place = (middle, middle)
    side = ops.full_like(area, size)
    return crop(images, size, (side, side), place)


def apply_one_each(images: Tensor, operations: Sequence[str], choice: Tensor, magnitude: Tensor) -> Tensor:
    """Apply one RandAugment operation to each image: the one that its `choice`, in [0, 1), picks.

    Every operation runs on the whole batch, with neutral parameters for the images that did not pick it.
    """
    index = ops.cast(choice * len(operations), "int32")

    def only_for(name: str, amount: Tensor) -> Tensor:
        return ops.where(ops.equal(index, operations.index(name) if name in operations else -1), amount, 0.0)

    if tables := [name for name in operations if name in color.TABLES]:
        positions = color.table_positions(images)
        histogram = color.histograms(positions)
        table = ops.broadcast_to(color.LEVELS, ops.shape(histogram))
        for name in tables:
            chosen = per_image(ops.equal(index, operations.index(name)), 3)
            table = ops.where(chosen, color.TABLES[name](histogram, per_image(magnitude, 3)), table)
        images = ops.take(ops.reshape(ops.floor(ops.clip(table, 0, 255)), (-1,)), positions, axis=0)

    values = ops.cast(images, "float32")
    fade = 1 - color.enhancement_factor(magnitude)
    values = (
        values
        + per_image(only_for("color", fade), 4) * (color.greyed(values) - values)
        + per_image(only_for("sharpness", fade), 4) * (color.smoothed(values) - values)
    )

    signed = 2 * magnitude - 1
    shear = signed * LARGEST_SHEAR
    shift = signed * LARGEST_TRANSLATION
    height, width = images.shape[1:3]
    return warp(
        ops.cast(values, "int32"),
        angle=only_for("rotate", signed * LARGEST_ANGLE),
        shift=(only_for("translate_x", shift * width), only_for("translate_y", shift * height)),
        shear=(only_for("shear_x", shear), only_for("shear_y", shear)),
    )
