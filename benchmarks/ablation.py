"""What each part of the default estimator adds, with each kind of pool. TASKS is as for screening.py.

python benchmarks/ablation.py TASKS OUT [--pool POOL]...

It fits the screener to cached features, with one part left out at a time, and with no folds or export.
Finished cases are skipped.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
from screening_tasks import LAID_OUT, Task, cases_of, paths_of

from bdkeras.config.resolving import resolve
from bdkeras.data.dataset import content_keys
from bdkeras.data.listing import Labeled
from bdkeras.data.training_set import TrainingSet
from bdkeras.devices.choosing import choose_devices
from bdkeras.evaluation.metrics import class_numbers, open_set_metrics
from bdkeras.features.encoders import open_encoder
from bdkeras.screener.config import ScreenerConfig
from bdkeras.screener.fitting import fit_screener
from bdkeras.screener.heads import HeadTrainer, default_steps

POOLS = (*LAID_OUT, "none", "10% wrong labels")
WHOLE = "All parts"
# The constants that leave each part out.
OF_LABELS: dict[str, dict[str, Any]] = {
    "Both distances' penalty": {"distance.penalty": 0},
    "Its division by the mean distance": {"distance.power": 0},
    "The plain distance, far out": {"distance.far": 1e6},
    "Whitening": {"distance.shrinkage": 1e6},
    "Layer weights": {"distance.layer_ratios": (0.63,)},
    "Leaving out wrong labels": {"wrong_label_share": 0},
}
OF_POOL: dict[str, dict[str, Any]] = {
    "Members": {"pseudo_labels.sure": 1},
    "Kernel score": {"kernel_score.penalty": 0},
    "Smoothing": {"pseudo_labels.smoothing.share": 0},
    "Judging a crowded class apart": {"pseudo_labels.crowding": 1e6},
}
SETTINGS = resolve(None, {})


def config_with(changes: dict[str, Any]) -> ScreenerConfig:
    values = ScreenerConfig.of(SETTINGS).model_dump()
    for key, value in changes.items():
        *sections, name = key.split(".")
        section = values
        for part in sections:
            section = section[part]
        section[name] = value
    return ScreenerConfig(**values)


def run_case(task: Task) -> dict[str, list[float]]:
    devices = choose_devices(SETTINGS.train)
    _, cache = open_encoder(SETTINGS.pretrained_weights(), SETTINGS, devices)

    def tokens_of(images: Labeled, by_key: bool = False) -> np.ndarray:
        keys = content_keys(paths_of(images))
        cache.add_files(keys)
        return cache.tokens_of(sorted(keys.values()) if by_key else [keys[path] for path in paths_of(images)])

    names = sorted({name for _, name in task.labeled})
    labels, truth = (class_numbers([name for _, name in part], names) for part in (task.labeled, task.test))
    tokens = [tokens_of(task.labeled), *([tokens_of(task.pool, by_key=True)] if task.pool else [])]
    data, test = TrainingSet(np.concatenate(tokens), labels, np.full(len(labels), "given")), tokens_of(task.test)
    trainer = HeadTrainer.of(SETTINGS, data, default_steps(SETTINGS, len(names)), devices)
    figures = {}
    variants: dict[str, dict[str, Any]] = {WHOLE: {}, **OF_LABELS, **(OF_POOL if task.pool else {})}
    for part, changes in variants.items():
        outputs = fit_screener(config_with(changes), data, trainer).predict(test)
        metrics = open_set_metrics(truth, outputs["scores"], outputs["novelty"], 0, names)
        figures[part] = [100 * (metrics[name] or 0) for name in ("inlier_accuracy", "auroc")]
    return figures


def cell(cases: list[dict[str, list[float]]], part: str) -> str:
    if part not in cases[0]:
        return ""
    whole, without = (np.mean([case[name] for case in cases], axis=0) for name in (WHOLE, part))
    return (
        " / ".join(f"{value:.1f}" for value in whole) if part == WHOLE else "{:+.1f} / {:+.1f}".format(*whole - without)
    )


def main(tasks: Path, out: Path, pools: list[str]) -> None:
    out.mkdir(parents=True, exist_ok=True)
    results: dict[str, list[dict[str, list[float]]]] = {pool: [] for pool in pools}
    for pool in pools:
        for folder, task in cases_of(tasks, pool):
            if task.main:
                if not (file := out / f"{folder.name}-{pool}.json").exists():
                    file.write_text(json.dumps(run_case(task)))
                results[pool].append(json.loads(file.read_text()))
    print("| Part |", " | ".join(pools), "|\n" + "|---" * (1 + len(pools)) + "|")
    for part in (WHOLE, *OF_LABELS, *OF_POOL):
        print("|", " | ".join([part, *(cell(cases, part) for cases in results.values())]), "|")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--pool", action="append", choices=POOLS, help="the kinds of pool; by default all")
    given = parser.parse_args()
    main(given.tasks.absolute(), given.out.absolute(), given.pool or list(POOLS))
