"""A benchmark's results as Markdown, CSV and a plot."""

import json
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bdkeras.bench.cells import METRIC_NAMES, Cell, Table
from bdkeras.settings.schema import Settings
from bdkeras.settings.training import TrainSettings
from bdscreen.common.destinations import Destinations, Kind
from bdscreen.common.files import replacing, write_text
from bdscreen.outputs.cells import csv_text

MARK = "(reconstruction)"
OPENING = "Percent, for the last step's model"


class ResultRow(TypedDict):
    """One row of results.csv: a metric of one method in one case, in percent, over the seeds that finished."""

    case: str
    method: str
    metric: str
    mean: float | None
    deviation: float | None
    runs: int
    published: float | None
    departures: str
    reconstruction: str


class Tables(TypedDict):
    """The contents of results.csv and results.md."""

    rows: list[ResultRow]
    markdown: str


@dataclass(frozen=True)
class Outcome:
    """A cell's figures, as fractions, for each seed that finished; and the error of each that did not."""

    cell: Cell
    figures: dict[int, Mapping[str, float | None]] = field(default_factory=dict)
    errors: dict[int, str] = field(default_factory=dict)

    def summary(self, metric: str, table: Table) -> ResultRow:
        """Return a metric's mean and sample standard deviation over the seeds. One run has no deviation."""
        values = [100 * value for run in self.figures.values() if (value := run.get(metric)) is not None]
        notes = [_method_note(name) for name in self.cell.reconstructed_methods]
        if chosen := table.reconstruction_of(self.cell.case):
            notes.append(_case_note([self.cell.case], chosen))
        return {
            "case": self.cell.case,
            "method": self.cell.method,
            "metric": metric,
            "mean": round(float(np.mean(values)), 4) if values else None,
            "deviation": round(float(np.std(values, ddof=1)), 4) if len(values) > 1 else None,
            "runs": len(values),
            "published": self.cell.published.get(metric),
            "departures": "; ".join(self.cell.departures),
            "reconstruction": " ".join(notes),
        }


def _method_note(name: str) -> str:
    return f"The method {name} is a reconstruction, and the published figures are no test of it."


def _case_note(cases: Sequence[str], chosen: str) -> str:
    subject = (
        f"The case {cases[0]} is a reconstruction"
        if len(cases) == 1
        else f"The cases {', '.join(cases)} are reconstructions"
    )
    return f"{subject}, and may not be the paper's. {' '.join(chosen.split())}"


def _case_title(table: Table, case: str) -> str:
    return f"{case} {MARK}" if table.reconstruction_of(case) else case


def _method_title(cell: Cell) -> str:
    return f"{cell.method} {MARK}" if cell.reconstructed_methods else cell.method


def claim_tables(folder: Path, destinations: Destinations) -> None:
    """Lock the files that `write_tables` writes, and refuse any that is not an earlier benchmark's."""
    starts = {"results.csv": "case,method,metric,mean,", "results.md": OPENING}

    def is_earlier(path: Path) -> bool:
        # The plot has no mark of its own, and goes by the table beside it.
        file = path.with_suffix(".csv") if path.suffix == ".png" else path
        return file.is_file() and file.read_bytes().startswith(starts[file.name].encode())

    for name in (*starts, "results.png"):
        destinations.claim(folder / name, Kind("a benchmark's table", (Path(name).suffix,), is_earlier))


def write_tables(folder: Path, table: Table, outcomes: Sequence[Outcome], seeds: Sequence[int]) -> Tables:
    """Write results.csv, results.md and results.png into `folder`."""
    rows = [outcome.summary(metric, table) for outcome in outcomes for metric in METRIC_NAMES]
    rows = [row for row in rows if row["runs"] or row["metric"] in table.metrics]
    write_text(folder / "results.csv", csv_text(list(ResultRow.__annotations__), rows))
    markdown = _markdown(table, outcomes, seeds)
    write_text(folder / "results.md", markdown)
    with replacing(folder / "results.png") as temporary:
        _plot(table, outcomes).savefig(temporary, dpi=110)
    return {"rows": rows, "markdown": markdown}


