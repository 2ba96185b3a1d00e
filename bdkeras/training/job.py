"""Everything that one schedule of training needs, assembled from settings and data."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice
from time import monotonic

import keras
import numpy as np

from bdkeras.config import Settings
from bdkeras.data.dataset import Dataset
from bdkeras.data.schedule import Batch, Schedule
from bdkeras.methods import build_method
from bdkeras.methods.base import Plan
from bdkeras.training.devices import Devices, backend
from bdkeras.training.network import Network, build_network
from bdkeras.training.trainer import Trainer
from bdkeras.training.trunks import Trunk
from bdscreen.console import duration, warn
from bdscreen.parallel import map_ahead

EXECUTIONS_AHEAD, BYTES_PER_EXECUTION = 3, 2**27
TRIAL_STEPS, TRIAL_SECONDS = 2**20, 4.0
# For writing and verifying the exports, on top of the time that tracing the network takes.
CLOSING_SECONDS = 10.0


def batch_sizes(settings: Settings, replicas: int) -> dict[str, int]:
    """Rounded up, so that every replica gets an equal share."""
    wanted = {"labeled": settings.train.labeled_batch, "unlabeled": settings.train.unlabeled_batch}
    wanted["balanced"] = wanted["labeled"]
    return {stream: math.ceil(size / replicas) * replicas for stream, size in wanted.items()}


class Job:
    def __init__(self, settings: Settings, trunk: Trunk, dataset: Dataset, steps: int, devices: Devices) -> None:
        self.settings, self.steps, self._trunk, self.devices = settings, steps, trunk, devices
        self._batch_sizes = batch_sizes(settings, devices.replicas)
        plan = Plan(dataset.class_counts, steps, settings.train.horizon_share, settings.pretrained)
        self.method = build_method(settings, plan)
        backbone_rate = settings.finetune.backbone_rate if settings.pretrained else None
        with devices.scope():
            network = build_network(trunk, self.method, settings.seed, devices.bfloat16 and not settings.pretrained)
            self.trainer = Trainer(network.training, self.method, trunk.views, settings.train, devices, backbone_rate)
        # The step is traced once for each batch size, however many schedules follow.
        self._execute = devices.executor(self.trainer)
        batch_bytes = dataset.inputs[0].nbytes * sum(self._batch_sizes.values())
        self.steps_per_execution = max(1, min(devices.steps_per_execution, BYTES_PER_EXECUTION // batch_bytes))
        self.taken = 0
        self.use(dataset)

    def use(self, dataset: Dataset) -> None:
        stages, replicas = self.settings.train.unlabeled_stages, self.devices.replicas
        self.schedule = Schedule(
            dataset.inputs,
            dataset.streams(self.settings.data.pool_includes_labeled),
            self._batch_sizes,
            self.method.views,
            self._trunk.views.draws_per_image,
            self.settings.seed,
            self.method.draws,
            {
                self.steps * stage // stages: math.ceil(
                    self._batch_sizes["unlabeled"] / 2 ** (stages - stage) / replicas
                )
                * replicas
                for stage in range(1, stages)
            },
        )

    def _images_in(self, step: int) -> int:
        return sum(len(self.schedule.places(view.stream, step)) for view in self.method.views.values())

    def mean_step_cost(self) -> float:
        """As a share of the last step's, which has the largest batch."""
        counts = [self._images_in(int(step)) for step in np.linspace(0, self.steps - 1, 60)]
        return float(np.mean(counts)) / counts[-1]

    def final_pass_in_steps(self) -> float:
        """About how many steps' time it takes to screen the pool, and after fine-tuning to refit the guard."""
        pool = len(self.schedule.streams["unlabeled"].rows)
        return pool / self._images_in(self.steps - 1) / (0.7 if self.settings.pretrained else 3)

    def run(self, start: int = 0) -> Iterator[dict[str, float]]:
        """Yield each step's logs. Steps are taken several at a time, so the trainer is at step `taken`."""
        for steps, batches in map_ahead(self._stacked, self._executions(start), EXECUTIONS_AHEAD):
            names, rows = self._execute(batches, np.array(len(steps), np.int32))
            self.taken = steps.stop
            yield from (dict(zip(names, map(float, row), strict=True)) for row in rows)

    def _executions(self, start: int) -> Iterator[range]:
        """None goes past a checkpoint, a test or a change of batch size."""
        train = self.settings.train
        strides = [self.steps_per_execution, train.checkpoint_every, train.test_every or self.steps]
        while start < self.steps:
            ends = [end for end in (*self.schedule.smaller_until, self.steps) if end > start]
            stop = min(*ends, *((start // stride + 1) * stride for stride in strides))
            yield range(start, stop)
            start = stop

    def _stacked(self, steps: range) -> tuple[range, Batch]:
        """Padded to one shape, so that nothing is traced again."""
        batches = [self.schedule.batch(step) for step in steps]
        batches += batches[-1:] * (self.steps_per_execution - len(batches))
        return steps, keras.tree.map_structure(lambda *parts: np.stack(parts), *batches)

    def classifier(self) -> keras.Model:
        """The model for use, with the averaged weights as they are now."""
        return self._unmirrored.classifier_with(self.trainer.averaged_weights())

    @cached_property
    def _unmirrored(self) -> Network:
        with backend().on_cpu():
            return build_network(self._trunk, self.method, self.settings.seed)


def steps_until(deadline: float, shortest: float, make_job: Callable[[int], Job]) -> int:
    """The steps that fit before `deadline`, but at least `shortest` seconds of them.

    The trial that is timed is thrown away, because the real job's rate and horizons depend on the answer.
    """
    began = monotonic()
    job = make_job(TRIAL_STEPS)
    # Late steps, which have the largest batch.
    trial, stride = job.run(TRIAL_STEPS - TRIAL_STEPS // 16), job.steps_per_execution
    deque(islice(trial, 2 * stride), maxlen=0)
    warm, taken = monotonic(), 0
    for taken, _ in enumerate(trial, 1):
        if taken >= 2 and taken % stride == 0 and monotonic() - warm > TRIAL_SECONDS:
            break
    now = monotonic()
    step_seconds, tracings = (now - warm) / taken, 1 + job.settings.train.unlabeled_stages
    overhead = tracings * (warm - began) + CLOSING_SECONDS + job.final_pass_in_steps() * step_seconds
    step_seconds *= job.mean_step_cost()
    seconds = deadline - now - overhead
    if seconds < shortest:
        warn(f"too little time is left to train; going {duration(shortest - seconds)} over the limit.")
    return max(1, int(max(seconds, shortest) / step_seconds))
