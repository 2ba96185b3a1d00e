"""Training jobs on a few random images, with no run folder."""

import numpy as np

from bdkeras.config.resolving import resolve
from bdkeras.data.batches import Stream
from bdkeras.data.dataset import Dataset
from bdkeras.devices.on_tensorflow import devices_on
from bdkeras.networks.trunks import scratch_trunk
from bdkeras.training.job import Job
from helpers import TINY

IMAGES = np.random.default_rng(0).integers(0, 256, (30, 8, 8, 3), dtype=np.uint8)
DATASET = Dataset(
    IMAGES,
    ["a", "b", "c"],
    Stream(np.arange(9), {"label": np.int32([0] * 4 + [1] * 3 + [2] * 2)}),
    Stream(np.arange(9, 30)),
)


def logical_cpus(settings, replicas):
    both = devices_on(settings.train, [])
    return both if replicas == 2 else both.fewest()


def job_on(replicas, **overrides):
    settings = resolve(None, TINY | overrides)
    return Job(settings, scratch_trunk(settings), DATASET, 100, logical_cpus(settings, replicas))


def arrays_of(job):
    return list(job.trainer.snapshot().values())
