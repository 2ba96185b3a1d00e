"""Time a whole default `fit` from the cache, in turns with an earlier revision's.

python benchmarks/round_time.py TASK [--against REVISION] [--turns N]

TASK has `labeled/` and `unlabeled/`. Each side first fits it once untimed, which encodes what its cache lacks.
Needs git, and Linux or macOS for the CPU time.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from time import perf_counter

CHECKOUT = Path(__file__).resolve().parents[1]


def unpack(revision: str, folder: Path) -> Path:
    """Write a revision's files to a new folder, and return that."""
    archive = subprocess.run(["git", "archive", revision], cwd=CHECKOUT, stdout=subprocess.PIPE, check=True).stdout
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


def timed_fit(code: Path, task: Path) -> tuple[float, float]:
    """Fit the task with the packages in the folder `code`. Return the seconds on the clock, and those of the CPU."""
    # An installed package has its bytecode, which the untimed fit writes here.
    environment = os.environ | {"PYTHONPATH": f"{code}{os.pathsep}{code / 'app'}", "PYTHONDONTWRITEBYTECODE": ""}
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--labeled", task / "labeled", "--unlabeled", task / "unlabeled", "--out", Path(folder, "run")]
        before, began = os.times(), perf_counter()
        # -P keeps the working directory, which may be a checkout too, off the path.
        command = [sys.executable, "-P", "-m", "bdkeras", "fit", *map(str, flags)]
        result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        seconds, after = perf_counter() - began, os.times()
    if result.returncode:
        sys.exit(f"The fit with {code} failed:\n{result.stderr}")
    return seconds, after.children_user + after.children_system - before.children_user - before.children_system


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", type=Path)
    parser.add_argument("--against", default="1ec7158", metavar="REVISION")
    parser.add_argument("--turns", type=int, default=5, metavar="N")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        sides = {arguments.against: unpack(arguments.against, Path(folder, "code")), "This checkout": CHECKOUT}
        for code in sides.values():
            timed_fit(code, arguments.task)
        turns = [[timed_fit(code, arguments.task) for code in sides.values()] for _ in range(arguments.turns)]

    print("| Code | Median | Range | Median CPU time |\n|---|---|---|---|")
    medians = []
    for name, fits in zip(sides, zip(*turns, strict=True), strict=True):
        clock, cpu = zip(*fits, strict=True)
        medians.append((median(clock), median(cpu)))
        print(f"| {name} | {median(clock):.1f} s | {min(clock):.1f} to {max(clock):.1f} s | {median(cpu):.1f} s |")
    (old_clock, old_cpu), (clock, cpu) = medians
    print(f"| Ratio | {clock / old_clock:.2f} | | {cpu / old_cpu:.2f} |")


if __name__ == "__main__":
    main()
