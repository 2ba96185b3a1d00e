"""The methods by name. Registering one here gives it `--method`, a settings section and the shared tests."""

from typing import Any, get_args

from bdkeras.config import Settings
from bdkeras.methods.abc import ABC
from bdkeras.methods.base import Method, Plan
from bdkeras.methods.bdmatch import BDMatch
from bdkeras.methods.fixmatch import FixMatch
from bdkeras.methods.l2ac import L2AC
from bdkeras.methods.mixmatch import MixMatch
from bdkeras.methods.remixmatch import ReMixMatch
from bdkeras.methods.supervised import Supervised
from bdscreen.errors import UsageError, suggestion

METHODS: dict[str, type[Method]] = {
    "bdmatch": BDMatch,
    "abc": ABC,
    "l2ac": L2AC,
    "fixmatch": FixMatch,
    "mixmatch": MixMatch,
    "remixmatch": ReMixMatch,
    "supervised": Supervised,
}


def build_method(settings: Settings, plan: Plan) -> Method:
    method = None
    for name, section in reversed(settings.method_sections.items()):
        method = METHODS[name](section, plan, method)
    assert method
    return method


def bases_of(name: str) -> tuple[str, ...]:
    """What a method can wrap, its default first."""
    field = METHODS[name].Settings.model_fields.get("base")
    return get_args(field.annotation) if field else ()


def method_overrides(text: str) -> dict[str, Any]:
    """The settings that a name such as `abc:remixmatch:hard-labels` stands for."""
    name, *parts = text.strip().lower().split(":")
    if name not in METHODS:
        raise UsageError(f"Unknown method '{name}'; {suggestion(name, METHODS)}")
    choices = {base: {f"{name}.base": base} for base in bases_of(name)} | dict(METHODS[name].variants)
    overrides: dict[str, Any] = {"method": name}
    for part in parts:
        if part not in choices:
            raise UsageError(
                f"{name} has no variant '{part}'; {suggestion(part, choices) if choices else 'it has none.'}"
            )
        overrides |= choices[part]
    return overrides
