"""Recipes: YAML files of settings, read as dotted keys and laid over each other."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from bdkeras.backbones import name_from_folder
from bdkeras.settings.bounded_yaml import DEEPEST, MOST_BYTES
from bdkeras.settings.decoding import decoded
from bdkeras.settings.recipe_text import parsed_recipe
from bdkeras.settings.values import as_list, home_expanded
from bdscreen.common.console import warn_once
from bdscreen.common.errors import UsageError, suggestion
from bdscreen.common.files import StrPath

Model = TypeVar("Model", bound=BaseModel)

LONGEST_SHOWN = 200
WEIGHT_KEYS = ("backbone", "student.network")
SCHEDULE_KEYS = ("steps", "time_limit")
PATH_KEYS = ("labeled", "unlabeled", "novel", "val", "test", "other_test")
# `data.pool_keys` lists a part of the images that these name.
POOL_SOURCE_KEYS = ("data.unlabeled", "data.labeled", "data.folder")


def shipped_recipes() -> dict[str, Path]:
    """Return the files of the recipes that come with the package, by name."""
    package = Path(__file__).parents[1]
    # The wheel carries configs/ inside the package; a checkout has it alongside.
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def recipe_file(recipe: StrPath, folder: Path = Path()) -> Path:
    """Return the recipe's file: a path that starts from `folder`, or else a shipped recipe."""
    if (path := folder / recipe).is_file():
        return path
    name = str(recipe).removesuffix(".yaml")
    shipped = shipped_recipes()
    if name not in shipped:
        raise UsageError(f"'{recipe}' is neither a file nor a shipped recipe; {suggestion(name, shipped)}")
    return shipped[name]


@lru_cache(maxsize=16)  # A benchmark reads its recipe several times for each cell.
def _parsed(content: bytes, path: Path) -> Any:
    return parsed_recipe(decoded(content)[0], path)


def recipe_content(path: Path) -> dict[str, Any]:
    """Return what a recipe's file holds, as it is written."""
    with path.open("rb") as file:
        stored = file.read(MOST_BYTES + 1)
    if len(stored) > MOST_BYTES:
        raise UsageError(f"{path} is larger than the limit of {MOST_BYTES / 1e6:g} MB for a recipe.")
    content = deepcopy(_parsed(stored, path)) or {}
    if not isinstance(content, dict):
        raise UsageError(f"{path} is not a recipe: it should hold `key: value` lines.")
    return content


def read_recipe(recipe: StrPath, extending: tuple[Path, ...] = ()) -> dict[str, Any]:
    """Return a recipe's dotted settings, laid over those of the recipe that it `extends`.

    `extending` has the files that led to this one, so that a cycle is noticed.
    """
    path = recipe_file(recipe)
    if path.resolve() in extending:
        raise UsageError(f"{path} extends itself.")
    if len(extending) >= DEEPEST:
        raise UsageError(f"{extending[0]} passes the limit of {DEEPEST} recipes that extend each other.")
    if not path.stat().st_size:
        warn_once(f"{path} is empty, so the defaults apply.")
    content = recipe_content(path)
    content.pop("benchmark", None)
    inherited = {}
    if parent := content.pop("extends", None):
        inherited = read_recipe(recipe_file(str(parent), path.parent), (*extending, path.resolve()))
    return laid_over(inherited, anchored(content, path.parent))


def anchored(content: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Return the content as dotted settings whose relative paths start from `folder`."""
    values = dict(flattened(content))
    for key in (f"data.{name}" for name in PATH_KEYS):
        if given := values.get(key):
            entries = given if isinstance(given, list) else [given]
            values[key] = [folder / home_expanded(Path(str(entry))) for entry in entries]
    for key in ("data.folder", "data.image_folder", "data.pool_keys", "data.tfds.data_dir"):
        if (place := values.get(key)) and "://" not in str(place):
            values[key] = str(folder / home_expanded(Path(str(place))))
    for key in WEIGHT_KEYS:
        if values.get(key):
            values[key] = name_from_folder(str(values[key]), folder)
    return values


def laid_over(values: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values` with `overrides` on top, less the settings that those make obsolete.

    A new length replaces the old one whichever way each is given, and so does a new source of images.
    """
    replaced: tuple[str, ...] = SCHEDULE_KEYS if any(key in overrides for key in SCHEDULE_KEYS) else ()
    if overrides.get("data.labeled") and any(key.startswith("data.split.") for key in values):
        replaced += ("data.tfds", "data.folder", "data.split", "data.noise_test", "train.test_every")
    if overrides.get("data.folder"):
        replaced += ("data.tfds", "data.labeled")
    if any(_places(overrides[key]) != _places(values.get(key)) for key in POOL_SOURCE_KEYS if key in overrides):
        replaced += ("data.pool_keys",)
    # The overrides go last, as a later `data.tfds: null` undoes an earlier `data.tfds.name`.
    kept = {key: value for key, value in values.items() if not key.startswith(replaced) and key not in overrides}
    return kept | dict(overrides)


def _places(given: Any) -> set[Path]:
    """Return the files and folders that a setting names, however it spells them."""
    return {home_expanded(Path(str(entry))).resolve() for entry in as_list(given or [])}


def flattened(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield (dotted key, value) for every leaf."""
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def checked(model: type[Model], values: Any, prefix: str = "") -> Model:
    """Validate `values` as a `model`, or raise an error that names the first bad setting, with `prefix` before it."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        key = (prefix + ".".join(part for part in problem["loc"] if isinstance(part, str))).rstrip(".")
        if problem["type"] == "missing":
            raise UsageError(f"The setting '{key}' is missing.") from error
        reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        given = repr(problem["input"])
        shown = given if len(given) <= LONGEST_SHOWN else f"{given[:LONGEST_SHOWN]}..."
        raise UsageError(f"The setting '{key}' cannot be {shown}: {reason}.") from error
