"""Play a labeller who starts with no labels, through the real commands. docs/research/results.md has the figures.

python benchmarks/labeling_loop.py TASKS OUT [--repeats 2]

TASKS has a folder for each task, with unlabeled/, test/, and pool-truth.csv for the path and label of each pool image.
Three rounds of `suggest` and `fit` spend 6 labels a class. Beside them is one fit on as many random labels.
Finished commands are skipped, so it can be started again.
"""

import argparse
import csv
import json
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

BDKERAS = [sys.executable, "-m", "bdkeras"]
ROUNDS, LABELS_A_CLASS = 3, 6

Figures = dict[str, Any]


def run(*words: object) -> str:
    print("$ bdkeras", shlex.join(map(str, words)), file=sys.stderr)
    return subprocess.run([*BDKERAS, *map(str, words)], check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


def read_rows(file: Path) -> list[dict[str, str]]:
    with file.open(encoding="utf-8-sig", newline="") as lines:
        return list(csv.DictReader(lines))


def write_rows(file: Path, rows: list[dict[str, str]]) -> None:
    with file.open("w", encoding="utf-8", newline="") as lines:
        writer = csv.DictWriter(lines, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def fit_and_score(labels: list[Path], pool: Path, test: Path, out: Path) -> Figures:
    """Return a fit's figures on the test images. A class that it has no label of counts with a recall of 0."""
    file = out.with_suffix(".json")
    if not file.exists():
        flags = [word for source in labels for word in ("--labeled", source)]
        printed = run("fit", *flags, "--unlabeled", pool, "--out", out)
        info, result = json.loads(run("info", out, "--json")), json.loads(run("evaluate", out, test, "--json"))
        file.write_text(json.dumps({"printed": printed, "info": info, "test": result}))
    stored = json.loads(file.read_text())
    result, found = stored["test"], len(stored["info"]["class_names"])
    classes = found + len(result["novel_classes"])
    return {
        "recall": result["balanced_accuracy"] * found / classes,
        "recall, flags wrong": sum(result["class_recall"].values()) / classes,
        "found": found / classes,
        "flagged": result["false_flag_rate"],
        "accuracy": result["inlier_accuracy"],
        "range": stored["info"]["findings"].get("cross_validation", {}).get("accuracy_range"),
    }


def play(truth: dict[str, str], pool: Path, test: Path, out: Path) -> list[Figures]:
    """Label what `suggest` asks for, round by round."""
    count = len(set(truth.values())) * LABELS_A_CLASS // ROUNDS
    labels: list[Path] = []
    figures = []
    for number in range(1, ROUNDS + 1):
        picks = out / f"picks-{number}.csv"
        if not (picks.exists() and read_rows(picks)[0]["label"]):
            model = ["--model", out / f"round-{number - 1}"] if labels else []
            run("suggest", pool, *model, "--count", count, "--out", picks)
            write_rows(picks, [row | {"label": truth[Path(row["path"]).name]} for row in read_rows(picks)])
        labels.append(picks)
        figures.append(fit_and_score(labels, pool, test, out / f"round-{number}"))
    return figures


def random_labels(truth: dict[str, str], pool: Path, count: int, seed: int, file: Path) -> list[Path]:
    names = np.random.default_rng(seed).permutation(sorted(path.name for path in pool.iterdir()))[:count]
    write_rows(file, [{"path": str(pool / name), "label": truth[name]} for name in names])
    return [file]


def run_task(task: Path, out: Path, repeat: int) -> dict[str, list[Figures]]:
    truth = {Path(row["path"]).name: row["label"] for row in read_rows(task / "pool-truth.csv")}
    # `suggest` has no seed, so a repeat's pool lacks the images that earlier ones drew at random.
    earlier = [file for number in range(repeat) for file in (out / str(number)).glob("picks-*.csv")]
    drawn = {Path(row["path"]).name for file in earlier for row in read_rows(file) if row["how_picked"] == "random"}
    out, test = out / str(repeat), task / "test"
    (pool := out / "pool").mkdir(parents=True, exist_ok=True)
    for name in truth.keys() - drawn - {path.name for path in pool.iterdir()}:
        (pool / name).symlink_to(task / "unlabeled" / name)

    count = len(set(truth.values())) * LABELS_A_CLASS
    results = {"suggested": play(truth, pool, test, out)}
    labels = random_labels(truth, pool, count, repeat, out / "random.csv")
    results["random"] = [fit_and_score(labels, pool, test, out / "random")]
    return results


def print_tables(results: dict[str, list[dict[str, list[Figures]]]]) -> None:
    ways = list(next(iter(results.values()))[0])
    for figure in ("recall", "recall, flags wrong", "found"):
        print(f"\n| {figure} | {' | '.join(results)} | mean |\n|{'---|' * (len(results) + 2)}")
        for way in ways:
            means = [np.mean([repeat[way][-1][figure] for repeat in repeats]) for repeats in results.values()]
            print(f"| {way} | {' | '.join(f'{100 * mean:.1f}' for mean in [*means, np.mean(means)])} |")
    print("\n| Task | Repeat | Round | Known flagged | True accuracy | Printed range | Held |\n" + "|---" * 7 + "|")
    for task, repeats in results.items():
        for repeat, result in enumerate(repeats):
            for number, row in enumerate(result["suggested"], 1):
                low, high = row["range"] or (np.nan, np.nan)
                cells = [f"{row['flagged']:.1%}", f"{row['accuracy']:.1%}", f"{low:.0%} to {high:.0%}"]
                print(f"| {task} | {repeat} | {number} | {' | '.join(cells)} | {low <= row['accuracy'] <= high} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--repeats", type=int, default=2)
    given = parser.parse_args()
    tasks = sorted(given.tasks.absolute().iterdir())
    by_task: dict[str, list[dict[str, list[Figures]]]] = {task.name: [] for task in tasks}
    for repeat in range(given.repeats):
        for task in tasks:
            by_task[task.name].append(run_task(task, given.out.absolute() / task.name, repeat))
    print_tables(by_task)
