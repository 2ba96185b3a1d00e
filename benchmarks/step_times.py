"""Each method's mean time for a step, over FixMatch's, under a benchmark recipe and on made-up data of its size.

python benchmarks/step_times.py RECIPE --classes K --labeled N --pool N [--methods A,B]

The mean is over the whole run: stages count by their length, and the scans and refinements between steps are included.
Tracing is not. The methods take turns, so that a change in the machine's speed meets them all.
"""

import argparse
from collections import deque
from itertools import islice
from time import perf_counter
from typing import TYPE_CHECKING

import numpy as np

from bdkeras.bench.cells import plan_table
from bdkeras.data.batches import Stream
from bdkeras.data.dataset import Dataset
from bdkeras.runtime import load_keras
from bdkeras.settings.schema import Settings

if TYPE_CHECKING:
    from bdkeras.training.job import Job

ROUNDS, STEPS_OF_A_STAGE = 7, 16
DINOV2_SMALL_WIDTH = 384


def job_of(settings: Settings, classes: int, labeled: int, pool: int) -> "Job":
    from bdkeras.devices.choosing import choose_devices
    from bdkeras.networks.trunks import frozen_trunk, scratch_trunk
    from bdkeras.screener.heads import default_steps
    from bdkeras.training.job import Job

    generator, count, side = np.random.default_rng(0), labeled + pool, settings.image_size
    inputs: np.ndarray
    if settings.pretrained:
        inputs = generator.normal(size=(count, 1 + settings.frozen.grid**2, DINOV2_SMALL_WIDTH)).astype(np.float16)
        trunk = frozen_trunk(settings, inputs.shape[1:])
    else:
        inputs, trunk = generator.integers(0, 256, (count, side, side, 3), dtype=np.uint8), scratch_trunk(settings)
    seeds, labels = np.zeros((count, classes), np.float32), np.arange(labeled, dtype=np.int32) % classes
    dataset = Dataset(
        inputs,
        list(map(str, range(classes))),
        Stream(np.arange(labeled), {"label": labels, "seed": seeds[:labeled]}),
        Stream(np.arange(labeled, count), {"seed": seeds[labeled:]}),
    )
    steps = settings.steps or default_steps(settings, classes)
    return Job(settings, trunk, dataset, steps, choose_devices(settings.train))


def mean_step_seconds(job: "Job") -> float:
    timeline, total = job.timeline, 0.0
    if job.settings.pretrained:  # The whole run takes about a second.
        began = perf_counter()
        deque(job.run(), maxlen=0)
        return (perf_counter() - began) / job.steps
    for stage in timeline.stages:
        began = perf_counter()
        job.prepare_for(stage.start)
        total += (perf_counter() - began) * max(1, len(timeline.reviews_of(stage)))
        steps = islice(job.run(stage.start + 1), min(STEPS_OF_A_STAGE, len(timeline.unbroken_from(stage.start)) - 1))
        times = [perf_counter() for _ in steps]
        total += float(np.mean(np.diff(times))) * len(timeline.steps_of(stage))
    return total / job.steps


def main(recipe: str, methods: str | None, classes: int, labeled: int, pool: int) -> None:
    load_keras()
    table, _ = plan_table(recipe, None, None, {})
    names = ["fixmatch", *(methods.split(",") if methods else table.methods)]
    _, cells = plan_table(recipe, names, list(table.cases)[:1], {"train.steps_per_execution": 1})
    jobs = {c.method: job_of(c.settings, classes, labeled, pool) for c in cells if isinstance(c.settings, Settings)}
    rounds = np.array([[mean_step_seconds(job) for job in jobs.values()] for _ in range(1 + ROUNDS)])[1:]
    print(f"FixMatch: {1000 * np.median(rounds[:, 0]):.1f} ms a step on {jobs['fixmatch'].devices.description}")
    for name, ratios in zip(jobs, (rounds / rounds[:, :1]).T, strict=True):
        print(f"{name}: {np.median(ratios):.2f} (from {ratios.min():.2f} to {ratios.max():.2f})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe")
    parser.add_argument("--methods", help="by default, the recipe's")
    for flag in ("--classes", "--labeled", "--pool"):
        parser.add_argument(flag, type=int, required=True)
    main(**vars(parser.parse_args()))
