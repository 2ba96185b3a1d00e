"""A training step of `cifar10` or `cifar10-cpu` beside the PyTorch peer's, and the augmentation beside keras-cv's.

python benchmarks/train_speed.py [--peer-python PYTHON] [--batch LABELED UNLABELED] [--tiny]
python benchmarks/train_speed.py [--peer-python PYTHON] --cpu-recipe
"""

import argparse
import os
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np

from bdkeras.augment.views import PixelViews
from bdkeras.config.resolving import resolve
from bdkeras.data.batches import Stream
from bdkeras.data.dataset import Dataset
from bdkeras.runtime import backend_name, load_keras
from bdscreen.model.sessions import Device

if TYPE_CHECKING:
    from bdkeras.training.job import Job

IMAGES = np.random.default_rng(0).integers(0, 256, (2048, 32, 32, 3), dtype=np.uint8)
TINY_SIZES = [10, 1, 2, 4]
# For the CPU recipe, whose steps are short enough to time many.
ROUNDS, STEPS_IN_A_ROUND = 3, 150


def made_up_job(recipe: str | None, overrides: dict[str, Any], steps: int, device: Device = "auto") -> "Job":
    """A job on noise, with CIFAR-10 6/4's number of classes and labels."""
    from bdkeras.devices.choosing import choose_devices
    from bdkeras.networks.trunks import scratch_trunk
    from bdkeras.training.job import Job

    settings = resolve(recipe, overrides)
    images = IMAGES[:, : settings.image_size, : settings.image_size]
    labeled = Stream(np.arange(150), {"label": np.arange(150, dtype=np.int32) % 6})
    dataset = Dataset(images, list("abcdef"), labeled, Stream(np.arange(150, len(IMAGES))))
    return Job(settings, scratch_trunk(settings), dataset, steps, choose_devices(settings.train, device))


def our_step(overrides: dict[str, Any], device: Device = "auto") -> tuple[float, str, bool]:
    """Seconds, the devices' description, and whether they are GPUs."""
    job = made_up_job("cifar10", overrides, 262_144, device)
    devices, steps, times = job.devices, job.run(), []
    for _ in range(12 if devices.gpus else 4):
        list(islice(steps, devices.steps_per_execution))
        times.append(perf_counter())
    return float(np.median(np.diff(times))) / devices.steps_per_execution, devices.description, bool(devices.gpus)


def views_per_second(policy: str) -> float:
    from bdkeras.devices.choosing import choose_devices

    settings = resolve("cifar10", {"augment.policy": policy})
    views = PixelViews(settings.augment)
    draws = np.random.default_rng(0).random((448, views.draws_per_image), dtype=np.float32)
    make_view = choose_devices(settings.train).compiled_views(views)
    compiler = import_module("jax").jit if backend_name() == "jax" else import_module("tensorflow").function
    strong = compiler(lambda images, draws: make_view("strong", images, draws))
    strong(IMAGES[:448], draws)
    began, count = perf_counter(), 0
    while perf_counter() - began < 3:
        count += len(np.asarray(strong(IMAGES[:448], draws)))
    return count / (perf_counter() - began)


def peer_step(python: str, sizes: list[int], on_gpu: bool) -> dict[str, Any]:
    """The peer's `seconds`, `device` and `version`, or its `error`. `sizes` are the depth, width and two batches."""
    return run_peer(python, [*sizes, 90 if on_gpu else 3])


def run_peer(python: str, numbers: list[int]) -> dict[str, Any]:
    """The same, for any of the peer's arguments."""
    arguments = [Path(__file__).with_name("torch_train_peer.py"), *numbers]
    peer = subprocess.run([python, *map(str, arguments)], capture_output=True, text=True, check=False)
    if peer.returncode:
        return {"error": "".join(peer.stderr.strip().splitlines()[-1:])}
    seconds, device, version = peer.stdout.split()
    return {"seconds": float(seconds), "device": device, "version": version}


def is_comparable(peer: dict[str, Any], on_gpu: bool) -> bool:
    """Whether the peer ran, and on the same kind of device as bdkeras."""
    return peer.get("device") == ("cuda" if on_gpu else "cpu")


def size_settings(depth: int, width: int, labeled: int, unlabeled: int) -> dict[str, Any]:
    return {"backbone": f"wrn-{depth}-{width}", "train.labeled_batch": labeled, "train.unlabeled_batch": unlabeled}


def compare_cpu_recipe(peer_python: str) -> None:
    """Time `cifar10-cpu` and the peer in turns, with the same network, batches and passes."""
    job = made_up_job("cifar10-cpu", {}, 262_144, "cpu")
    settings, steps = job.settings, job.run()
    depth, width = map(int, settings.backbone.split("-")[1:])
    sizes = [depth, width, settings.train.labeled_batch, settings.train.unlabeled_batch]
    savings = [settings.wrn.stem_stride, int(not settings.train.joint_weak_pass)]
    for _ in range(ROUNDS):
        ours = float(np.median(np.diff([perf_counter() for _ in islice(steps, STEPS_IN_A_ROUND)])))
        peer = run_peer(peer_python, [*sizes, STEPS_IN_A_ROUND, *savings])
        if not is_comparable(peer, on_gpu=False):
            sys.exit(f"The PyTorch peer did not run on the CPU. {peer.get('error', 'Hide the GPUs from it.')}")
        theirs = peer["seconds"]
        print(f"bdkeras {1000 * ours:.1f} ms, PyTorch {peer['version']} {1000 * theirs:.1f} ms: {theirs / ours:.2f}x")


def main(peer_python: str, tiny: bool, batch: list[int], cpu_recipe: bool) -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The peer needs room on the GPU too.
    load_keras()
    if cpu_recipe:
        compare_cpu_recipe(peer_python)
        return
    sizes = TINY_SIZES if tiny else [28, 2, *batch]
    settings = size_settings(*sizes)
    ours, devices, on_gpu = our_step(settings)
    print(f"{backend_name()} on {devices}; {settings['backbone']}, {sizes[2]} + {sizes[3]} images")
    times = {"bdkeras": ours}
    if not tiny:
        times["weak views apart"] = our_step(settings | {"train.joint_weak_pass": False})[0]
    peer = peer_step(peer_python, sizes, on_gpu)
    if "error" in peer:
        print("No ratios, because the PyTorch peer failed.", peer["error"])
    else:
        print(f"PyTorch {peer['version']} on one {peer['device']} device, in float32: {peer['seconds']:.4g} s a step")
    theirs = peer["seconds"] if is_comparable(peer, on_gpu) else None
    for name, own in times.items():
        print(f"{name}: {own:.4g} s a step" + (f", {theirs / own:.2f}x" if theirs else ""))
    if not on_gpu and not tiny:
        print(f"Strong views: {(rate := views_per_second('fixmatch')):,.0f}/s")
        if backend_name() == "tensorflow" and find_spec("keras_cv"):
            print(f"keras-cv: {(rival := views_per_second('keras-cv')):,.0f}/s, so ours is {rate / rival:.1f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has PyTorch and Pillow")
    parser.add_argument("--batch", type=int, nargs=2, default=[64, 448], metavar="N", help="labelled and unlabelled")
    parser.add_argument("--cpu-recipe", action="store_true", help="time the step of cifar10-cpu")
    parser.add_argument("--tiny", action="store_true", help="only check that it runs")
    main(**vars(parser.parse_args()))
