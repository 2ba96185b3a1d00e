"""What the Python functions take in their path arguments: paths, and for labels a pandas DataFrame too."""

import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from bdkeras.data.frames import TEMPORARY_PREFIX, write_frame
from bdkeras.data.labels import LabelOptions
from bdkeras.data.splits import Split
from bdkeras.data.tables.cells import DataFrame
from bdscreen.common.errors import UsageError
from bdscreen.common.files import StrPath
from bdscreen.inputs.handed import is_in_memory

# Class folders or a label table.
LabelSource = StrPath | DataFrame

A_TABLE = "the path of a folder or a label table, or a pandas DataFrame with a row for each image's path and label"


class LabelSources(ExitStack):
    """Gives a path for each label source. A DataFrame's is a CSV that lasts from `write` to the `with` block's end."""

    def __init__(self) -> None:
        super().__init__()
        self._frames: list[tuple[DataFrame, Path, str, Split]] = []

    def one(self, given: object, argument: str, purpose: Split) -> Path:
        """Return the path of a label source. `purpose` is as in `read_label_csv`."""
        if not isinstance(given, DataFrame):
            return one_path(given, argument, A_TABLE)
        file = self.temporary_table(argument.partition("[")[0])
        self._frames.append((given, file, argument, purpose))
        return file

    def temporary_table(self, name: str) -> Path:
        """Return the path for a label table that lasts until the `with` block's end. A run keeps a copy of it."""
        return Path(self.enter_context(TemporaryDirectory(prefix=TEMPORARY_PREFIX)), f"{name}.csv")

    def several(self, given: object, argument: str, purpose: Split) -> list[Path]:
        """Return the paths of any number of label sources."""
        return [self.one(each, name, purpose) for each, name in _members(given, argument)]

    def write(self, options: LabelOptions) -> None:
        """Check the DataFrames, and write their files."""
        for frame, file, argument, purpose in self._frames:
            write_frame(frame, file, argument, options, purpose, needs_labels=file.stem != "novel")


def one_path(given: object, argument: str, takes: str = "a path") -> Path:
    """Return an argument as a path, or raise a UsageError that says what it `takes` and where such a value goes."""
    if isinstance(given, str | os.PathLike):
        return Path(given)
    package = type(given).__module__.partition(".")[0]
    kind = f"{package}.{type(given).__name__}".removeprefix("builtins.")
    raise UsageError(f"`{argument}` should be {takes}, and is of type {kind}. {_advice(given)}".rstrip())


def image_paths(given: object, argument: str) -> list[Path]:
    """Return the paths of any number of folders and images."""
    return [one_path(each, name, "the path of a folder or an image") for each, name in _members(given, argument)]


def _members(given: object, argument: str) -> Iterable[tuple[object, str]]:
    """Return each member of a collection with its name, such as `labeled[1]`; or any other value as the only one."""
    is_one = isinstance(given, str | os.PathLike | Mapping | DataFrame) or is_in_memory(given) or _is_tf_data(given)
    if isinstance(given, Iterable) and not is_one:
        return ((each, f"{argument}[{index}]") for index, each in enumerate(given))
    return [] if given is None else [(given, argument)]


def _advice(given: object) -> str:
    if isinstance(given, list | tuple) and given:  # Such as (X, y).
        return _advice(given[0])
    if isinstance(given, DataFrame):
        return 'A table of labels goes in `labeled`. For its images alone, pass their column: frame["path"].'
    if isinstance(given, Mapping):
        return "Make a DataFrame of labels that are in a dict. A dict of settings goes in `settings`."
    if _is_tf_data(given):
        return "To train on a tf.data pipeline, use a Keras model from bdkeras.models."
    if hasattr(given, "__array__"):
        return "For embeddings, use bdkeras.OpenSetClassifier. For arrays of images, use bdkeras.models."
    return "Save the images as files, and give their paths." if is_in_memory(given) else ""


def _is_tf_data(given: object) -> bool:
    return hasattr(given, "element_spec")  # Asking TensorFlow would take seconds to load it.
