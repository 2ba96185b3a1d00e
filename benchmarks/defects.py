"""The default `fit` on parts with small defects, scored by `evaluate`. docs/research/defects.md has the layout.

python benchmarks/defects.py TASKS OUT [--case CASE]... [--task NAME]... [--set KEY=VALUE]...

Finished fits are skipped, so it can be stopped and started again. Give each `--set` an OUT of its own.
"""

import argparse
import json
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import yaml

import bdkeras

Result = dict[str, Any]

# What each case changes in a fit on the task's labels and pool.
CASES: dict[str, Callable[[Path], dict[str, Any]]] = {
    "default": lambda task: {},
    "no-pool": lambda task: {"unlabeled": []},
    "no-defects": lambda task: {"defects": False},
    "good-alone": lambda task: {"labeled": task / "labeled" / "good"},
}


def defect_types(task: Path) -> list[str]:
    return sorted(folder.name for folder in (task / "labeled").iterdir() if folder.name != "good")


def run_case(task: Path, case: str, run: Path, settings: dict[str, Any]) -> Result:
    arguments: dict[str, Any] = {"labeled": task / "labeled", "unlabeled": task / "unlabeled"} | CASES[case](task)
    model = bdkeras.fit(**arguments, out=run, settings=settings)
    refer = [name for name in model["class_names"] if name != "good"]
    return {"test": bdkeras.evaluate(run, task / "test", refer=refer), "local": model["provenance"]["local_score"]}


def cell(values: list[float | None]) -> str:
    known = [100 * value for value in values if value is not None]
    if len(known) < len(values):
        return "–"
    return f"{np.mean(known):.1f} ({', '.join(f'{value:.0f}' for value in known)})"


def caught_among(test: Result, wanted: Callable[[str], bool]) -> float | None:
    """The share of some classes' defective parts that is caught when 5% of the good ones are rejected."""
    own = [figures for name, figures in test["parts"]["by_class"].items() if wanted(name)]
    if any(figures["caught_at_5_percent"] is None for figures in own):
        return None
    return float(np.average([each["caught_at_5_percent"] for each in own], weights=[each["defective"] for each in own]))


def parts_by_referral(test: Result) -> Result:
    """The figures on parts of a model that `evaluate` gives only those of `--refer`."""
    recalls = test["novel_class_recall"] | {name: test["class_recall"][name] for name in test["referral"]["classes"]}
    caught = np.average(list(recalls.values()), weights=[test["class_images"][name] for name in recalls])
    by_class = {name: {"caught_at_5_percent": None} for name in recalls}
    return {"rejected": test["false_flag_rate"], "caught": caught, "caught_at_5_percent": None, "by_class": by_class}


def figures_of(result: Result) -> dict[str, float | None]:
    test, types = result["test"], result["types"]
    parts = test["parts"] = test.get("parts") or parts_by_referral(test)
    shared = {
        "Good rejected": parts["rejected"],
        "Caught": parts["caught"],
        "Caught at 5%": parts["caught_at_5_percent"],
    }
    if not types:
        return {"AUROC": test["auroc"], **shared, "Peak at the mask": test.get("maps", {}).get("peak_near_mask")}
    return shared | {
        "… of the labelled types": caught_among(test, lambda name: name in types),
        "… of the unseen types": caught_among(test, lambda name: name not in types),
        "Right class": test["balanced_accuracy"] if set(types) <= set(test["class_recall"]) else None,
    }


def print_tables(results: list[Result]) -> None:
    """Print a table for the tasks of one class, and one for those with types. A cell has the mean and each draw."""
    tables: dict[tuple[str, ...], dict[str, list[list[float | None]]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        figures = figures_of(result)
        tables[tuple(figures)][f"{result['task']}, {result['case']}"].append(list(figures.values()))
    for columns, rows in tables.items():
        print("\n| | " + " | ".join(columns) + " |\n|" + "---|" * (len(columns) + 1))
        for name, draws in sorted(rows.items()):
            print(f"| {name} | " + " | ".join(cell(list(column)) for column in zip(*draws, strict=True)) + " |")


def main(tasks: Path, out: Path, cases: list[str], names: list[str], settings: dict[str, Any]) -> None:
    out.mkdir(parents=True, exist_ok=True)
    results = []
    for case in cases:
        for task in sorted(tasks.iterdir()):
            name, types, file = task.name.rpartition("-")[0], defect_types(task), out / f"{task.name}-{case}.json"
            if (names and name not in names) or case == ("no-pool" if types else "good-alone"):
                continue
            if not file.exists():
                print(f"\n{task.name}, {case}", file=sys.stderr)
                with tempfile.TemporaryDirectory(dir=out) as scratch:
                    result = run_case(task, case, Path(scratch, "run"), settings)
                file.write_text(json.dumps(result | {"task": name, "case": case, "types": types}))
            results.append(json.loads(file.read_text()))
    print_tables(results)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", type=Path, help="has a folder NAME-DRAW for each task")
    parser.add_argument("out", type=Path)
    parser.add_argument("--case", action="append", choices=CASES, help="by default all")
    parser.add_argument("--task", action="append", default=[], metavar="NAME", help="by default all")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="such as data.image_size=448")
    given = parser.parse_args()
    changes = {key: yaml.safe_load(value) for key, _, value in (pair.partition("=") for pair in given.set)}
    main(given.tasks.absolute(), given.out.absolute(), given.case or list(CASES), given.task, changes)
