"""Making text safe to print: a file's name must not steer the terminal, nor a URL give its secret away."""

import os
import re
import shlex
import subprocess

from bdscreen.common.urls import without_secrets

# Control codes, the same as raw bytes of a name that is not UTF-8, and marks that reverse the text's direction.
_STEERING = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\udc80-\udc9f\u202a-\u202e\u2066-\u2069]")


def printable(text: object) -> str:
    """Return text with control codes spelled out, as in `\\x1b`, and URLs without secrets. Lines and tabs stay."""
    return _STEERING.sub(lambda match: ascii(match[0])[1:-1], without_secrets(str(text)))


def on_one_line(name: str) -> str:
    """Return a file's name with its line breaks spelled out, so that it cannot pass for a line of a message."""
    return name.replace("\n", "\\n")


def shell_line(words: list[str]) -> str:
    """Return a command's words as one line, quoted for this system's shell."""
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
