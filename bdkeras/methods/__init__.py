"""The methods by name. An entry gives a method `--method` and a settings section; `register_method` adds one."""

import re
from typing import Any, get_args

from bdkeras.methods.base import Method, Overrides, Plan
from bdkeras.methods.imbalanced.abc import ABC
from bdkeras.methods.imbalanced.balms import BALMS
from bdkeras.methods.imbalanced.crest import CReST
from bdkeras.methods.imbalanced.crt import CRT
from bdkeras.methods.imbalanced.darp import DARP
from bdkeras.methods.imbalanced.daso import DASO
from bdkeras.methods.imbalanced.l2ac import L2AC
from bdkeras.methods.imbalanced.ldam_drw import LDAM
from bdkeras.methods.imbalanced.resampling import Resampling
from bdkeras.methods.imbalanced.sar import SaR
from bdkeras.methods.open_set.bdmatch import BDMatch
from bdkeras.methods.open_set.ds3l import DS3L
from bdkeras.methods.open_set.iomatch import IOMatch
from bdkeras.methods.open_set.mtcf import MTCF
from bdkeras.methods.open_set.openmatch import OpenMatch
from bdkeras.methods.open_set.osp import OSP
from bdkeras.methods.open_set.safe_student import SafeStudent
from bdkeras.methods.open_set.ssb import SSB
from bdkeras.methods.open_set.t2t import T2T
from bdkeras.methods.open_set.uasd import UASD
from bdkeras.methods.standard.comatch import CoMatch
from bdkeras.methods.standard.fixmatch import FixMatch
from bdkeras.methods.standard.flexmatch import FlexMatch
from bdkeras.methods.standard.freematch import FreeMatch
from bdkeras.methods.standard.mixmatch import MixMatch
from bdkeras.methods.standard.remixmatch import ReMixMatch
from bdkeras.methods.standard.simmatch import SimMatch
from bdkeras.methods.standard.vat import VAT
from bdkeras.methods.supervised import Supervised
from bdkeras.settings.schema import Settings
from bdkeras.settings.section import Section
from bdscreen.common.errors import UsageError, suggestion

__all__ = ["register_method"]

PLUGIN_ADVICE = "For a method of your own, pass --plugin FILE, or in Python import the file that registers it."
# A method's name is also a key at the top of a recipe.
RESERVED_NAMES = {*Settings.model_fields, "extends", "benchmark"}

METHODS: dict[str, type[Method]] = {
    "bdmatch": BDMatch,
    "iomatch": IOMatch,
    "openmatch": OpenMatch,
    "ssb": SSB,
    "uasd": UASD,
    "ds3l": DS3L,
    "mtcf": MTCF,
    "t2t": T2T,
    "safe-student": SafeStudent,
    "osp": OSP,
    "abc": ABC,
    "l2ac": L2AC,
    "darp": DARP,
    "crt": CRT,
    "crest": CReST,
    "daso": DASO,
    "sar": SaR,
    "resampling": Resampling,
    "ldam-drw": LDAM,
    "balms": BALMS,
    "fixmatch": FixMatch,
    "flexmatch": FlexMatch,
    "freematch": FreeMatch,
    "mixmatch": MixMatch,
    "remixmatch": ReMixMatch,
    "comatch": CoMatch,
    "simmatch": SimMatch,
    "vat": VAT,
    "supervised": Supervised,
}
BUILT_IN_NAMES = frozenset(METHODS)
# These were rebuilt without their papers' formulas, and are labelled so wherever they are named.
RECONSTRUCTED = frozenset({"sar"})


def register_method(name: str, method: type[Method]) -> None:
    """Make a method available as `--method NAME`, with its settings as `NAME.KEY`.

    Args:
        name: Lower-case letters, digits, `_` and `-`. Only a class of the same name can take it over, as when
            a file or a notebook's cell is run again.
        method: A subclass of `Method`, such as one of `Supervised`. See docs/research/adding-a-method.md.
    """
    if not (isinstance(name, str) and re.fullmatch("[a-z][a-z0-9_-]*", name)):
        raise UsageError(f"{name!r} cannot name a method. Start with a lower-case letter, then use a-z, 0-9, _ and -.")
    if name in RESERVED_NAMES:
        raise UsageError(f"'{name}' cannot name a method, because recipes use that key. Choose another name.")
    _require_complete(method)
    if name in BUILT_IN_NAMES or (name in METHODS and METHODS[name].__qualname__ != method.__qualname__):
        raise UsageError(f"'{name}' already names the method {METHODS[name].__name__}. Choose another name.")
    METHODS[name] = method


