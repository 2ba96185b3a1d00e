"""The command that screens the same images again at another threshold, for the gallery's slider."""

import os
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

from bdscreen.common.files import StrPath, portable
from bdscreen.common.printing import shell_line
from bdscreen.common.urls import public

# Not among them: what sets the threshold, and `resume`, as rows of another threshold cannot be resumed.
REPEATED = (
    *("out", "review", "report", "embeddings", "maps", "top", "fill"),
    *("refer", "scores", "sort_into", "copy", "shard", "every"),
)


def command_to_repeat(model: StrPath, sources: Sequence[str], options: Mapping[str, object]) -> str:
    """Return a `predict` command with the REPEATED ones of these options, quoted and with no URL's secret."""
    options = {name: options.get(name) for name in REPEATED}
    names = [os.fspath(model), *sources]
    words = ["bdkeras", "predict"] if find_spec("bdkeras") else ["bdscreen"]
    words += [os.path.join(os.curdir, name) if name.startswith("-") and name != "-" else name for name in names]  # noqa: PTH118
    # A folder that was sorted at another threshold is sorted again only on request.
    for name, value in {**options, "overwrite": bool(options.get("sort_into"))}.items():
        flag = f"--{name.replace('_', '-')}"
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, bool):
                words += [flag] * each
            elif isinstance(each, str | os.PathLike | int | float):  # Not None, nor an open stream.
                words += [flag, str(each)]
    return portable(f"{shell_line(['cd', str(Path.cwd())])}\n{shell_line([public(word) for word in words])}")
