"""A recipe's `benchmark` section, and the cells that it and the flags ask for."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field

from bdkeras.config.resolving import resolve
from bdkeras.methods import METHODS, RECONSTRUCTED, bases_of, method_overrides
from bdkeras.runs.folder import request_of
from bdkeras.settings.recipes import anchored, checked, flattened, laid_over, read_recipe, recipe_content, recipe_file
from bdkeras.settings.schema import Settings
from bdkeras.settings.section import Section
from bdscreen.common.errors import Error, UsageError, require_among
from bdscreen.common.files import StrPath

CROSS_DATASET = "cross_dataset_accuracy"
# The metrics that a table can show, under the papers' names.
METRIC_NAMES = {
    "inlier_accuracy": "Inlier accuracy",
    "overall_accuracy": "Overall accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "geometric_mean": "Geometric mean",
    "minority_accuracy": "Minority accuracy",
    "auroc": "AUROC",
    "fpr95": "FPR95",
    "novel_recall": "Novel recall",
    "false_flag_rate": "False flags",
    CROSS_DATASET: "Cross-dataset overall accuracy",
}
# These change what is logged, and not what is learned.
HARMLESS = ("seed", "train.test_every")
# Among the methods, this stands for the rows that `published` has for each case.
PAPER = "paper"


class Table(Section):
    """A recipe's `benchmark` section: the methods, cases and metrics of its table.

    `published` goes by case, then by method, to figures in percent in the order of `metrics`. A row whose
    figures are not known has an empty list. `reconstructed` says what was chosen where a paper's protocol is not known:
    by case, or in one text for all of them.
    """

    methods: list[str] = Field(default_factory=lambda: ["supervised", "fixmatch", "bdmatch"])
    metrics: list[str] = Field(default_factory=lambda: ["inlier_accuracy", "overall_accuracy", "auroc"])
    cases: dict[str, dict[str, Any]] = Field(default={"default": {}})
    published: dict[str, dict[str, list[float | None]]] = Field(default_factory=dict)
    source: str = ""
    reconstructed: dict[str, str] | str = ""

    def reconstruction_of(self, case: str) -> str:
        """Return what was chosen to reconstruct a case, or "" if it is no reconstruction."""
        return self.reconstructed if isinstance(self.reconstructed, str) else self.reconstructed.get(case, "")


@dataclass(frozen=True)
class Cell:
    """One method in one case, to be run once for each seed.

    Attributes:
        case: The case's name.
        method: The row's name, as `--method` takes it.
        settings: The runs' settings, or the reason why this method cannot run in this case.
        departures: How the settings differ from the recipe's, in words.
        published: The paper's figures in percent, by metric.
    """

    case: str
    method: str
    settings: Settings | str
    departures: tuple[str, ...]
    published: Mapping[str, float]

    @property
    def reconstructed_methods(self) -> list[str]:
        """The names of the reconstructions among the row's method and those that it wraps."""
        names = self.method.split(":") if isinstance(self.settings, str) else self.settings.method_sections
        return [name for name in names if name in RECONSTRUCTED]


def folder_name(name: str) -> str:
    """Return a case's or a method's name with the characters replaced that a folder's name should not have."""
    return re.sub(r"[^\w.+-]|^\.", "_", name)


def places_of(settings: Settings) -> tuple[Path, ...]:
    """Return the absolute paths of all the folders and files that the settings take images from."""
    data = settings.data
    paths = [*data.labeled, *data.unlabeled, *data.val, *data.test, *data.other_test]
    if data.folder:
        paths.append(data.folder)
    if data.tfds and data.tfds.data_dir:
        paths.append(Path(data.tfds.data_dir))
    return tuple(path.resolve() for path in paths)


def _table_of(path: Path) -> Table:
    """Read a recipe's `benchmark` section, or if it has none, that of the recipe which it extends."""
    content = recipe_content(path)
    if "benchmark" not in content and content.get("extends"):
        return _table_of(recipe_file(str(content["extends"]), path.parent))
    table = checked(Table, content.get("benchmark") or {}, "benchmark.")
    cases = {name: anchored(case, path.parent) for name, case in table.cases.items()}
    return table.model_copy(update={"cases": cases})