def _escaped(text: str) -> str:
    """Return text on one line, and with nothing in it that Markdown would interpret."""
    return re.sub(r"([\\|<*`\[])", r"\\\1", " ".join(text.split()))


def _by_case(outcomes: Sequence[Outcome]) -> dict[str, list[Outcome]]:
    cases: dict[str, list[Outcome]] = {}
    for outcome in outcomes:
        cases.setdefault(outcome.cell.case, []).append(outcome)
    return cases


def _departures(outcomes: Sequence[Outcome]) -> list[str]:
    """Return each departure from the recipe once, in the order of the footnotes."""
    return list(dict.fromkeys(note for outcome in outcomes for note in outcome.cell.departures))


def _settings_by_method(outcomes: Sequence[Outcome]) -> Iterator[tuple[str, Settings]]:
    """Yield the method and the settings of each cell that can run."""
    for outcome in outcomes:
        if isinstance(outcome.cell.settings, Settings):
            yield outcome.cell.method, outcome.cell.settings


def _markdown(table: Table, outcomes: Sequence[Outcome], seeds: Sequence[int]) -> str:
    departures = _departures(outcomes)
    titles = [METRIC_NAMES[metric] for metric in table.metrics]
    lines = _introduction(table, outcomes, seeds)
    for case, members in _by_case(outcomes).items():
        lines += ["", _table_line(_escaped(_case_title(table, case)), titles), "|---" * (len(titles) + 1) + "|"]
        for outcome in members:
            figures = [_figure(outcome.summary(metric, table)) for metric in table.metrics]
            lines.append(_table_line(_row_title(outcome, departures, len(seeds)), figures))
    if footnotes := _footnotes(table, outcomes, departures):
        lines += ["", *footnotes]
    return "\n".join(lines) + "\n"


def _introduction(table: Table, outcomes: Sequence[Outcome], seeds: Sequence[int]) -> list[str]:
    lines = [f"{OPENING}: mean ± deviation over seeds {', '.join(map(str, seeds))}."]
    folders = [settings.data.folder for _, settings in _settings_by_method(outcomes)]
    if names := sorted({folder.resolve().name for folder in folders if folder}):
        lines.append(f"The images are those of the folder {_escaped(', '.join(names))}.")
    if any(outcome.cell.published for outcome in outcomes):
        lines.append(f"Published figures are in brackets. {_escaped(table.source)}".rstrip())
    return lines


def _table_line(title: str, entries: list[str]) -> str:
    return f"| {title} | {' | '.join(entries)} |"


def _row_title(outcome: Outcome, departures: list[str], seed_count: int) -> str:
    """Return the method's name, with its footnote marks and, if some are missing, the number of its runs."""
    parts = [_method_title(outcome.cell)]
    parts += ["†" * (departures.index(note) + 1) for note in outcome.cell.departures]
    if len(outcome.figures) < seed_count:
        parts.append(f"({len(outcome.figures)} of {seed_count} runs)")
    return " ".join(parts)


def _method_notes(outcomes: Sequence[Outcome]) -> list[str]:
    """Return a note for each method in the table that is a reconstruction."""
    return list(dict.fromkeys(_method_note(name) for each in outcomes for name in each.cell.reconstructed_methods))


def _case_notes(table: Table, outcomes: Sequence[Outcome]) -> list[str]:
    """Return what was chosen for the cases that are reconstructions. Those with the same text share a note."""
    cases_with: dict[str, list[str]] = {}
    for case in _by_case(outcomes):
        cases_with.setdefault(table.reconstruction_of(case), []).append(case)
    return [_case_note(cases, chosen) for chosen, cases in cases_with.items() if chosen]


