"""Operations that move pixels.

Images are int32, (N, H, W, C), 0 to 255, with one channel or three. Parameters are float32, (N,), and pairs are (x, y).
"""

from bdkeras.runtime import Tensor, ops
from bdscreen.common.errors import UsageError

CUTOUT_COLOR = (125, 123, 114)
# The luminance of that colour.
CUTOUT_GREY = (123,)


def per_image(values: Tensor, rank: int) -> Tensor:
    """Reshape one value for each image, (N,), so that it broadcasts over a batch with `rank` axes."""
    return ops.reshape(values, (-1,) + (1,) * (rank - 1))


def warp(
    images: Tensor,
    *,
    angle: Tensor,
    shift: tuple[Tensor, Tensor],
    shear: tuple[Tensor, Tensor] | None = None,
    mirror: Tensor | None = None,
    reflect: bool = False,
) -> Tensor:
    """Mirror, shear, rotate and shift each image in one pass, sampling the nearest pixel.

    `angle` is in radians, anticlockwise about the centre, and `shift` is in pixels.
    What comes in from outside the image is black, or with `reflect` a reflection.
    """
    height, width = images.shape[1:3]
    x, y = _pixel_centres(width)[None, None, :], _pixel_centres(height)[None, :, None]
    if mirror is not None:
        x = ops.where(per_image(mirror, 3), width - x, x)
    if shear is not None:
        x, y = x + per_image(shear[0], 3) * y, y + per_image(shear[1], 3) * x
    cos, sin = per_image(ops.cos(angle), 3), per_image(ops.sin(angle), 3)
    middle_x, middle_y = width / 2, height / 2
    column = cos * (x - middle_x) - sin * (y - middle_y) + (middle_x + per_image(shift[0], 3))
    row = sin * (x - middle_x) + cos * (y - middle_y) + (middle_y + per_image(shift[1], 3))
    column, row = ops.cast(ops.floor(column), "int32"), ops.cast(ops.floor(row), "int32")
    if reflect:
        return _pixels_at(images, _reflected(row, height), _reflected(column, width))
    inside = (ops.minimum(row, column) >= 0) & (row < height) & (column < width)
    pixels = _pixels_at(images, ops.clip(row, 0, height - 1), ops.clip(column, 0, width - 1))
    return pixels * ops.cast(inside, "int32")[..., None]


def cutout(images: Tensor, side: Tensor, centre: tuple[Tensor, Tensor]) -> Tensor:
    """Fill a box in each image with grey. `side` and `centre` are shares of the image's width and height."""
    height, width, channels = images.shape[1:]

    def within_box(length: int, middle: Tensor) -> Tensor:
        places = (_pixel_centres(length) / length)[None, :]
        return ops.abs(places - middle[:, None]) < side[:, None] / 2

    columns, rows = within_box(width, centre[0]), within_box(height, centre[1])
    covered = rows[:, :, None, None] & columns[:, None, :, None]
    fill = CUTOUT_GREY if channels == 1 else CUTOUT_COLOR
    return ops.where(covered, ops.convert_to_tensor(fill, "int32"), images)


def quarter_turns(images: Tensor) -> Tensor:
    """Return a batch four times as long: the images as they are, then turned by 90°, 180° and 270°."""
    if len(images.shape) != 4 or images.shape[1] != images.shape[2]:
        raise UsageError(
            "The rotation task turns images by 90°, so it needs square ones, "
            f"and these have shape {tuple(images.shape[1:])}. Make them square, or set rotation_weight to 0."
        )
    turns = [images]
    for _ in range(3):
        turns.append(ops.flip(ops.transpose(turns[-1], (0, 2, 1, 3)), axis=1))
    return ops.concatenate(turns)


def crop(images: Tensor, size: int, extent: tuple[Tensor, Tensor], place: tuple[Tensor, Tensor]) -> Tensor:
    """Cut a box of `extent` pixels from each image, and resample it to size × size.

    `place` moves the box along each axis, from the first position (0) to the last (just under 1).
    """
    centres = (_pixel_centres(size) / size)[None, :]

    def source_indices(image_length: int, box_length: Tensor, share: Tensor) -> Tensor:
        start = ops.floor(share * (image_length - box_length + 1))
        return ops.cast(start[:, None] + centres * box_length[:, None], "int32")

    column = source_indices(images.shape[2], extent[0], place[0])
    row = source_indices(images.shape[1], extent[1], place[1])
    return _pixels_at(images, row[:, :, None], column[:, None, :])


def _pixel_centres(length: int) -> Tensor:
    return ops.arange(length, dtype="float32") + 0.5


def _reflected(index: Tensor, length: int) -> Tensor:
    last = length - 1
    return last - ops.abs(ops.mod(index, 2 * last) - last)


def _pixels_at(images: Tensor, row: Tensor, column: Tensor) -> Tensor:
    count, height, width, channels = ops.shape(images)
    first = per_image(ops.arange(count, dtype="int32") * height * width, 3)
    return ops.take(ops.reshape(images, (-1, channels)), first + row * width + column, axis=0)
