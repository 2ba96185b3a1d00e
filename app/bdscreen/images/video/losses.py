"""Noticing that a part of a video file is missing, where FFmpeg goes on or ends without an error."""

from typing import BinaryIO

import av
from av.container import InputContainer

MATROSKA = "matroska"
# Their headers state their length in seconds. For the others, FFmpeg estimates it from what is there.
STATE_THEIR_LENGTH = ("mov", MATROSKA, "avi")
# How far a whole file's packets may fall short of that, in seconds.
LENGTH_SLACK = 0.25
# Both of these lie between two packets of a Matroska file only if damage was passed over.
SKIPPED_BYTES, SKIPPED_SECONDS = 256, 0.5
SEGMENT_ID = b"\x18\x53\x80\x67"


def format_of(container: InputContainer) -> str:
    """Return the first of FFmpeg's names for a file's format, such as "mov" for MP4."""
    return container.format.name.partition(",")[0]


class Progress:
    """Follows the packets of all the streams, as the sound may last longer than the picture."""

    def __init__(self, container: InputContainer, stream: av.VideoStream) -> None:
        self._format = format_of(container)
        self.stated_seconds = (container.duration or 0) / av.time_base
        if self._format == "avi":  # FFmpeg shortens the duration of one that is cut off.
            self.stated_seconds = float(stream.frames * (stream.time_base or 0))
        self._seconds = self._longest_gap = 0.0
        self._position: int | None = None

    def skips_to(self, packet: av.Packet) -> bool:
        """Note the next packet, and tell whether damage was passed over on the way to it."""
        if (ticks := packet.dts if packet.pts is None else packet.pts) is None or packet.pos is None:
            return False
        gap = 0 if self._position is None else float(ticks * packet.time_base) - self._seconds
        skipped = 0 if self._position is None else packet.pos - self._position
        self._seconds = max(self._seconds, float((ticks + (packet.duration or 0)) * packet.time_base))
        self._longest_gap = max(self._longest_gap, gap)
        self._position = max(packet.pos, self._position or 0) + packet.size
        return self._format == MATROSKA and skipped > SKIPPED_BYTES and gap > SKIPPED_SECONDS

    def falls_short(self, file: BinaryIO) -> bool:
        """Tell, once all is read, whether the file is shorter than its header says."""
        if self._format == MATROSKA and _ends_within_its_segment(file):
            return True
        reached = self._seconds + self._longest_gap + LENGTH_SLACK
        return self._format in STATE_THEIR_LENGTH and reached < self.stated_seconds


def _ends_within_its_segment(file: BinaryIO) -> bool:
    """Tell whether a Matroska file has fewer bytes than it states, which shows even the loss of a single frame."""
    file.seek(0)
    before, found, rest = file.read(256).partition(SEGMENT_ID)
    if len(rest) < 8 or not rest[0]:
        return False
    width = 9 - rest[0].bit_length()  # A number's leading zeros give its width, and all ones stand for "unknown".
    unknown = 2 ** (7 * width) - 1
    size = int.from_bytes(rest[:width]) & unknown
    return size != unknown and file.seek(0, 2) < len(before + found) + width + size
