"""Running each cell of a benchmark's table for each seed, and no finished run twice."""

import hashlib
import json
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from time import monotonic
from typing import TypedDict

from bdkeras.bench.cells import CROSS_DATASET, METRIC_NAMES, Cell, Table, folder_name, places_of
from bdkeras.bench.tables import Outcome, Tables, write_tables
from bdkeras.config.migrations import first_change, without_later_defaults
from bdkeras.pipeline.run import fit_run
from bdkeras.runs.findings import Findings
from bdkeras.runs.folder import RunFolder, request_of
from bdkeras.runtime import cause_of
from bdscreen.common import console
from bdscreen.common.errors import Error, in_words
from bdscreen.common.files import write_text
from bdscreen.inputs.scanning import find_images
from bdscreen.model.sessions import Device, NoGpuError

Figures = dict[str, float | None]
# Takes the files and folders of a run's images to a text that changes when they do.
Stamp = Callable[[tuple[Path, ...]], str]


class Failure(TypedDict):
    """A run that failed, and its cause."""

    case: str
    method: str
    seed: int
    error: str


class BenchmarkResult(Tables):
    """What `benchmark` returns: the tables, and the runs that are missing from them."""

    failed: list[Failure]


def run_table(
    out: Path,
    table: Table,
    cells: Sequence[Cell],
    seeds: Sequence[int],
    keep_models: bool,
    overwrite: bool,
    device: Device,
) -> BenchmarkResult:
    """Make the runs that `out` lacks, and write the tables. They are written even if this is interrupted."""
    outcomes = [Outcome(cell) for cell in cells]
    stamp = cache(_stamp)
    try:
        for seed in seeds:  # Outermost, so that a benchmark that is stopped has something in every cell.
            for outcome in outcomes:
                cell = outcome.cell
                run = RunFolder(out / "runs" / folder_name(cell.case) / folder_name(cell.method) / f"seed-{seed}")
                try:
                    outcome.figures[seed] = _run_cell(cell, seed, run, stamp, keep_models, overwrite, device)
                except NoGpuError:
                    raise
                except Exception as error:  # One run's trouble, of whatever kind, must not cost the others.
                    outcome.errors[seed] = _cause(error)
                    console.warn(f"{run.path} failed. {outcome.errors[seed]}")
    finally:
        tables = write_tables(out, table, outcomes, seeds)
    failed = [
        Failure(case=outcome.cell.case, method=outcome.cell.method, seed=seed, error=error)
        for outcome in outcomes
        for seed, error in outcome.errors.items()
    ]
    return {**tables, "failed": failed}


def _cause(error: Exception) -> str:
    if isinstance(error, OSError):
        return in_words(error)
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {cause_of(error)}."


def _run_cell(
    cell: Cell, seed: int, run: RunFolder, stamp: Stamp, keep_model: bool, overwrite: bool, device: Device
) -> Figures:
    """Return one run's figures: those in its folder if they are of this same run, or else new ones."""
    if isinstance(cell.settings, str):
        raise Error(cell.settings)
    settings = cell.settings.model_copy(update={"seed": seed})
    request = request_of(settings) | {"images": stamp(places_of(settings))}
    if run.result.exists() and (run.onnx_model.exists() or not keep_model):
        try:
            stored = json.loads(run.result.read_bytes())
            kept = settings if overwrite else without_later_defaults(settings, stored["request"])
            if not first_change(stored["request"], request | request_of(kept)):
                return dict(stored["figures"])
        except (ValueError, KeyError, TypeError):
            console.warn(f"{run.result} is damaged, so it is made again.")
    console.say(f"\n== {cell.case}, {cell.method}, seed {seed}")
    figures = _figures(fit_run(settings, run, overwrite, monotonic(), keep_model, needs_test=True, device=device))
    write_text(run.result, json.dumps({"request": request, "figures": figures}, indent=1) + "\n")
    return figures


def _figures(findings: Findings) -> Figures:
    numbers = {name: value for name, value in findings["test"].items() if isinstance(value, int | float)}
    figures: Figures = {name: numbers.get(name) for name in METRIC_NAMES}
    cross_dataset = findings.get("cross_dataset")
    figures[CROSS_DATASET] = cross_dataset["overall_accuracy"] if cross_dataset else None
    return figures


def _stamp(places: tuple[Path, ...]) -> str:
    """Hash the images' names, sizes and times, without reading them. If that changes, the run compares content."""
    digest = hashlib.sha256()
    for path in (*places, *find_images(places)):
        status = path.stat() if path.is_file() else None
        digest.update(ascii((str(path), status and (status.st_size, status.st_mtime_ns))).encode())
    return digest.hexdigest()
