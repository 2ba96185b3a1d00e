"""Which files a run reads, and their labels."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from bdkeras.data.label_csv import read_label_csv
from bdkeras.data.labels import NONE_OF_THESE, Label, Picked, with_corrections
from bdkeras.settings.data import DataSettings
from bdscreen.console import counted, warn
from bdscreen.errors import Error, UsageError
from bdscreen.files import portable
from bdscreen.images.formats import is_clutter, is_image_file
from bdscreen.inputs.scanning import find_images, require_existing

# The class number of an image that is of none of the known classes.
NOVEL_CLASS = -1

Labeled = list[tuple[Path, str]]


@dataclass(frozen=True)
class Listing:
    """The files of a run: labelled images with their class names, the unlabelled pool, and test images."""

    labeled: Labeled
    unlabeled: list[Path]
    test: Labeled
    # Images of other data sets, which are all novel.
    other_test: Labeled = field(default_factory=list)
    # Examples of "none of these".
    novel: list[Path] = field(default_factory=list)
    # Of the labelled images and those examples: how each was picked unless it was "given", and which were checked.
    picked: Mapping[Path, Picked] = field(default_factory=dict)
    checked: frozenset[Path] = frozenset()

    @property
    def answered(self) -> Labeled:
        """The labelled images, followed by the examples of "none of these"."""
        return self.labeled + [(path, NONE_OF_THESE) for path in self.novel]

    @property
    def class_names(self) -> list[str]:
        """The labelled images' classes, in the order of the model's scores."""
        return sorted({label for _, label in self.labeled}, key=natural_order)


def list_folders(data: DataSettings) -> Listing:
    """List the images that the settings name, and refuse an empty class, a single class or an empty pool folder."""
    if not data.labeled:
        raise UsageError("No labelled images were given: pass --labeled with class folders or a CSV file.")
    require_existing([*data.labeled, *data.novel, *data.unlabeled, *data.test])
    labels, empty_folders = read_labels(data.labeled, corrections=True)
    labeled = [(label.path, label.name) for label in labels if label.name != NONE_OF_THESE]
    classes = {label for _, label in labeled}
    for folder in empty_folders:
        if class_name(portable(folder.name)) not in classes:
            raise Error(f"The class '{folder.name}' is empty: {folder} holds no images.")
    if len(classes) < 2:
        found = f"the only one is '{labeled[0][1]}'" if labeled else "every image is marked as none of these"
        raise Error(f"At least two classes are needed, and {found}.")
    # --novel comes neither before --labeled nor after it, so only a second look can overrule it.
    checked = [label for label in labels if label.checked]
    labels = [label for label in labels if not label.checked]
    labels += with_corrections(novel_examples(data.novel, classes), checked, "--labeled")
    return Listing(
        labeled,
        list_pool(data.unlabeled, "--unlabeled"),
        fair_test_images(data.test),
        novel=[label.path for label in labels if label.name == NONE_OF_THESE],
        picked={label.path: label.picked for label in labels if label.picked != "given"},
        checked=frozenset(label.path for label in labels if label.checked),
    )


def list_pool(sources: list[Path], option: str) -> list[Path]:
    """Return the images in folders and image files, and refuse any that holds none. The error names `option`."""
    for path in sources:
        if path.is_file() and not is_image_file(path):
            raise UsageError(f"{option} takes folders or images, and {path} is neither.")
        if next(find_images([path]), None) is None:
            raise Error(f"Found no images in {path}.")
    return list(find_images(sources))


def list_labeled(sources: Iterable[Path]) -> tuple[Labeled, list[Path]]:
    """Read class folders and label CSVs. Return (path, label) pairs, and the class folders with no images."""
    labels, empty_folders = read_labels(sources)
    return [(label.path, label.name) for label in labels], empty_folders


def read_labels(sources: Iterable[Path], corrections: bool = False) -> tuple[list[Label], list[Path]]:
    """Read class folders and label CSVs. Return their labels, and the class folders with no images.

    With `corrections`, a CSV overrules the sources before it.
    """
    labels: list[Label] = []
    empty_folders: list[Path] = []
    for source in sources:
        if source.is_dir():
            folders = _class_folders(source)
            found = [Label(path, portable(folder.name)) for folder, paths in folders.items() for path in paths]
            empty_folders += [folder for folder, paths in folders.items() if not paths]
        else:
            found = read_label_csv(source)
        if not found:
            raise Error(f"Found no labelled images in {source}.")
        found = [label._replace(name=class_name(label.name)) for label in found]
        overrules = corrections and not source.is_dir()
        labels = with_corrections(labels, found, str(source)) if overrules else labels + found
    return labels, empty_folders


def fair_test_images(sources: Iterable[Path]) -> Labeled:
    """Return labelled test images, less those that were chosen for what they show, if there are any others."""
    labels, _ = read_labels(sources)
    fair = [label for label in labels if label.picked != "chosen"]
    if not fair and labels:
        warn("these test images were all chosen for what they show, so their figures do not hold for other images.")
    elif len(fair) < len(labels):
        warn(f"left out {counted(len(labels) - len(fair), 'test image')} that were chosen, and not drawn at random.")
    return [(label.path, label.name) for label in fair or labels]


def novel_examples(sources: Iterable[Path], classes: set[str]) -> list[Label]:
    """Return the examples of "none of these" in folders, image files and CSVs. `classes` are the known ones."""
    examples = []
    for source in sources:
        if source.is_dir() or is_image_file(source):
            found = [Label(path, NONE_OF_THESE) for path in find_images([source])]
        else:
            found = read_label_csv(source, needs_labels=False)
            if known := next((row for row in found if class_name(row.name) in classes), None):
                raise Error(f"--novel {source} lists {known.path} as '{known.name}', which is one of the classes.")
        if not found:
            raise Error(
                f"Found no examples of novel images in {source}. A CSV with none_of_these gives its marked rows."
            )
        examples += [row._replace(name=NONE_OF_THESE) for row in found]
    return examples


def _class_folders(root: Path) -> dict[Path, list[Path]]:
    entries = sorted(entry for entry in root.iterdir() if not is_clutter(entry.name))
    folders = {entry: list(find_images([entry])) for entry in entries if _is_class(entry, root)}
    if not folders:
        raise Error(f"{root} has no class folders: put each class's images in a folder named after it.")
    if loose := [entry for entry in entries if entry not in folders and is_image_file(entry)]:
        warn(f"left out {counted(len(loose), 'image')} in no class folder, such as {loose[0]}.")
    return folders


def _is_class(entry: Path, root: Path) -> bool:
    """Return whether an entry is a class folder. A link to the root or above would be a class of all the images."""
    return entry.is_dir() and not root.resolve().is_relative_to(entry.resolve())


def class_name(name: str) -> str:
    """Return a label in its standard spelling, so that names which look the same are the same class."""
    # macOS stores accents in folder names decomposed, and pasted text brings no-break spaces; both look the same.
    return unicodedata.normalize("NFC", name).replace("\N{NO-BREAK SPACE}", " ")


def natural_order(name: str) -> tuple[list[str | int], str]:
    """Return a sort key that compares the numbers within names by value, so that "2" comes before "10"."""
    parts = re.split(r"(\d+)", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def class_numbers(labels: list[str], class_names: list[str]) -> np.ndarray:
    """Return each label's index in `class_names`, or NOVEL_CLASS if it is not there."""
    number_of = {name: number for number, name in enumerate(class_names)}
    return np.array([number_of.get(label, NOVEL_CLASS) for label in labels], dtype=np.int32)
