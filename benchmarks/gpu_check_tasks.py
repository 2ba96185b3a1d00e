"""The tasks of gpu_check.py. Each runs in a process of its own, and prints its result as JSON.

python gpu_check_tasks.py TASK tiny|full [ARGUMENTS]
"""

import json
import math
import os
import signal
import sys
import threading
from importlib import metadata
from pathlib import Path
from time import monotonic, sleep
from typing import Any

import numpy as np
from train_speed import TINY_SIZES, is_comparable, made_up_job, our_step, peer_step, size_settings

from bdkeras import Error
from bdkeras.config.resolving import resolve
from bdkeras.methods import METHODS
from bdkeras.pipeline.run import fit_run
from bdkeras.runs.folder import RunFolder
from bdkeras.runtime import load_keras
from bdscreen.model.sessions import Device

PUBLISHED_SIZES = [28, 2, 64, 448]
# Enough for each of a method's stages to have some.
STEPS_OF_A_METHOD = 48
FIGURES = ("inlier_accuracy", "overall_accuracy", "auroc")
SCORINGS = 16

Result = dict[str, Any]


def device_for(tiny: bool) -> Device:
    """Return what every task asks for, so that none falls back to the CPU and is taken for the GPU's work."""
    return "auto" if tiny else "gpu"


def machine(tiny: bool) -> Result:
    """Name the device and the versions, and list the methods."""
    from bdkeras.devices.choosing import choose_devices

    devices = choose_devices(resolve("cifar10", {}).train, device_for(tiny))
    versions = {name: metadata.version(name) for name in ("jax", "keras")}
    return {"device": devices.description, "bfloat16": devices.bfloat16, **versions, "methods": list(METHODS)}


def method(tiny: bool, name: str) -> Result:
    """Take a small network through all of a method's stages, with the device's own settings, and then run it."""
    settings = size_settings(10, 1, 8, 16) | {"method": name, "data.image_size": 8 if tiny else 32}
    job = made_up_job(None, settings | ({"augment.operations": 0} if tiny else {}), STEPS_OF_A_METHOD, device_for(tiny))
    losses = [logs["loss"] for logs in job.run()]
    scores = job.devices.runner(job.classifier())(job.dataset.inputs[:8])["scores"]
    if not np.isfinite([*losses, *scores.flat]).all():
        raise Error("A loss or a score is not finite.")
    return {"steps": len(losses), "first_loss": losses[0], "last_loss": losses[-1]}


def speed(tiny: bool) -> Result:
    """Time a step of the `cifar10` recipe, and the PyTorch peer's."""
    sizes = TINY_SIZES if tiny else PUBLISHED_SIZES
    seconds, _, on_gpu = our_step(size_settings(*sizes), device_for(tiny))
    peer = peer_step(sys.executable, sizes, on_gpu)
    ratio = {"ratio": peer["seconds"] / seconds} if is_comparable(peer, on_gpu) else {}
    return {"seconds": seconds, "peer": peer} | ratio


def train(tiny: bool, images: str, out: str, steps: str, until: str, seconds: str) -> Result:
    """Go on training the authors' network, in the device's own precision, until a step or a time is reached."""
    from bdkeras.runs.metrics_log import read_metrics

    settings = {f"data.{part}": Path(images, part) for part in ("labeled", "unlabeled", "test")}
    # A multiple of the steps in one call to a GPU, so that scoring cuts no call short.
    test_every = 16 * math.ceil(int(steps) / SCORINGS / 16)
    overrides = {**settings, "steps": int(steps), "train.precision": "auto", "train.test_every": test_every}
    run, deadline = RunFolder(out), monotonic() + float(seconds)

    def stop_when_due() -> None:
        while monotonic() < deadline and not any(int(until) <= row["step"] for row in read_metrics(run.metrics)):
            sleep(1)
        # The last piece goes on to its scoring, for which the time limit leaves room.
        if not any(row["step"] == int(steps) for row in read_metrics(run.metrics)):
            os.kill(os.getpid(), signal.SIGTERM)

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    threading.Thread(target=stop_when_due, daemon=True).start()
    result: Result = {}
    try:
        resolved = resolve("cifar10-authors", overrides | (size_settings(*TINY_SIZES) if tiny else {}))
        findings: Any = fit_run(
            resolved, run, overwrite=False, began=monotonic(), keep_model=False, device=device_for(tiny)
        )
        result["final"] = {name: findings["test"][name] for name in FIGURES}
    except KeyboardInterrupt:
        run.remove_scratch()  # The decoded images are large, and the folder may have to travel.
    rows = read_metrics(run.metrics)
    result["step"] = rows[-1]["step"] if rows else 0
    if scored := [row for row in rows if "test_auroc" in row]:
        result["latest"] = {"step": scored[-1]["step"]} | {name: scored[-1][f"test_{name}"] for name in FIGURES}
    return result


if __name__ == "__main__":
    task, size, *arguments = sys.argv[1:]
    tasks: dict[str, Any] = {"machine": machine, "method": method, "speed": speed, "train": train}
    try:
        load_keras()
        print(json.dumps(tasks[task](size == "tiny", *arguments)))
    except Error as error:
        sys.exit(str(error))
