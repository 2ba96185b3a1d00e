"""The default `fit` on real screening tasks, scored through its exported file. docs/research/results.md has the layout.

python benchmarks/screening.py TASKS OUT [--pool POOL]... [--set KEY=VALUE]...

Finished cases are skipped, so it can be stopped and started again. Several can run at once on different pools.
Give each `--set` an OUT of its own.
"""

import argparse
import csv
import json
import sys
import tempfile
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
import yaml
from exported import Exported
from PIL import Image
from probes import probe_figures
from screening_tables import print_tables
from screening_tasks import POOLS, Task, cases_of, paths_of, read_task

import bdkeras
from bdkeras.evaluation.metrics import class_numbers, open_set_metrics

NOISE_IMAGES = 100


def write_noise(folder: Path) -> list[Path]:
    """Uniform, Gaussian, salt-and-pepper and grey noise, and blank frames, at several sizes."""
    folder.mkdir(parents=True, exist_ok=True)
    generator = np.random.default_rng(0)
    for index in range(NOISE_IMAGES):
        shape = (side := int(generator.choice([32, 64, 224])), side, 3)
        kinds = (
            generator.uniform(0, 256, shape),
            generator.normal(128, 64, shape),
            generator.integers(0, 2, shape) * 255,
            generator.uniform(0, 256, (side, side, 1)) * np.ones(3),
            np.full(shape, generator.choice([0, 128, 255])),
        )
        Image.fromarray(kinds[index % 5].clip(0, 255).astype(np.uint8)).save(folder / f"{index:03d}.png")
    return sorted(folder.iterdir())


def run_case(task: Task, foreign: list[Path], noise: list[Path], out: Path, settings: dict[str, Any]) -> dict[str, Any]:
    with (out / "labels.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("path", "label"), *task.labeled])
    began = monotonic()
    run = bdkeras.fit(labeled=out / "labels.csv", unlabeled=paths_of(task.pool), out=out / "run", settings=settings)
    seconds = monotonic() - began

    model = Exported(out / "run", out / "tokens")
    names, threshold = model.metadata.class_names, model.metadata.threshold
    labels, truth = (class_numbers([name for _, name in part], names) for part in (task.labeled, task.test))
    train, test = (model.tokens(paths_of(part))[:, 0] for part in (task.labeled, task.test))
    scores, novelty = model.run(paths_of(task.test))
    of_main = np.array([name == task.main or name not in names for _, name in task.test])
    noise_flagged = model.run(noise)[1] > threshold
    known_in_pool = [path for path, name in task.pool if name in names]
    return {
        "bdkeras": open_set_metrics(truth, scores, novelty, threshold, names),
        "main": task.main and open_set_metrics(truth[of_main], scores[of_main], novelty[of_main], threshold, names),
        **probe_figures(train, labels, test, truth, names),
        "extra": {
            "noise": float(np.delete(noise_flagged, np.s_[4::5]).mean()),
            "blank": float(noise_flagged[4::5].mean()),
            "foreign": float(np.mean(model.run(foreign)[1] > threshold)),
            "true": 1 - len(known_in_pool) / len(task.pool) if task.pool else None,
            "pool_flagged": float(np.mean(model.run(known_in_pool)[1] > threshold)) if task.pool else None,
        },
        "seconds": seconds,
        "calibration": run["calibration"],
        "findings": run["findings"],
    }


def results_of(tasks: Path, out: Path, pools: list[str], settings: dict[str, Any]) -> list[dict[str, Any]]:
    """Run the cases that `out` lacks, and return the results of all."""
    out.mkdir(parents=True, exist_ok=True)
    samples = {
        folder.name.rsplit("-", 2)[0]: paths_of(read_task(folder).test)[::10] for folder in tasks.glob("balanced/*-0")
    }
    results = []
    for pool in pools:
        for folder, task in cases_of(tasks, pool):
            name, file = folder.name.rsplit("-", 2)[0], out / f"{folder.name}-{POOLS.index(pool)}.json"
            if not file.exists():
                print(f"\n{folder.name}, {pool}", file=sys.stderr)
                foreign = [path for other, paths in samples.items() if other != name for path in paths]
                with tempfile.TemporaryDirectory(dir=out) as scratch:
                    result = run_case(task, foreign, write_noise(Path(scratch, "noise")), Path(scratch), settings)
                file.write_text(json.dumps(result | {"task": name, "case": folder.name, "pool": pool}))
            results.append(json.loads(file.read_text()))
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--pool", action="append", choices=POOLS, help="the kinds of pool; by default all")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="such as profile=strong")
    given = parser.parse_args()
    changes = {key: yaml.safe_load(value) for key, _, value in (pair.partition("=") for pair in given.set)}
    print_tables(results_of(given.tasks.absolute(), given.out.absolute(), given.pool or list(POOLS), changes))
