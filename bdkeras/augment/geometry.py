"""Operations that move pixels. Images are int32, (N, S, S, 3), 0 to 255; parameters are float32, (N,)."""

from bdkeras.runtime import Tensor, ops

CUTOUT_COLOR = (125, 123, 114)


def per_image(values: Tensor, rank: int) -> Tensor:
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
    """Resample from the nearest pixel. What comes from outside is black, or else a reflection.

    `angle` is in radians, anticlockwise about the centre; `shift` is in pixels; pairs are (x, y).
    """
    size = images.shape[1]
    centres = ops.arange(size, dtype="float32") + 0.5
    x, y = centres[None, None, :], centres[None, :, None]
    if mirror is not None:
        x = ops.where(per_image(mirror, 3), size - x, x)
    if shear is not None:
        x, y = x + per_image(shear[0], 3) * y, y + per_image(shear[1], 3) * x
    cos, sin, middle = per_image(ops.cos(angle), 3), per_image(ops.sin(angle), 3), size / 2
    column = cos * (x - middle) - sin * (y - middle) + (middle + per_image(shift[0], 3))
    row = sin * (x - middle) + cos * (y - middle) + (middle + per_image(shift[1], 3))
    column, row = ops.cast(ops.floor(column), "int32"), ops.cast(ops.floor(row), "int32")
    if reflect:
        return _pixels_at(images, _reflected(row, size), _reflected(column, size))
    inside = (ops.minimum(row, column) >= 0) & (ops.maximum(row, column) < size)
    pixels = _pixels_at(images, ops.clip(row, 0, size - 1), ops.clip(column, 0, size - 1))
    return pixels * ops.cast(inside, "int32")[..., None]


def _reflected(index: Tensor, size: int) -> Tensor:
    last = size - 1
    return last - ops.abs(ops.mod(index, 2 * last) - last)


def _pixels_at(images: Tensor, row: Tensor, column: Tensor) -> Tensor:
    size = images.shape[1]
    first = per_image(ops.arange(images.shape[0], dtype="int32") * size * size, 3)
    return ops.take(ops.reshape(images, (-1, 3)), first + row * size + column, axis=0)


def cutout(images: Tensor, side: Tensor, centre: tuple[Tensor, Tensor]) -> Tensor:
    """Fill a square with grey. `side` and `centre` (x, y) are shares of the image's side."""
    size = images.shape[1]
    places = ((ops.arange(size, dtype="float32") + 0.5) / size)[None, :]
    columns, rows = (ops.abs(places - middle[:, None]) < side[:, None] / 2 for middle in centre)
    covered = rows[:, :, None, None] & columns[:, None, :, None]
    return ops.where(covered, ops.convert_to_tensor(CUTOUT_COLOR, "int32"), images)


def quarter_turns(images: Tensor) -> Tensor:
    """The batch unturned, then turned once, twice and three times."""
    turns = [images]
    for _ in range(3):
        turns.append(ops.flip(ops.transpose(turns[-1], (0, 2, 1, 3)), axis=1))
    return ops.concatenate(turns)


def crop(images: Tensor, size: int, extent: tuple[Tensor, Tensor], place: tuple[Tensor, Tensor]) -> Tensor:
    """Take a box of `extent` pixels to size × size. `place` is its share of the room left on each axis."""
    centres = ((ops.arange(size, dtype="float32") + 0.5) / size)[None, :]
    column, row = (
        ops.cast(ops.floor(share * (images.shape[1] - length + 1))[:, None] + centres * length[:, None], "int32")
        for length, share in zip(extent, place, strict=True)
    )
    return _pixels_at(images, row[:, :, None], column[:, None, :])
