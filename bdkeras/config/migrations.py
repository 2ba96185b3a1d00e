"""Settings that earlier releases stored, in a config.yaml or in a run's request, brought up to today's keys."""

from collections.abc import Collection, Mapping
from typing import Any

from bdkeras.backbones.base import IMAGENET_DEVIATION, IMAGENET_MEAN
from bdkeras.methods import METHODS, under_own_name
from bdkeras.settings.schema import Settings
from bdscreen.common.console import warn_once
from bdscreen.common.errors import UsageError

# Settings that no longer exist: the values that a recipe may have without a warning, and today's behaviour in words.
REMOVED = {
    "frozen.features": (("adapted",), "features are always fitted to the task"),
    "frozen.views": ((0, 256), "no second views are encoded"),
}
# What a stored request means by lacking these keys.
IMPLIED = {
    "bdmatch.negative_threshold": None,
    "data.channels": None,
    "data.group_by": None,
    "data.scale": None,
    "data.split.labeled_share": None,
    "data.split.held_out_per_class": None,
    "data.split.nested_classes": False,
    "defects.enabled": None,
    "defects.good_class": None,
    "novelty.catch_novel": None,
    "student.enabled": False,
    "wrn.stem_stride": 1,
    "wrn.skip_preactivation": False,
    "wrn.pad_both_sides": False,
}
# What a stored run had if it left its encoder's normalisation unsaid.
ASSUMED = {"encoder.mean": list(IMAGENET_MEAN), "encoder.deviation": list(IMAGENET_DEVIATION)}


def without_removed(recipe: Mapping[str, Any]) -> dict[str, Any]:
    """Return a recipe's dotted settings less those that no longer exist. Warn of one that asked for something else."""
    for key, (usual, behavior) in REMOVED.items():
        if key in recipe and recipe[key] not in usual:
            warn_once(f"the recipe's `{key}: {recipe[key]}` is passed over, as {behavior}.")
    return {key: value for key, value in recipe.items() if key not in REMOVED}


def reject_removed(overrides: Mapping[str, Any]) -> None:
    """Refuse a setting that no longer exists, if it is given outright."""
    for key, (_, behavior) in REMOVED.items():
        if key in overrides:
            raise UsageError(f"The setting '{key}' has been removed, as {behavior}. Leave it out.")


def without_later_defaults(settings: Settings, stored_keys: Collection[str]) -> Settings:
    """Return the settings less any short-run default that is newer than a stored run, which then ends as it began."""
    sections = dict(settings.method_sections)
    for method in settings.method_sections:
        for key, value in under_own_name(method, METHODS[method].short_run_defaults(())).items():
            name, section = key.removeprefix(f"{method}."), sections[method]
            if key not in stored_keys and getattr(section, name, None) == value:
                warn_once(f"a run from before {key} existed is kept without it. To use it, choose another --out.")
                sections[method] = section.model_copy(update={name: type(section).model_fields[name].default})
    return settings.model_copy(update={"method_sections": sections})


def first_change(stored: Mapping[str, Any], request: Mapping[str, Any]) -> str | None:
    """Return, in words, the first setting in which a request differs from a stored one; or None if they agree."""
    earlier = {**IMPLIED, **stored}
    for key, value in request.items():
        # Any other key that the stored request lacks is newer than its run.
        before = earlier.get(key, value)
        if before != value and not (before is None and value == ASSUMED.get(key)):
            return f"{key} was {before}, and is now {value}"
    return None
