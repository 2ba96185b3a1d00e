"""Write the lists of settings in the manual from the settings' own descriptions.

Run `.venv/bin/python scripts/settings_reference.py` after changing a setting. It rewrites each page below its marker.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from bdkeras.config.resolving import PRETRAINED_DEFAULTS
from bdkeras.methods import METHODS, under_own_name
from bdkeras.settings.schema import Settings
from bdkeras.settings.section import Section

DOCS = Path(__file__).parents[1] / "docs"
MARKER = "<!-- scripts/settings_reference.py writes the rest. -->\n"
RESEARCH_SECTIONS = ("data.tfds", "data.split", "wrn")


def sections_of(section: type[Section], name: str = "") -> Iterator[tuple[str, dict[str, FieldInfo]]]:
    """Yield the dotted name and the plain settings of a section, and then of each section within it."""
    plain, inner = {}, {}
    for key, field in section.model_fields.items():
        dotted = f"{name}.{key}" if name else key
        allowed: tuple[Any, ...] = (field.annotation, *get_args(field.annotation))
        kinds = [kind for kind in allowed if hasattr(kind, "model_fields")]
        if not kinds:
            plain[dotted] = field
        elif key != "method_sections":
            inner[dotted] = kinds[0]
    yield name, plain
    for key, kind in inner.items():
        yield from sections_of(kind, key)


def written(value: Any) -> str:
    """Return a value as a recipe would have it, with a fraction rounded."""
    if value is None:
        return "null"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.4g}"
    return f"`{value}`" if isinstance(value, str) else str(value)


def choices_in(annotation: Any) -> list[str]:
    """Return the words that a setting of this type may be."""
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for argument in get_args(annotation) for choice in choices_in(argument)]


def entry(key: str, field: FieldInfo, pretrained: Mapping[str, Any]) -> str:
    """Return a setting's line: its key, its default and other choices, and its description."""
    default = None if field.is_required() else field.get_default(call_default_factory=True)
    notes = [] if default in (None, []) else [written(default)]
    if others := [written(choice) for choice in choices_in(field.annotation) if choice != default]:
        notes.append(("or " if notes else "any of ") + ", ".join(others))
    if key in pretrained:
        notes.append(f"pretrained: {written(pretrained[key])}")
    brackets = f" ({'; '.join(notes)})" if notes else ""
    return f"- `{key}`{brackets}: {' '.join(str(field.description).split())}\n"


def listed(title: str, fields: Mapping[str, FieldInfo], pretrained: Mapping[str, Any]) -> str:
    """Return a heading and the lines of its settings."""
    return f"\n{title}\n\n" + "".join(entry(key, field, pretrained) for key, field in fields.items())


def changed_defaults() -> str:
    """Return the `train` defaults that methods replace, each with the methods that do."""
    methods = defaultdict(list)
    for name, method in METHODS.items():
        for when, defaults in (("", method.defaults), ("pretrained: ", method.pretrained_defaults)):
            for key, value in defaults.items():
                if key.startswith("train."):
                    methods[f"`{key}` ({when}{written(value)})"].append(name)
    return "".join(f"- {default}: {', '.join(names)}.\n" for default, names in sorted(methods.items()))


def pages() -> dict[Path, str]:
    """Return what each page should hold."""
    using = research = ""
    for name, fields in sections_of(Settings):
        text = listed(f"## {name or 'General'}", fields, PRETRAINED_DEFAULTS)
        if name in RESEARCH_SECTIONS:
            research += text
        else:
            using += text
    research += f"\n## Methods\n\nThese methods have other defaults under `train`:\n\n{changed_defaults()}"
    for name, method in METHODS.items():
        if fields := dict(sections_of(method.Settings, name))[name]:
            research += listed(f"### {name}", fields, under_own_name(name, method.pretrained_defaults))
    lists = {DOCS / "using" / "settings.md": using, DOCS / "research" / "settings.md": research}
    return {page: page.read_text("utf-8").partition(MARKER)[0] + MARKER + text for page, text in lists.items()}


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, "utf-8")
