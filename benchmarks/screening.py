"""The default `fit` on real screening tasks, scored through its exported file. docs/research/results.md has the layout.

python benchmarks/screening.py TASKS OUT [--pool POOL]... [--set KEY=VALUE]...

Finished cases are skipped, so it can be stopped and started again. Give each `--set` an OUT of its own.
"""

import argparse
import csv
import json
import shutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from exported import Exported
from PIL import Image
from probes import probe_figures
from screening_tables import print_tables

import bdkeras
from bdkeras.data.listing import Labeled, list_labeled
from bdkeras.evaluation.metrics import class_numbers, open_set_metrics

POOLS = (
    "standard",
    "no novel images",
    "3% novel images",
    "long tail",
    "two classes, one label",
    "10% wrong labels",
    "no pool",
)
TAIL_RATIO = 20
NOISE_IMAGES = 100


@dataclass(frozen=True)
class Task:
    labeled: Labeled
    pool: Labeled
    test: Labeled


def read_task(folder: Path) -> Task:
    return Task(*(list_labeled([folder / part]) for part in ("labeled", "pool-truth.csv", "test")))


def varied(task: Task, pool: str) -> Task:
    generator, classes = np.random.default_rng(0), sorted({label for _, label in task.labeled})
    known, novel = ([pair for pair in task.pool if (pair[1] in classes) == wanted] for wanted in (True, False))
    if pool == "no pool":
        return replace(task, pool=[])
    if pool == "no novel images":
        return replace(task, pool=known)
    if pool == "3% novel images":
        return replace(task, pool=known + [novel[i] for i in generator.permutation(len(novel))[: len(known) * 3 // 97]])
    if pool == "long tail":
        for rank, name in enumerate(classes):
            members = [pair for pair in known if pair[1] == name]
            novel += members[: round(len(members) * TAIL_RATIO ** (-rank / (len(classes) - 1)))]
        return replace(task, pool=novel)
    if pool == "two classes, one label":
        parts = (task.labeled, task.pool, task.test)
        return Task(*([(path, classes[0] if name == classes[-1] else name) for path, name in part] for part in parts))
    if pool == "10% wrong labels":
        labeled = list(task.labeled)
        for index in generator.permutation(len(labeled))[: round(len(labeled) / 10)]:
            path, name = labeled[index]
            labeled[index] = (path, str(generator.choice([other for other in classes if other != name])))
        return replace(task, labeled=labeled)
    return task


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


def paths_of(images: Labeled) -> list[Path]:
    return [path for path, _ in images]


def run_case(task: Task, foreign: list[Path], noise: list[Path], out: Path, settings: dict[str, Any]) -> dict[str, Any]:
    with (out / "labels.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("path", "label"), *task.labeled])
    shutil.rmtree(out / "run", ignore_errors=True)
    run = bdkeras.fit(labeled=out / "labels.csv", unlabeled=paths_of(task.pool), out=out / "run", settings=settings)

    model = Exported(out / "run", out / "tokens")
    names, threshold = model.metadata.class_names, model.metadata.threshold
    labels, truth = (class_numbers([name for _, name in part], names) for part in (task.labeled, task.test))
    train, test = (model.tokens(paths_of(part))[:, 0] for part in (task.labeled, task.test))
    noise_flagged = model.run(noise)[1] > threshold
    return {
        "bdkeras": open_set_metrics(truth, *model.run(paths_of(task.test)), threshold, names),
        **probe_figures(train, labels, test, truth, names),
        "extra": {
            "noise": float(np.delete(noise_flagged, np.s_[4::5]).mean()),
            "blank": float(noise_flagged[4::5].mean()),
            "foreign": float(np.mean(model.run(foreign)[1] > threshold)),
            "true": float(np.mean([name not in names for _, name in task.pool])) if task.pool else None,
        },
        "calibration": run["calibration"],
        "findings": run["findings"],
    }


def main(tasks: Path, out: Path, pools: list[str], settings: dict[str, Any]) -> None:
    """Task folders are called NAME-LABELS-DRAW. The awkward pools are made from draw 0."""
    noise = write_noise(out / "noise")
    folders = {folder: folder.name.rsplit("-", 2) for folder in sorted(tasks.iterdir())}
    samples = {name: paths_of(read_task(folder).test)[::10] for folder, (name, _, _) in folders.items()}
    results = []
    for pool in pools:
        for folder, (name, labels, draw) in folders.items():
            if pool != "standard" and draw != "0":
                continue
            file = out / f"{folder.name}-{POOLS.index(pool)}.json"
            if not file.exists():
                print(f"\n{folder.name}, {pool}", file=sys.stderr)
                foreign = [path for other, paths in samples.items() if other != name for path in paths]
                result = run_case(varied(read_task(folder), pool), foreign, noise, out, settings)
                file.write_text(json.dumps(result | {"task": name, "labels": labels, "pool": pool}))
            results.append(json.loads(file.read_text()))
    print_tables(results)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--pool", action="append", choices=POOLS, help="the kinds of pool; by default all")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="such as profile=light")
    given = parser.parse_args()
    changes = {key: yaml.safe_load(value) for key, _, value in (pair.partition("=") for pair in given.set)}
    main(given.tasks.absolute(), given.out.absolute(), given.pool or list(POOLS), changes)
