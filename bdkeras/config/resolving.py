"""From a recipe and overrides to checked settings, with the chosen method's own defaults and checks."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bdkeras.backbones import is_pretrained
from bdkeras.config.migrations import reject_removed, without_removed
from bdkeras.data.moves import moves_of
from bdkeras.methods import METHODS, bases_of, method_overrides, require_can_wrap, under_own_name
from bdkeras.settings.kinds import kinds_by_key
from bdkeras.settings.profiles import with_profile_spelled_out
from bdkeras.settings.recipes import (
    PATH_KEYS,
    SCHEDULE_KEYS,
    WEIGHT_KEYS,
    checked,
    flattened,
    laid_over,
    read_recipe,
    recipe_file,
)
from bdkeras.settings.schema import Settings
from bdkeras.settings.training import FinetuneSettings, TrainSettings
from bdscreen.common.console import warn
from bdscreen.common.errors import UsageError, suggestion
from bdscreen.common.files import StrPath

DEFAULT_TIME_LIMIT = "10m"
# The papers' shortest schedule is about this long. A run with only a time limit counts as short.
LONG_RUN_STEPS = 100_000
# Heads on fixed features are a small, nearly convex problem, which suits other values than training from scratch.
PRETRAINED_DEFAULTS = {
    "train.labeled_batch": 32,
    "train.unlabeled_batch": 64,
    "train.learning_rate": 0.02,
    "train.weight_decay": None,
    "train.horizon_share": 0.15,
    "train.log_every": 10,
}
REPLACED_IN_FINETUNING = [name for name in FinetuneSettings.model_fields if name in TrainSettings.model_fields]


def resolve(
    recipe: StrPath | None, overrides: Mapping[str, Any], warn_of_unused: bool = True, suit_short_runs: bool = True
) -> Settings:
    """Return the checked settings of a run: the overrides, over the recipe, over the defaults.

    Args:
        recipe: A YAML file of settings, the name of a shipped one, or None.
        overrides: Settings with nested or dotted keys.
        warn_of_unused: Warn of given settings that the method or the fine-tuning stage does not read.
        suit_short_runs: Let a short run from scratch have the methods' defaults for that.
    """
    overrides = with_profile_spelled_out(dict(flattened(overrides)))
    reject_removed(overrides)
    from_recipe = {} if recipe is None else without_removed(_without_empty_sections(_moved_along(recipe)))
    if overrides.get("backbone"):
        from_recipe.pop("profile", None)
    from_recipe = with_profile_spelled_out(from_recipe)
    values = laid_over(from_recipe, overrides)
    values |= method_overrides(str(values.get("method", Settings.model_fields["method"].default)))
    # A setting that is given outright wins over the one that a variant stands for.
    values |= {key: value for key, value in overrides.items() if key != "method"}
    names = _with_bases(values["method"], values)
    pretrained = is_pretrained(str(values.get("backbone", Settings.model_fields["backbone"].default)))
    values = _defaults(names, pretrained) | values
    if suit_short_runs and not pretrained:
        values = _short_run_defaults(names, values) | values
    if values.get("student.enabled") is True and values.get("finetune.enabled") is True:
        warn("--finetune is passed over, as the light profile tunes its student. student.steps says for how long.")
        values["finetune.enabled"] = False
    frozen = pretrained and not values.get("finetune.enabled")
    if not frozen and all(values.get(key) is None for key in SCHEDULE_KEYS):
        values["time_limit"] = DEFAULT_TIME_LIMIT
        if pretrained:
            # The pool adds far more than a few minutes of tuning do, so only a limit that was asked for may cut it.
            values.setdefault("finetune.whole_pool", True)
    if frozen and not values.get("student.enabled"):
        _warn_of_augmentation(overrides)
    if values.get("augment.policy") == "keras-cv" and values.get("train.xla") is None:
        values["train.xla"] = False

    settings = _validated(values, names)
    if warn_of_unused:
        _warn_of_other_methods(overrides, names)
        if settings.finetune.enabled:
            _warn_of_frozen_stage_keys(from_recipe, overrides)
    for name in names:
        if METHODS[name].needs_pixels and settings.pretrained:
            raise UsageError(
                f"{name} changes pixels in its own way, so it cannot train on a pretrained backbone's features. "
                "Train from scratch, with --backbone wrn-28-2 or the `cpu` recipe."
            )
        METHODS[name].check(settings)
    return settings


def _moved_along(recipe: StrPath) -> dict[str, Any]:
    """Return a recipe's settings. The paths in a run's config.yaml follow its project, if that has been moved."""
    values, followed = read_recipe(recipe), moves_of(recipe_file(recipe).parent).followed
    for key in (f"data.{name}" for name in PATH_KEYS):
        if values.get(key):
            values[key] = list(map(followed, values[key]))
    for key in ("data.folder", "data.image_folder", *WEIGHT_KEYS):
        # Weights go by their path in a run's record, so a copy must not replace those that are still there.
        if values.get(key) and not (key in WEIGHT_KEYS and Path(values[key]).exists()):
            place = Path(values[key])
            values[key] = str(followed(place)) if followed(place) != place else values[key]
    return values


def _without_empty_sections(recipe: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the headings whose keys were all deleted or commented out, which YAML reads as null.

    `data.split` and `data.tfds` are kept, as null turns them off.
    """
    sections = {*METHODS, *(name.partition(".")[0] for name in kinds_by_key(Settings) if "." in name)}
    return {key: value for key, value in recipe.items() if value is not None or key not in sections}


