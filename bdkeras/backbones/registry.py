"""The families of pretrained backbones: those in the folder `families`, and those that a user adds."""

import pkgutil
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from bdkeras.backbones import families
from bdkeras.backbones.family import Family
from bdscreen.common.errors import UsageError

ADDED: dict[str, Family] = {}


@cache
def shipped_families() -> dict[str, Family]:
    """Return the `FAMILY` of each file in `families`, by the file's name."""
    names = [module.name for module in pkgutil.iter_modules(families.__path__)]
    return {name: import_module(f"{families.__name__}.{name}").FAMILY for name in names}


def all_families() -> dict[str, Family]:
    """Return every family by its name. A user's come first, so they can claim weights that a shipped one would."""
    return ADDED | shipped_families()


def add_family(name: str, family: Family) -> None:
    """Add a user's family, or replace the one that they added under this name."""
    if name in shipped_families():
        raise UsageError(f"The family '{name}' is built in. Register yours under another name.")
    if missing := [attribute for attribute in ("title", "keras_class") if not hasattr(family, attribute)]:
        raise UsageError(f"The family '{name}' must set `{missing[0]}`.")
    for other_name, other in all_families().items():
        if other_name != name and other.keras_class == family.keras_class:
            raise UsageError(
                f"The families '{name}' and '{other_name}' both have the Keras class {family.keras_class}, so their "
                "saved encoders could not be told apart."
            )
    ADDED[name] = family


def aliases() -> dict[str, str]:
    """Return the short names of all families, and the `hf://` names that they stand for."""
    return {alias: source for family in all_families().values() for alias, source in family.aliases.items()}


def family_of_file(path: Path) -> Family | None:
    """Return the family whose weights are single files with this path's suffix, if there is one. It reads nothing."""
    if path.is_dir():
        return None
    return next((family for family in all_families().values() if family.suffix == path.suffix.lower()), None)


def family_of_weights(path: Path) -> Family | None:
    """Return the family that recognises this folder or file, if any does."""
    return next((family for family in all_families().values() if family.recognizes(path)), None)


def family_of_network(network: Any) -> Family | None:
    """Return the family of a loaded network. That of a user's is unknown until their file has been imported."""
    return next((family for family in all_families().values() if family.keras_class == type(network).__name__), None)