def _footnotes(table: Table, outcomes: Sequence[Outcome], departures: list[str]) -> list[str]:
    notes = [f"- {_escaped(note)}" for note in (*_method_notes(outcomes), *_case_notes(table, outcomes))]
    notes += [f"- {'†' * number} Not the recipe: {_escaped(note)}." for number, note in enumerate(departures, 1)]
    notes += dict.fromkeys(note for members in _by_case(outcomes).values() for note in _unequal_defaults(members))
    for outcome in outcomes:
        for seed, error in outcome.errors.items():
            run = f"{_escaped(outcome.cell.case)}, {outcome.cell.method}, seed {seed}"
            notes.append(f"- Failed: {run}. {_escaped(error)}")
    return notes


def _unequal_defaults(outcomes: Sequence[Outcome]) -> Iterator[str]:
    """Yield a footnote for each training setting that differs between the methods, which a reader would not expect."""
    for key in TrainSettings.model_fields:
        methods_with: dict[str, list[str]] = {}
        for method, settings in _settings_by_method(outcomes):
            methods_with.setdefault(json.dumps(getattr(settings.train, key)), []).append(method)
        if len(methods_with) > 1:
            *rarer, commonest = sorted(methods_with, key=lambda value: len(methods_with[value]))
            listed = "; ".join(f"{value} for {', '.join(methods_with[value])}" for value in rarer)
            yield f"- By the methods' own defaults, train.{key} is {listed}; else {commonest}. `--set` makes it equal."


def _figure(row: ResultRow) -> str:
    """Return a table's entry, such as "91.2 ± 0.4 (93.6)"."""
    text = "–" if row["mean"] is None else f"{row['mean']:.1f}"
    if row["deviation"] is not None:
        text += f" ± {row['deviation']:.1f}"
    if row["published"] is not None:
        text += f" ({row['published']:g})"
    return text


def _plot(table: Table, outcomes: Sequence[Outcome]) -> Figure:
    """Draw a grid of panels, with a row for each case and a column for each metric."""
    cases = _by_case(outcomes)
    width = 2 + 2.6 * len(table.metrics)
    height = 0.8 + 0.9 * len(cases) + 0.25 * len(outcomes)
    figure = Figure(figsize=(width, height), layout="constrained")
    heights = [2 + len(members) for members in cases.values()]
    grid = figure.subplots(len(cases), len(table.metrics), squeeze=False, sharey="row", height_ratios=heights)
    legend: dict[str, Artist] = {}
    for panels, (case, members) in zip(grid, cases.items(), strict=True):
        titles = [_method_title(each.cell) + (" †" if each.cell.departures else "") for each in members]
        for axes, metric in zip(panels, table.metrics, strict=True):
            axes.set_title(f"{_case_title(table, case)}\n{METRIC_NAMES[metric]} (%)", fontsize=9, parse_math=False)
            _draw_panel(axes, titles, [outcome.summary(metric, table) for outcome in members])
            handles, labels = axes.get_legend_handles_labels()
            legend.update(zip(labels, handles, strict=True))
    figure.legend(legend.values(), legend.keys(), loc="outside upper center", ncols=2, frameon=False)
    notes = _method_notes(outcomes)
    if departures := _departures(outcomes):
        notes.append(f"† {'; '.join(departures)}")
    if notes:
        figure.supxlabel(
            "\n".join(textwrap.fill(note, int(width * 14)) for note in notes), fontsize=8, parse_math=False
        )
    return figure


def _draw_panel(axes: Axes, titles: list[str], rows: list[ResultRow]) -> None:
    """Draw each method's mean and deviation on a line of its own, beside its published figure."""
    positions = np.arange(len(rows))
    means = np.array([row["mean"] for row in rows], float)
    deviations = np.array([row["deviation"] or 0 for row in rows], float)
    published = np.array([row["published"] for row in rows], float)
    axes.errorbar(means, positions, xerr=deviations, fmt="o", color="#2f6fb3", label="measured")
    if np.isfinite(published).any():
        axes.plot(published, positions, "x", color="#c2510c", label="published")
    axes.set_yticks(positions, titles)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    if not np.isfinite([means, published]).any():
        axes.set_xticks([])
        axes.text(0.5, 0.5, "no figures", ha="center", color="0.5", transform=axes.transAxes)
    axes.grid(axis="y", color="0.92")
    axes.spines[["top", "right"]].set_visible(False)