def _with_bases(name: str, values: Mapping[str, Any]) -> list[str]:
    """Return the method's name, then its base's, and so on inwards."""
    bases = bases_of(name)
    if not bases:
        return [name]
    base = str(values.get(f"{name}.base", bases[0]))
    if base not in METHODS:  # It is refused later, with the other wrong settings.
        return [name]
    require_can_wrap(name, base)
    return [name, *_with_bases(base, values)]


def _defaults(names: list[str], pretrained: bool) -> dict[str, Any]:
    """Return the defaults that these methods and this kind of backbone bring. A wrapper's win over its base's."""
    defaults: dict[str, Any] = {}
    for name in reversed(names):
        defaults |= under_own_name(name, METHODS[name].defaults)
    if pretrained:
        defaults |= PRETRAINED_DEFAULTS
        for name in reversed(names):
            defaults |= under_own_name(name, METHODS[name].pretrained_defaults)
    return defaults


def _short_run_defaults(names: list[str], values: Mapping[str, Any]) -> dict[str, Any]:
    """Return what these methods bring to a run from scratch with these settings, if it is a short one."""
    defaults: dict[str, Any] = {}
    if (checked(Settings, {"steps": values.get("steps")}).steps or 0) < LONG_RUN_STEPS:
        for name in reversed(names):
            own = {key.removeprefix(f"{name}.") for key in values if key.startswith(f"{name}.")}
            defaults |= under_own_name(name, METHODS[name].short_run_defaults(own))
    return defaults


def _validated(values: Mapping[str, Any], names: list[str]) -> Settings:
    """Check every value, those of other methods too, and keep the sections of the methods in `names`."""
    _reject_unknown_keys(values)
    tree = _nested(values)
    sections = {
        name: checked(method.Settings, tree.pop(name, {}), f"{name}.")
        for name, method in METHODS.items()
        if name in tree or name in names
    }
    in_use = {name: sections[name] for name in names}
    return checked(Settings, tree).model_copy(update={"method_sections": in_use})


def _warn_of_augmentation(overrides: Mapping[str, Any]) -> None:
    """Warn of `augment` settings in a frozen run, which encodes each image once and as it is."""
    for key in overrides:
        if key.startswith("augment."):
            warn(f"{key} has no effect on a frozen backbone. It applies with --finetune, or from scratch.")


def _warn_of_other_methods(overrides: Mapping[str, Any], names: list[str]) -> None:
    for key in overrides:
        section = key.partition(".")[0]
        if section in METHODS and section not in names:
            warn(f"{key} has no effect, because the method is {' on '.join(names)}.")


def _warn_of_frozen_stage_keys(from_recipe: Mapping[str, Any], overrides: Mapping[str, Any]) -> None:
    """Warn of each `train` setting that was given without the `finetune` setting that takes its place.

    A run's own config.yaml has both, and so repeats the run with no warning.
    """
    for name in REPLACED_IN_FINETUNING:
        ignored, used = f"train.{name}", f"finetune.{name}"
        source = overrides if ignored in overrides else from_recipe
        if ignored in source and used not in source and used not in overrides:
            warn(f"with --finetune, {ignored} applies only to the short frozen stage. Fine-tuning reads {used}.")
    if overrides.get("train.optimizer") == "adam":
        warn("with --finetune, train.optimizer applies only to the short frozen stage. Fine-tuning uses SGD.")


def setting_names() -> list[str]:
    """Return every dotted key, sections included."""
    names = ["profile", *(name for name in kinds_by_key(Settings) if name != "method_sections")]
    for method_name, method in METHODS.items():
        names += [method_name, *kinds_by_key(method.Settings, f"{method_name}.")]
    return names


def _reject_unknown_keys(values: Mapping[str, Any]) -> None:
    names = setting_names()
    for key in values:
        if key not in names:
            raise UsageError(f"Unknown setting '{key}'; {_hint(key, names)}")


def _hint(key: str, names: list[str]) -> str:
    """Suggest a valid key, and first of all one that has the same name in another section."""
    last_part = key.rpartition(".")[2]
    same_ending = [name for name in names if name.endswith(f".{last_part}")]
    if not same_ending:
        return suggestion(key, names, "docs/using/settings.md lists them all.")
    first = f"did you mean '{same_ending[0]}'?"
    return suggestion(key, same_ending, first) if "." in key else first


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
