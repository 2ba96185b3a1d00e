"""Check a GPU on JAX, in pieces of under 9 minutes. Each call runs the next piece, and updates results.json.

The first piece takes a few steps of every method, and times a step beside PyTorch's. The others train BDMatch on the
packed images. This runs from the folder that pack_gpu_check.py writes, as its run.sh.
"""

import argparse
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import monotonic
from typing import Any

CODE = Path(__file__).resolve().parent
# A task is asked to stop at the first of these, and killed at the second.
PIECE_SECONDS, LAST_SECOND = 490, 530
# Of each piece of training, the rest goes on reading the images, compiling and scoring.
TRAINING_SECONDS, TINY_TRAINING_SECONDS = 360, 4
PUBLISHED = {"steps": 262_144, "inlier_accuracy": 0.9386, "overall_accuracy": 0.7981}
CORES_FOR_A_METHOD, MOST_METHODS_AT_ONCE = 2, 6
TOO_SLOW = {"error": "It did not end within a whole piece."}

Result = dict[str, Any]


class Piece:
    """One call's work: tasks in processes of their own, so that one which aborts or hangs costs nothing else."""

    def __init__(self, folder: Path, work: Path, tiny: bool) -> None:
        self._began = monotonic()
        self._folder, self._work, self._tiny = folder, work, tiny
        self._file = folder / "results.json"
        self.results: Result = json.loads(self._file.read_bytes()) if self._file.exists() else {"tiny": tiny}
        if self.results["tiny"] != tiny:
            sys.exit(f"{folder} holds a check of the other size. Give another folder as --results.")
        for wheel in (CODE.parent / "wheels").glob("*.whl"):
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(work / "site")

    def run(self, pieces: int) -> None:
        """Do the next piece's work."""
        results = self.results
        if "machine" not in results:
            machine = self._task("machine")
            if not machine or "error" in machine:
                sys.exit(machine["error"] if machine else "JAX did not start in time.")
            results |= {"machine": machine, "methods": dict.fromkeys(machine.pop("methods"))}
        if None in results["methods"].values() or "speed" not in results:
            self._check_methods_and_speed()
        elif not is_over(results):
            self._train(pieces)

    def _check_methods_and_speed(self) -> None:
        methods = self.results["methods"]
        waiting = [name for name, result in methods.items() if result is None]
        # Most of a method's time is compiling, on the CPU.
        at_once = min(MOST_METHODS_AT_ONCE, max(2, len(os.sched_getaffinity(0)) // CORES_FOR_A_METHOD))
        with ThreadPoolExecutor(at_once) as pool:
            for name, result in zip(waiting, pool.map(lambda name: self._task("method", name), waiting), strict=True):
                methods[name] = result
                self._save()
        # What runs out of time is tried again in the next piece, unless it has had this whole one.
        if waiting:
            methods[waiting[0]] = methods[waiting[0]] or TOO_SLOW
        if speed := self._task("speed") or (None if waiting else TOO_SLOW):
            self.results["speed"] = speed
        self._save()

    def _train(self, pieces: int) -> None:
        """Train up to this piece's share of the steps. Their number is settled once, as the schedule depends on it."""
        seconds = pieces * (TINY_TRAINING_SECONDS if self._tiny else TRAINING_SECONDS)
        steps = min(PUBLISHED["steps"], max(pieces, int(seconds / self.results["speed"]["seconds"])))
        plan = {"steps": steps, "pieces": pieces, "pieces_run": 0, "step": 0, "published": PUBLISHED}
        training = self.results.setdefault("training", plan)
        training.pop("error", None)  # A piece that failed is tried again, from the last checkpoint.
        self._save()
        with tarfile.open(CODE.parent / "images.tar.xz") as archive:
            archive.extractall(self._work / "images", filter="data")
        until = training["steps"] * (training["pieces_run"] + 1) // training["pieces"]
        seconds_left = PIECE_SECONDS - (monotonic() - self._began)
        places = (self._work / "images", self._folder / "run")
        result = self._task("train", *places, training["steps"], until, seconds_left)
        training |= {"pieces_run": training["pieces_run"] + 1, **(result or TOO_SLOW)}
        self._save()

    def _task(self, name: str, *arguments: object) -> Result | None:
        """Run one of gpu_check_tasks.py's functions. Return its result, or its `error`; or None if time ran out."""
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, [str(self._work / "site"), os.environ.get("PYTHONPATH")])),
            "KERAS_BACKEND": "jax",
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # Several tasks share the GPU, and so does the peer.
        }
        words = [CODE / "gpu_check_tasks.py", name, "tiny" if self._tiny else "full", *arguments]
        print(f"{monotonic() - self._began:3.0f} s: {name} {arguments[0] if name == 'method' else ''}", flush=True)
        try:
            task = subprocess.run(
                [sys.executable, *map(str, words)],
                env=environment,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=LAST_SECOND - (monotonic() - self._began),
                check=False,
            )
        except subprocess.TimeoutExpired:
            return None
        if task.returncode:
            if "Traceback" in task.stderr:
                print(task.stderr, file=sys.stderr)
            return {"error": "".join(task.stderr.strip().splitlines()[-1:]) or f"Exit status {task.returncode}."}
        return json.loads(task.stdout.splitlines()[-1])

    def _save(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        temporary = self._file.with_suffix(".partial")
        temporary.write_text(json.dumps(self.results, indent=1) + "\n")
        temporary.replace(self._file)


def errors_in(results: Result) -> dict[str, str]:
    parts = {**results["methods"], "speed": results.get("speed"), "training": results.get("training")}
    return {name: part["error"] for name, part in parts.items() if part and "error" in part}


def is_over(results: Result) -> bool:
    """Tell whether another piece would have nothing to do."""
    return "final" in results.get("training", {}) or "speed" in errors_in(results)


def report(results: Result) -> None:
    passed = [name for name, result in results["methods"].items() if result and "error" not in result]
    print(f"On {results['machine']['device']}, {len(passed)} of {len(results['methods'])} methods have passed.")
    for name, error in errors_in(results).items():
        print(f"FAILED {name}: {error}")
    if "seconds" in (speed := results.get("speed", {})):
        reason = speed["peer"].get("error", "it ran on another device")
        beside = f"{speed['ratio']:.2f} times PyTorch's pace" if "ratio" in speed else f"no PyTorch figure ({reason})"
        print(f"A step takes {1000 * speed['seconds']:.1f} ms: {beside}.")
    if training := results.get("training"):
        print(f"Training is at step {training['step']:,} of {training['steps']:,}.")
        for name, key in (("So far", "latest"), ("At the end", "final"), ("Published for CIFAR-10 6/4", "published")):
            if figures := training.get(key):
                print(f"{name}: {figures['inlier_accuracy']:.2%} inlier, {figures['overall_accuracy']:.2%} overall.")
    print("The check is over." if is_over(results) else "Run the same command again for the next piece.")


def main(results: Path, pieces: int, all_pieces: bool, tiny: bool) -> int:
    if pieces < 1:
        sys.exit("--pieces must be at least 1.")
    while True:
        with tempfile.TemporaryDirectory() as work:
            piece = Piece(results.absolute(), Path(work), tiny)
            piece.run(pieces)
        report(piece.results)
        if not all_pieces or is_over(piece.results) or "training" in errors_in(piece.results):
            return 1 if errors_in(piece.results) else 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser("run.sh", description=__doc__)
    parser.add_argument("--pieces", type=int, default=2, help="how many to train for, fixed once training begins (2)")
    parser.add_argument(
        "--results", type=Path, default=CODE.parent / "results", help="where each piece leaves its work"
    )
    parser.add_argument("--all", dest="all_pieces", action="store_true", help="go on to the last piece")
    parser.add_argument("--tiny", action="store_true", help="only see that it runs, on a CPU if need be")
    sys.exit(main(**vars(parser.parse_args())))
