"""From a recipe and overrides to checked settings."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError

from bdkeras.backbones.pretrained import is_pretrained
from bdkeras.config import Settings, home_expanded
from bdkeras.methods import METHODS
from bdscreen.console import warn
from bdscreen.errors import UsageError, suggestion
from bdscreen.files import StrPath

Model = TypeVar("Model", bound=BaseModel)

DEFAULT_TIME_LIMIT = "10m"
SCHEDULE_KEYS = ("steps", "time_limit")
PATH_KEYS = ("labeled", "unlabeled", "val", "test")
# Heads on fixed features are a small, nearly convex problem, which suits other values than training from scratch.
PRETRAINED_DEFAULTS = {
    "train.labeled_batch": 32,
    "train.unlabeled_batch": 64,
    "train.learning_rate": 0.02,
    "train.weight_decay": None,
    "train.horizon_share": 0.15,
    "train.log_every": 10,
    "bdmatch.pool_seeding": True,
}


def shipped_recipes() -> dict[str, Path]:
    package = Path(__file__).parent
    # The wheel carries configs/ inside the package; a checkout has it alongside.
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def read_recipe(recipe: StrPath) -> dict[str, Any]:
    path, shipped = Path(recipe), shipped_recipes()
    if not path.is_file():
        if (name := str(recipe).removesuffix(".yaml")) not in shipped:
            raise UsageError(f"'{recipe}' is neither a file nor a shipped recipe; {suggestion(name, shipped)}")
        path = shipped[name]
    try:
        content = yaml.safe_load(path.read_bytes()) or {}
    except (yaml.YAMLError, ValueError) as error:
        raise UsageError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(content, dict):
        raise UsageError(f"{path} is not a recipe: it should hold `key: value` lines.")
    values = dict(flattened(content))
    for key in (f"data.{name}" for name in PATH_KEYS):
        if given := values.get(key):
            entries = given if isinstance(given, list) else [given]
            values[key] = [path.parent / home_expanded(Path(str(entry))) for entry in entries]
    if (store := values.get("data.tfds.data_dir")) and "://" not in str(store):
        values["data.tfds.data_dir"] = str(path.parent / home_expanded(Path(str(store))))
    if (path.parent / str(values.get("backbone")) / "config.json").is_file():
        values["backbone"] = str(path.parent / values["backbone"])
    return values


def flattened(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield (dotted key, value) for every leaf."""
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def resolve(recipe: StrPath | None, overrides: Mapping[str, Any]) -> Settings:
    """Lay `overrides`, which may be nested or dotted, over the recipe, and that over the defaults."""
    values = {} if recipe is None else read_recipe(recipe)
    overrides = dict(flattened(overrides))
    if any(key in overrides for key in SCHEDULE_KEYS):
        values = {key: value for key, value in values.items() if key not in SCHEDULE_KEYS}
    if "data.labeled" in overrides and values.get("data.tfds.name"):
        values = {key: value for key, value in values.items() if not key.startswith(("data.tfds", "train.test_every"))}
    values |= overrides
    pretrained = is_pretrained(str(values.get("backbone", Settings.model_fields["backbone"].default)))
    if pretrained:
        values = PRETRAINED_DEFAULTS | values
    frozen = pretrained and not values.get("finetune.enabled")
    if not frozen and all(values.get(key) is None for key in SCHEDULE_KEYS):
        values["time_limit"] = DEFAULT_TIME_LIMIT
    if frozen and any(key.startswith("augment.") for key in overrides):
        warn("augmentation has no effect on a frozen backbone. It applies with --finetune, or from scratch.")
    _reject_unknown_keys(values)

    tree = _nested(values)
    sections = {name: _checked(method.Settings, tree.pop(name, {}), f"{name}.") for name, method in METHODS.items()}
    settings = _checked(Settings, tree)
    if settings.method not in METHODS:
        raise UsageError(f"Unknown method '{settings.method}'; {suggestion(settings.method, METHODS)}")
    for key in overrides:
        if key.partition(".")[0] in METHODS.keys() - {settings.method}:
            warn(f"{key} has no effect, because the method is {settings.method}.")
    settings = settings.model_copy(update={"method_settings": sections[settings.method]})
    METHODS[settings.method].check(settings)
    return settings


def setting_names() -> list[str]:
    """Every dotted key, sections included."""
    names = [name for name in _names_in(Settings) if name != "method_settings"]
    for method_name, method in METHODS.items():
        names += [method_name, *_names_in(method.Settings, f"{method_name}.")]
    return names


def _names_in(model: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in model.model_fields.items():
        yield prefix + name
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                yield from _names_in(kind, f"{prefix}{name}.")


def _reject_unknown_keys(values: Mapping[str, Any]) -> None:
    names = setting_names()
    for key in values:
        if key not in names:
            same_ending = [name for name in names if name.endswith(f".{key.rpartition('.')[2]}")]
            fallback = f"did you mean '{same_ending[0]}'?" if same_ending else "docs/settings.md lists them all."
            hint = suggestion(key, same_ending or names, fallback)
            raise UsageError(f"Unknown setting '{key}'; {hint}")


def _nested(values: Mapping[str, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in values.items():
        *sections, name = key.split(".")
        node = tree
        for section in sections:
            if not isinstance(node.get(section), dict):
                node[section] = {}
            node = node[section]
        node[name] = value
    return tree


def _checked(model: type[Model], values: Any, prefix: str = "") -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        key = (prefix + ".".join(part for part in problem["loc"] if isinstance(part, str))).rstrip(".")
        if problem["type"] == "missing":
            raise UsageError(f"The setting '{key}' is missing.") from error
        reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        raise UsageError(f"The setting '{key}' cannot be {problem['input']!r}: {reason}.") from error
