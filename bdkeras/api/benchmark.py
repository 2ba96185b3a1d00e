"""`bdkeras benchmark`."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from bdkeras.bench.cells import plan_table
from bdkeras.bench.runner import BenchmarkResult, run_table
from bdkeras.bench.tables import claim_tables
from bdkeras.devices.cluster import worker_count
from bdscreen.common.destinations import Destinations
from bdscreen.common.errors import UsageError
from bdscreen.common.files import StrPath
from bdscreen.common.storage import require_local
from bdscreen.model.sessions import Device, require_known_device


def benchmark(
    recipe: StrPath,
    *,
    out: StrPath,
    methods: Iterable[str] | None = None,
    cases: Iterable[str] | None = None,
    seeds: Iterable[int] = (0, 1, 2),
    data: StrPath | None = None,
    backbone: str | None = None,
    steps: int | None = None,
    time_limit: str | float | None = None,
    settings: Mapping[str, Any] | None = None,
    keep_models: bool = False,
    overwrite: bool = False,
    device: Device = "auto",
) -> BenchmarkResult:
    """Run methods × cases × seeds, and write results.md, results.csv and results.png. Finished runs are not repeated.

    Returns the CSV's `rows`, the `markdown`, and the runs that `failed`, each with its cause.

    Args:
        recipe: A YAML file, or the name of a shipped one. Its `benchmark` section gives the defaults.
        out: The folder for the runs and the tables.
        methods: Names as `fit` takes them. "bdmatch:*" stands for the method and all its ablations, and
            "paper" for the rows that the recipe's paper has in each case.
        cases: Some of the recipe's cases.
        seeds: One run for each.
        data: A data set with train/ and test/, in place of the recipe's own.
        backbone, steps, time_limit, settings, device: As for `fit`. The tables mark what differs from the recipe.
        keep_models: Also save and export each run's model.
        overwrite: Replace runs that were made with other settings or images, and other files of the tables' names.
    """
    require_local(out, "--out")
    require_known_device(device)
    if worker_count() > 1:
        raise UsageError("A benchmark runs on one machine. Unset TF_CONFIG, and give each machine its own --seeds.")
    flags = {"data.folder": data, "backbone": backbone, "steps": steps, "time_limit": time_limit}
    overrides = {**(settings or {}), **{key: value for key, value in flags.items() if value is not None}}
    table, cells = plan_table(recipe, _as_list(methods), _as_list(cases), overrides)
    with Destinations(overwrite) as destinations:
        claim_tables(Path(out), destinations)
        return run_table(Path(out), table, cells, _seed_numbers(seeds), keep_models, overwrite, device)


def _as_list(names: Iterable[str] | None) -> list[str] | None:
    if isinstance(names, str):
        return names.split(",")
    return None if names is None else list(names)


def _seed_numbers(seeds: Iterable[int]) -> list[int]:
    given = [str(seed) for seed in seeds]
    if not given or not all(seed.isdecimal() and int(seed) < 2**32 for seed in given):
        raise UsageError(f"The seeds should be whole numbers such as 0,1,2, and not '{','.join(given)}'.")
    return list(dict.fromkeys(map(int, given)))
