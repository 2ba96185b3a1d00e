"""Telling videos from other files, and naming their frames."""

import os
import re
from importlib.util import find_spec

from bdscreen.common.errors import Error
from bdscreen.common.urls import is_url, on_disk, split_query
from bdscreen.images.formats import format_by_content, suffix_of

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".mpg", ".mpeg"}
    | {".ts", ".mts", ".m2ts"}
)
# TypeScript has these too.
SHARED_SUFFIXES = frozenset({".ts", ".mts"})
# MPEG's transport streams are packets of 188 bytes that start with G. A camcorder puts four more before each.
TRANSPORT_STREAM = re.compile(rb"(G.{187}){3}|(.{4}G.{187}){3}", re.DOTALL)
NEEDS_EVERY = "`predict --every SECONDS` screens its frames"
# How the reason starts for a video of which some frames were read. Reading it again would give no more.
PARTLY_READ = "a cut-off or damaged video"
# The W3C's media fragment.
_FRAME = re.compile(r"(.+)#t=(\d+\.\d+)", re.DOTALL)


def is_video(path: str) -> bool:
    """Tell whether a file is named as a video, and is no image in spite of that."""
    suffix = suffix_of(split_query(path)[0] if is_url(path) else path)
    if suffix not in VIDEO_SUFFIXES:
        return False
    if is_url(path := on_disk(path)):
        return suffix not in SHARED_SUFFIXES
    return _is_transport_stream(path) if suffix in SHARED_SUFFIXES else format_by_content(path) is None


def frame_name(video: str, seconds: float) -> str:
    """Return the name by which a frame is read again, such as clip.mp4#t=4.5. A decoder seeks by time."""
    whole, _, decimals = f"{seconds:.6f}".partition(".")
    return f"{video}#t={whole}.{decimals.rstrip('0') or '0'}"


def frame_in(name: object) -> tuple[str, float] | None:
    """Return the video and the seconds that a `frame_name` stands for, or None for any other name."""
    if not (isinstance(name, str) and "#t=" in name and (match := _FRAME.fullmatch(name))):
        return None
    is_a_frame = suffix_of(match[1]) in VIDEO_SUFFIXES and not is_url(on_disk(name)) and not os.path.lexists(name)
    return (match[1], float(match[2])) if is_a_frame else None


def require_decoder() -> None:
    """Raise an Error that says how to install the decoder, if it is missing."""
    if find_spec("av") is None:
        raise Error('Video needs an extra: pip install ".[video]", or "./app[video]" for bdscreen alone.')


def _is_transport_stream(path: str) -> bool:
    try:
        if not os.path.isfile(path):  # noqa: PTH113 (opening a named pipe would wait for ever)
            return False
        with open(path, "rb") as file:  # noqa: PTH123
            return TRANSPORT_STREAM.match(file.read(1024)) is not None
    except OSError:
        return False
