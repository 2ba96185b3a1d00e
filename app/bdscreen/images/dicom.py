"""DICOM files, through the optional pydicom."""

import warnings
import zlib
from functools import partial
from typing import Any, BinaryIO

import numpy as np
import pydicom
from pydicom import filereader, pixels, uid
from pydicom.multival import MultiValue

from bdscreen.images.formats import NO_DICOM_EXTRA
from bdscreen.images.levels import Range
from bdscreen.images.limits import Refusal, check_size
from bdscreen.images.source import Channels, Raster, Source, shown

PIXEL_ELEMENTS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
# By whether the value representation is implicit, and whether the bytes are little-endian.
PLAIN_SYNTAXES: dict[Any, uid.UID] = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}
# Deflate can make a thousand times as much of this.
DEFLATED_PIECE = 2**12

# pydicom remarks on every value that strays from the standard.
warnings.filterwarnings("ignore", module=r"pydicom\.")


class Dicom(Source):
    """A DICOM file, shown as a viewer first shows it."""

    def __init__(self, file: BinaryIO) -> None:
        self._data = data = pydicom.dcmread(file, force=True)
        if not any(name in data for name in PIXEL_ELEMENTS):
            raise _without_pixels(data)
        if not data.file_meta.get("TransferSyntaxUID"):
            data.file_meta.TransferSyntaxUID = PLAIN_SYNTAXES[data.original_encoding]
        _check_decoder(data.file_meta.TransferSyntaxUID)
        self._bits = data.get("BitsStored") or data.BitsAllocated
        self._has_palette = data.PhotometricInterpretation == "PALETTE COLOR"
        self.pixels = data.Columns * data.Rows
        self.channels = 3 if self._has_palette else data.SamplesPerPixel
        self.deep = not self._has_palette and (self._bits > 8 or data.get("PixelRepresentation") == 1)
        self.decoded_bytes = self.pixels * self.channels * 8  # Rescaled values are float64.
        check_size(data.Columns, data.Rows, self.decoded_bytes)

    def decode(self, channels: Channels) -> Raster:
        data, wanted = self._data, shown(channels, self.channels)
        values = pixels.pixel_array(data, index=0)
        if self._has_palette:
            values = pixels.apply_color_lut(values, data)
            # Some palettes keep 8-bit colours in 16-bit entries.
            values = (values >> 8 if values.max() > 255 else values).astype(np.uint8)
        window = None if self.deep or self._has_palette else (0.0, 2.0**self._bits - 1)
        if self.channels > 1:
            return Raster(values[..., wanted], window=window, profile=data.get("ICCProfile"))
        return self._grey(values[..., None][..., wanted], window)

    def planes(self) -> int:
        return int(self._data.get("NumberOfFrames") or 1)

    def _grey(self, values: np.ndarray, window: Range | None) -> Raster:
        """Return grey values in the file's units, such as Hounsfield's, with its own way to view them if it has one."""
        rescaling, view = self._group("PixelValueTransformationSequence"), self._group("FrameVOILUTSequence")
        filler = padding if isinstance(padding := self._data.get("PixelPaddingValue"), int) else None
        stated, curve = _window(view), None
        if not stated and view.get("VOILUTSequence"):
            stated, curve = (0, 2 ** view.VOILUTSequence[0].LUTDescriptor[2] - 1), partial(self._looked_up, view)
        if (self.deep or stated) and _rescales(rescaling):
            values = pixels.apply_modality_lut(values, rescaling)
            filler = None if filler is None else pixels.apply_modality_lut(np.array([filler]), rescaling).item()
        inverted = self._data.PhotometricInterpretation == "MONOCHROME1"
        return Raster(values, white_is_zero=inverted, filler=filler, window=stated or window, curve=curve)

    @staticmethod
    def _looked_up(view: pydicom.Dataset, values: np.ndarray) -> np.ndarray:
        return pixels.apply_voi(values.astype(np.int32), view)

    def _group(self, name: str) -> pydicom.Dataset:
        """Return the part that holds some of the first frame's attributes. Enhanced files keep them in groups."""
        for groups in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
            if (items := self._data.get(groups)) and items[0].get(name):
                return items[0].get(name)[0]
        return self._data


def inflated_length(file: BinaryIO, enough: int) -> int:
    """Return the bytes that a deflated file grows to, counted up to `enough`, or 0 for any other file.

    Even its header is compressed, and pydicom inflates the whole file to read that.
    """
    filereader.read_preamble(file, force=True)
    meta = filereader.read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
    if meta.get("TransferSyntaxUID") != uid.DeflatedExplicitVRLittleEndian:
        return 0
    inflater, length = zlib.decompressobj(-zlib.MAX_WBITS), 0
    while length < enough and not inflater.eof and (piece := file.read(DEFLATED_PIECE)):
        length += len(inflater.decompress(piece))
    return length


def _without_pixels(data: pydicom.Dataset) -> Exception:
    kind = data.file_meta.get("MediaStorageSOPClassUID") or data.get("SOPClassUID")
    if kind == uid.MediaStorageDirectoryStorage:
        return Refusal("a DICOMDIR: an index of DICOM files, and no image itself")
    if not kind or not len(data) or "Rows" in data or "Image Storage" in kind.name:
        return ValueError("the DICOM file ends before its pixels do")
    return Refusal(f"a DICOM file with no pixels ({kind.name.removesuffix(' Storage')})")


def _check_decoder(syntax: uid.UID) -> None:
    try:
        is_installed = pixels.get_decoder(syntax).is_available
    except NotImplementedError:
        raise Refusal(f"a DICOM file with an unsupported compression ({syntax.name})") from None
    if not is_installed:
        raise Refusal(NO_DICOM_EXTRA)


def _rescales(data: pydicom.Dataset) -> bool:
    slope, intercept = data.get("RescaleSlope"), data.get("RescaleIntercept")
    return bool(data.get("ModalityLUTSequence") or (slope and intercept is not None and (slope, intercept) != (1, 0)))


def _window(data: pydicom.Dataset) -> Range | None:
    """Return the values that the file's first window makes black and white."""
    center, width = (
        value[0] if isinstance(value, MultiValue) else value
        for value in (data.get("WindowCenter"), data.get("WindowWidth"))
    )
    if center is None or not width or width < 0:
        return None
    if width > 1 and (data.get("VOILUTFunction") or "LINEAR") == "LINEAR":
        center, width = center - 0.5, width - 1
    return center - width / 2, center + width / 2