def plan_table(
    recipe: StrPath, methods: Sequence[str] | None, cases: Sequence[str] | None, overrides: Mapping[str, Any]
) -> tuple[Table, list[Cell]]:
    """Return a recipe's table, and a cell for each case and method.

    `methods` and `cases` replace the recipe's own lists, and `overrides` are settings for every cell.
    """
    path = recipe_file(recipe)
    overrides = dict(flattened(overrides))
    read_recipe(path)  # Refuses a recipe that extends itself.
    table = _table_of(path)
    for metric in table.metrics:
        require_among("metric", metric, METRIC_NAMES)
    for case in cases or ():
        require_among("case", case, table.cases)
    for case in table.reconstructed if isinstance(table.reconstructed, dict) else ():
        require_among("reconstructed case", case, table.cases)
    if len({folder_name(case).lower() for case in table.cases}) < len(table.cases):
        raise UsageError("Two of the recipe's cases would share a folder. Name them by letters and digits.")
    if clash := overrides.keys() & {"method", "seed"}:
        raise UsageError(f"Set the {min(clash)} with --{min(clash)}s.")
    cells = []
    for case in dict.fromkeys(cases or table.cases):
        for method, text in _rows(methods or table.methods, table, case).items():
            standard = table.cases[case] | method_overrides(text)
            figures = zip(table.metrics, table.published.get(case, {}).get(method, ()), strict=False)
            published = {metric: figure for metric, figure in figures if figure is not None}
            try:
                settings = resolve(path, laid_over(standard, overrides), warn_of_unused=False)
                departures = _departures(settings, path, standard) if overrides else ()
                cells.append(Cell(case, method, settings, departures, published))
            except UsageError as error:
                cells.append(Cell(case, method, str(error), (), published))
    if all(isinstance(cell.settings, str) for cell in cells):
        raise UsageError(cells[0].settings)
    return table, cells


def _rows(entries: Sequence[str], table: Table, case: str) -> dict[str, str]:
    """Return the methods that the entries stand for in one case, each under the name of its row."""
    texts: list[str] = []
    for entry in entries:
        if entry.strip().lower() != PAPER or PAPER in METHODS:  # A plugin's method keeps its name.
            texts += _spelled_out(entry)
        elif published := table.published.get(case):
            texts += published
        else:
            raise UsageError(f"The recipe has no published rows for the case '{case}'. Name methods, or other --cases.")
    return {_row_name(text): text for text in texts}


def _spelled_out(text: str) -> list[str]:
    """Return the methods that an entry stands for: itself, and after a final `:*` each of its ablations too."""
    stem = text.strip().lower().removesuffix(":*")
    variants = METHODS[method_overrides(stem)["method"]].variants
    return [stem, *(f"{stem}:{variant}" for variant in variants if text.strip().endswith(":*"))]


def _row_name(text: str) -> str:
    """Return a method's name without a default base, so that a row has one name however it was asked for."""
    name, *parts = text.split(":")
    defaults = {base for part in (name, *parts) if part in METHODS for base in bases_of(part)[:1]}
    return ":".join([name, *(part for part in parts if part not in defaults)])


def _departures(settings: Settings, recipe: StrPath, standard: Mapping[str, Any]) -> tuple[str, ...]:
    """Return, in words, how the settings differ from those of the recipe with the `standard` ones of the cell."""
    try:
        wanted = resolve(recipe, standard, warn_of_unused=False)
    except Error:
        return ("other settings than the recipe's",)
    notes = []
    noted_keys: tuple[str, ...] = ("steps", "time_limit", *HARMLESS)
    if (settings.steps, settings.time_limit) != (wanted.steps, wanted.time_limit):
        notes.append(_other_length(settings, wanted))
    if wanted.data.tfds and (not settings.data.tfds or settings.data.tfds.name != wanted.data.tfds.name):
        notes.append(f"substitute data in place of TFDS's {wanted.data.tfds.name}")
        noted_keys += ("data.tfds",)
    notes += _other_images(settings, wanted)
    before = request_of(wanted)
    changed = [
        f"{key}={value}"
        for key, value in request_of(settings).items()
        if before.get(key) != value and not key.startswith(noted_keys)
    ]
    if changed:
        notes.append(f"changed {', '.join(changed)}")
    return tuple(notes)


def _other_length(settings: Settings, wanted: Settings) -> str:
    steps = settings.steps or 0
    length = f"{settings.time_limit:g} seconds" if settings.time_limit else f"{steps:,} steps"
    if wanted.steps and (settings.time_limit or steps < wanted.steps):
        return f"shortened to {length} from {wanted.steps:,} steps"
    return f"run for {length}"


def _other_images(settings: Settings, wanted: Settings) -> list[str]:
    if not wanted.data.tfds and not places_of(wanted):
        return []  # A recipe that names no images at all leaves them to the user.
    keys = ["labeled", "unlabeled", "test"]
    if not wanted.data.tfds:  # A folder in place of a TFDS set has a note of its own.
        keys.insert(0, "folder")
    return [f"other images as data.{key}" for key in keys if getattr(settings.data, key) != getattr(wanted.data, key)]
