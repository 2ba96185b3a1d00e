"""The layout of inspection sets such as MVTec AD: CATEGORY/train/good, CATEGORY/test/good and CATEGORY/test/DEFECT.

A category is one kind of product. Its folder may be given by itself, or in a folder of several.
"""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from bdkeras.data.class_names import class_name
from bdkeras.data.layouts import subfolders
from bdkeras.data.one_class import folder_name
from bdkeras.data.splits import IN_WORDS, SERVING, NoSuchSplitError, Split, split_named
from bdscreen.common.console import counted, say, some_of
from bdscreen.common.errors import Error
from bdscreen.inputs.scanning import find_images

GOOD = ("good", "ok", "normal")
DEEPEST_WRAPPING = 2


class Category(NamedTuple):
    """A category's folder, its name, and the name of its folders of good parts."""

    folder: Path
    name: str
    good: str


def categories_in(source: Path) -> list[Category]:
    """Return the category that a folder is or the categories that it holds, perhaps wrapped; or none."""
    if not source.is_dir():
        return []
    folders = [source]
    for _ in range(1 + DEEPEST_WRAPPING):
        if found := list(filter(None, map(category_at, folders))):
            taken = [category.folder for category in found]
            others = [folder for folder in folders if folder not in taken and any(find_images([folder]))]
            if others:
                raise Error(
                    f"{source} has categories such as {taken[0]}, but {others[0]} has no train/{found[0].good}/ as its "
                    "only training class. Move it away, or give the folders one by one."
                )
            return found
        if len(folders) != 1:
            break
        folders = subfolders(folders[0])
        if any(folder.name == "train" for folder in folders):
            break
    return []


def category_above(source: Path) -> Category | None:
    """Return the category whose test or validation folder this is, or a class folder within that."""
    if not source.is_dir():
        return None
    splits = (folder for folder in (source.resolve(), source.resolve().parent) if split_named(folder.name))
    return next(filter(None, (category_at(folder.parent) for folder in splits)), None)


def class_of_good(categories: Sequence[Category], classes: Collection[str] = ()) -> dict[Category, str]:
    """Return the class of each category's good parts, and say so. `classes` are the model's, if there is one.

    That is the category's name if there are several, or if the model knows it so.
    """
    names = sorted({category.name for category in categories})
    if len(names) > 1:
        if len(classes) == 1 and set(classes).isdisjoint(names):
            raise Error(
                f"These are {len(names)} categories, {some_of(names)}, and the model has only the class "
                f"{some_of(classes)}. Give the folder of its own category."
            )
        say(f"Taking the good parts of {counted(len(names), 'category folder')} for the classes {some_of(names)}.")
        return {category: category.name for category in categories}
    return {category: _class_of_lone(category, classes) for category in categories}


def label_of(folder: str, category: Category, good_class: str) -> str:
    """Return the label of the images in one of a category's class folders. Defects follow the good parts' name."""
    if folder == category.good:
        return good_class
    return f"{category.name}/{folder}" if good_class == category.name else folder


def split_of_category(category: Category, purpose: Split) -> Path:
    """Return the folder of a category's best split for a purpose."""
    folders = {split_named(folder.name): folder for folder in reversed(subfolders(category.folder))}
    folders["train"] = category.folder / "train"
    if found := next((folders[split] for split in SERVING[purpose] if split in folders), None):
        return found
    raise NoSuchSplitError(f"{category.folder} has no folder of {IN_WORDS[purpose]} images. Give the folder to use.")


def category_at(folder: Path) -> Category | None:
    """Return the category that a folder is, if its only training class is that of good parts."""
    inner = subfolders(folder / "train") if (folder / "train").is_dir() else []
    if len(inner) == 1 and inner[0].name.lower() in GOOD:
        return Category(folder, folder_name(folder), class_name(inner[0].name))
    return None


def _class_of_lone(category: Category, classes: Collection[str]) -> str:
    if not classes or category.good.casefold() in map(str.casefold, classes):
        return category.good
    name = next(iter(classes)) if len(classes) == 1 else category.name
    say(f"Taking the good parts of {category.folder} for '{name}'.")
    return name
