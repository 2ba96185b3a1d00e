"""The text of a file that people edit: a recipe or a label table."""

import logging

# Given an empty file, it warns that it has replaced characters.
logging.getLogger("bs4.dammit").setLevel(logging.ERROR)


def decoded(content: bytes) -> tuple[str, str]:
    """Return the text and its encoding: that of a byte order mark, or else UTF-8, or else Windows-1252."""
    from bs4 import UnicodeDammit

    # Latin-1 takes the five bytes that Windows-1252 lacks, so no byte is ever replaced.
    result = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252", "latin-1"])
    return result.unicode_markup or "", result.original_encoding or "utf-8"