def _require_complete(method: type[Method]) -> None:
    """Refuse now what would otherwise fail in the middle of a run, or after its training."""
    if not (isinstance(method, type) and issubclass(method, Method)):
        raise UsageError(f"register_method needs a subclass of Method, such as one of Supervised, and got {method!r}.")
    missing = sorted(method.__abstractmethods__)
    missing += [member for member in ("threshold", "threshold_rule") if not hasattr(method, member)]
    if getattr(method, "threshold", 0) is None and method.learned_threshold is Method.learned_threshold:
        missing.append("learned_threshold")
    if missing:
        raise UsageError(f"{method.__name__} must define {', '.join(missing)}.")
    if not (isinstance(method.Settings, type) and issubclass(method.Settings, Section)):
        raise UsageError(f"{method.__name__}.Settings must be a subclass of Section.")
    if field := method.Settings.model_fields.get("base"):
        bases = get_args(field.annotation)
        if not bases or field.default != bases[0] or not METHODS.keys() >= set(bases):
            raise UsageError(
                f"{method.__name__}'s `base` setting must be a Literal of registered methods, with its default first."
            )


def build_method(settings: Settings, plan: Plan) -> Method:
    """Create the method that the settings choose, around any that it wraps."""

    def built(name: str, *bases: str, plan: Plan) -> Method:
        method, section = METHODS[name], settings.section(name)
        base = built(*bases, plan=method.plan_of_base(section, plan)) if bases else None
        return method(section, plan, base)

    return built(*settings.method_sections, plan=plan)


def labeled_name(name: str) -> str:
    """Return a method's name for people to read, which says if it is a reconstruction."""
    return f"{name} (a reconstruction)" if name in RECONSTRUCTED else name


def bases_of(name: str) -> tuple[str, ...]:
    """Return the names of the methods that this one can wrap, its default first."""
    field = METHODS[name].Settings.model_fields.get("base")
    return get_args(field.annotation) if field else ()


def require_can_wrap(name: str, base: str) -> None:
    """Refuse a pairing of methods that cannot work, with the reason."""
    bases = bases_of(name)
    if not bases:
        raise UsageError(f"{name} is a whole method and wraps no other, so it cannot go with {base}.")
    if base not in bases:
        raise UsageError(f"{name} cannot wrap {base}. It needs {METHODS[name].needs_of_base}: {', '.join(bases)}.")


def under_own_name(name: str, overrides: Overrides) -> dict[str, Any]:
    """Return a method's defaults or variant, with the keys that it inherits moved to its own section.

    A subclass of BDMatch that is registered as `mine` reads `mine.margin`, where its variants say `bdmatch.margin`.
    """
    parents = [other for other, method in METHODS.items() if issubclass(METHODS[name], method)]
    moved = {}
    for key, value in overrides.items():
        section, _, setting = key.partition(".")
        inherited = section in parents and setting in METHODS[name].Settings.model_fields
        moved[f"{name}.{setting}" if inherited else key] = value
    return moved


def method_overrides(text: str) -> dict[str, Any]:
    """Return the settings that a name such as `abc:remixmatch:hard-labels` or `crt:darp:remixmatch` stands for."""
    name, *parts = text.strip().lower().split(":")
    if name not in METHODS:
        hint = suggestion(name, METHODS, f"choose from {', '.join(map(labeled_name, METHODS))}.")
        raise UsageError(f"Unknown method '{name}'; {hint} {PLUGIN_ADVICE}")
    overrides: dict[str, Any] = {"method": name}
    variants = METHODS[name].variants
    innermost = name
    for part in parts:
        if part in variants:
            overrides |= under_own_name(name, variants[part])
        elif part in METHODS:
            require_can_wrap(innermost, part)
            overrides[f"{innermost}.base"] = part
            innermost = part
        else:
            choices = [*bases_of(innermost), *variants]
            hint = suggestion(part, choices) if choices else "it has none."
            raise UsageError(f"{name} has no variant '{part}'; {hint}")
    return overrides
