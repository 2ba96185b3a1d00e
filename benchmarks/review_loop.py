"""Play a reviewer who has time for 20 images, through the real commands.

    python benchmarks/review_loop.py TASK... --out DIR

Each TASK has labeled/, unlabeled/, test/ and pool-truth.csv. After a first `fit`, each round runs `predict --review
--top 20 --fill` on the pool, answers from pool-truth.csv, and runs `update`.
An image of no known class is answered "novel", so the
test images' classes stay as they are. It resumes where it was stopped.
"""

import argparse
import csv
import json
import re
import subprocess
import sys
from pathlib import Path
from statistics import mean
from typing import Any

STATED = re.compile(r"False alarms: about (\d+) of \d+ \(90% range: (\d+) to (\d+)\)")


def bdkeras(*words: object) -> subprocess.CompletedProcess[str]:
    done = subprocess.run([sys.executable, "-m", "bdkeras", *map(str, words)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done


def rows_of(file: Path) -> list[dict[str, str]]:
    with file.open(encoding="utf-8-sig", newline="") as lines:
        return list(csv.DictReader(lines))


def reviewed(run: Path, task: Path, answers: Path, flags: list[object]) -> dict[str, Any]:
    """Screen the pool, write the filled-in list as `answers`, and return how the list did."""
    known = {folder.name for folder in (task / "labeled").iterdir()}
    truth = {Path(row["path"]).name: row["label"] for row in rows_of(task / "pool-truth.csv")}
    blank, rows = answers.with_name("review.csv"), run.with_name(f"{run.name}-rows.csv")
    said = bdkeras("predict", run, task / "unlabeled", "--out", rows, "--review", blank, *flags).stderr
    listed = rows_of(blank)
    for row in listed:
        name = truth[Path(row["path"]).name]
        row["label"] = name if name in known else "novel"
    with answers.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(listed[0]) if listed else ["path", "label"])
        writer.writeheader()
        writer.writerows(listed)
    stated = STATED.search(said)
    return {
        "listed": len(listed),
        "novel": sum(row["label"] == "novel" for row in listed),
        "novel_share_of_pool": mean(name not in known for name in truth.values()),
        "stated": stated and list(map(int, stated.groups())),
    }


def played(task: Path, out: Path, rounds: int, flags: list[object]) -> list[dict[str, Any]]:
    """Return each run's test figures, and for all but the first the list that led to it."""
    out.mkdir(parents=True, exist_ok=True)
    results = []
    for number in range(rounds + 1):
        run, before, kept = out / f"run-{number}", out / f"run-{number - 1}", out / f"round-{number}.json"
        if not kept.exists():
            result, answers = {}, out / f"answers-{number}.csv"
            if number == 0:
                bdkeras("fit", "--labeled", task / "labeled", "--unlabeled", task / "unlabeled", "--out", run)
            elif (result := reviewed(before, task, answers, flags))["listed"]:
                bdkeras("update", before, "--labeled", answers, "--out", run)
            else:
                run.symlink_to(before.name)
            result["test"] = json.loads(bdkeras("evaluate", run, task / "test", "--json").stdout)
            kept.write_text(json.dumps(result))
        results.append(json.loads(kept.read_text()))
    return results


def stated_range(result: dict[str, Any]) -> str:
    return "{1} to {2}".format(*result["stated"]) if result["stated"] else "none"


def report(results: dict[str, list[dict[str, Any]]]) -> None:
    print("| Task | AUROC by round | Known images flagged | Novel of listed | False alarms (stated range) |")
    print("|---|---|---|---|---|")
    for name, rounds in results.items():
        columns = (
            [f"{100 * each['test']['auroc']:.1f}" for each in rounds],
            [f"{each['test']['false_flag_rate']:.1%}" for each in rounds],
            [f"{each['novel']} of {each['listed']}" for each in rounds[1:]],
            [f"{each['listed'] - each['novel']} ({stated_range(each)})" for each in rounds[1:]],
        )
        print(f"| {name} | {' | '.join(', '.join(cells) for cells in columns)} |")
    firsts = [rounds[1] for rounds in results.values()]
    lift = mean(each["novel"] / max(each["listed"], 1) / each["novel_share_of_pool"] for each in firsts)
    gains = [100 * (rounds[-1]["test"]["auroc"] - rounds[0]["test"]["auroc"]) for rounds in results.values()]
    lists = [each for rounds in results.values() for each in rounds[1:] if each["listed"]]
    stated = [each for each in lists if each["stated"]]
    held = sum(each["stated"][1] <= each["listed"] - each["novel"] <= each["stated"][2] for each in stated)
    print(f"\nThe first list holds {lift:.1f} times the novel images that chance would.")
    print(f"The AUROC changes by {mean(gains):+.1f} points on average, and by {min(gains):+.1f} at worst.")
    print(f"Of {len(lists)} lists, {len(stated)} state a range of false alarms, and it holds for {held}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="+", type=Path, metavar="TASK")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--top", type=int, default=20)
    parser.add_argument("--no-fill", action="store_true", help="review only what is flagged")
    given = parser.parse_args()
    flags = ["--top", given.top, *["--fill"] * (not given.no_fill)]
    report({task.name: played(task, given.out / task.name, given.rounds, flags) for task in given.tasks})


if __name__ == "__main__":
    main()
