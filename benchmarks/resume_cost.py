"""What `predict --resume` costs on unchanged files: python benchmarks/resume_cost.py MODEL IMAGES WORK [CHECKOUT]

IMAGES is a folder of real pictures, from which the test files are made in WORK. CHECKOUT is another version of this
repository to compare with. It needs Linux or macOS.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from statistics import median
from time import perf_counter

from predict_cost import jpeg, made

FILES = 50_000
REPEATS = 7
COUNTING_OPENS = """
import atexit, sys
opened = []
sys.addaudithook(lambda event, details: event == "open" and str(details[0]).endswith(".jpg") and opened.append(0))
atexit.register(lambda: print(len(opened)))
"""


def resume(checkout: Path, model: Path, folder: Path, rows: Path, before: str = "") -> tuple[float, float, str]:
    """Run one job, and return its seconds, its peak megabytes and what it printed."""
    command = [sys.executable, "-c", f"{before}\nfrom bdscreen.cli import main; main()", model, folder]
    began = perf_counter()
    job = subprocess.Popen(
        [*map(str, command), "--out", str(rows), "--resume"],
        env=os.environ | {"PYTHONPATH": str(checkout / "app")},
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    )
    assert job.stdout
    printed = job.stdout.read().strip()
    _, status, usage = os.wait4(job.pid, 0)
    assert status == 0
    return perf_counter() - began, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10), printed


def main(model: Path, images: Path, work: Path, other: Path | None) -> None:
    folder = made(work / "resume", images, FILES, lambda image: jpeg(image.resize((32, 32))))[0].parent
    checkouts = [Path(__file__).resolve().parents[1], *filter(None, [other])]
    jobs = [(checkout, model, folder, work / f"rows-{number}.csv") for number, checkout in enumerate(checkouts)]
    for job in jobs:
        job[-1].unlink(missing_ok=True)
        print(f"{job[0]}: the first job takes {resume(*job)[0]:.1f} s")
    rounds = [[resume(*job) for job in jobs] for _ in range(REPEATS)]  # In turns, so that a busy spell slows both.
    for job, results in zip(jobs, zip(*rounds, strict=True), strict=True):
        seconds, megabytes, _ = zip(*results, strict=True)
        opened = resume(*job, before=COUNTING_OPENS)[2]
        print(
            f"{job[0]}: resuming takes {median(seconds):.2f} s and {max(megabytes):.0f} MB, and opens {opened} images"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "images", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("other", type=Path, nargs="?", metavar="checkout")
    main(**vars(parser.parse_args()))
