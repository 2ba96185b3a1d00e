"""Everything that one schedule of training needs, assembled from settings and data."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from time import monotonic

import keras
import tensorflow as tf

from bdkeras.config import Settings
from bdkeras.data.dataset import Dataset
from bdkeras.data.schedule import Schedule
from bdkeras.methods import build_method
from bdkeras.methods.base import Plan
from bdkeras.training.devices import Stepper
from bdkeras.training.network import Network, build_network
from bdkeras.training.trainer import Trainer
from bdkeras.training.trunks import Trunk
from bdscreen.console import duration, warn

TRIAL_SECONDS = 4.0
# For writing and verifying the exports, on top of the time that tracing the network takes.
CLOSING_SECONDS = 10.0


def batch_sizes(settings: Settings, replicas: int) -> dict[str, int]:
    """Rounded up, so that every replica gets an equal share."""
    wanted = {"labeled": settings.train.labeled_batch, "unlabeled": settings.train.unlabeled_batch}
    wanted["balanced"] = wanted["labeled"]
    return {stream: math.ceil(size / replicas) * replicas for stream, size in wanted.items()}


class Job:
    def __init__(
        self, settings: Settings, trunk: Trunk, dataset: Dataset, steps: int, strategy: tf.distribute.Strategy
    ) -> None:
        self.settings, self.steps, self._trunk = settings, steps, trunk
        self._batch_sizes = batch_sizes(settings, strategy.num_replicas_in_sync)
        plan = Plan(dataset.class_counts, steps, settings.train.horizon_share, settings.pretrained)
        self.method = build_method(settings, plan)
        backbone_rate = settings.finetune.backbone_rate if settings.pretrained else None
        with strategy.scope():
            network = build_network(trunk, self.method, settings.seed)
            self.trainer = Trainer(network.training, self.method, trunk.views, settings.train, backbone_rate)
        self._stepper = Stepper(strategy, self.trainer)
        self.use(dataset)

    def use(self, dataset: Dataset) -> None:
        streams = dataset.streams(self.settings.data.pool_includes_labeled)
        draws, seed = self._trunk.views.draws_per_image, self.settings.seed
        method = self.method
        self.schedule = Schedule(dataset.inputs, streams, self._batch_sizes, method.views, draws, seed, method.draws)

    def final_pass_in_steps(self) -> float:
        """About how many steps' time it takes to screen the pool, and after fine-tuning to refit the guard."""
        images_in_a_step = sum(self._batch_sizes[view.stream] for view in self.method.views.values())
        return (
            len(self.schedule.streams["unlabeled"].rows) / images_in_a_step / (0.7 if self.settings.pretrained else 3)
        )

    def run(self, start: int = 0) -> Iterator[dict[str, float]]:
        return self._stepper.run(self.schedule, start, self.steps)

    def classifier(self) -> keras.Model:
        """The model for use, with the averaged weights as they are now."""
        return self._unmirrored.classifier_with(self.trainer.averaged_weights())

    @cached_property
    def _unmirrored(self) -> Network:
        with tf.device("CPU"):
            return build_network(self._trunk, self.method, self.settings.seed)


def steps_until(deadline: float, shortest: float, make_job: Callable[[int], Job]) -> int:
    """The steps that fit before `deadline`, but at least `shortest` seconds of them.

    The trial that is timed is thrown away, because the real job's rate and horizons depend on the answer.
    """
    began = monotonic()
    job = make_job(1_000_000)
    trial = job.run()
    next(trial), next(trial)
    warm, taken = monotonic(), 0
    for taken, _ in enumerate(trial, 1):
        if taken >= 2 and monotonic() - warm > TRIAL_SECONDS:
            break
    now = monotonic()
    step_seconds = (now - warm) / taken
    overhead = 2 * (warm - began) + CLOSING_SECONDS + job.final_pass_in_steps() * step_seconds
    seconds = deadline - now - overhead
    if seconds < shortest:
        warn(f"too little time is left to train; going {duration(shortest - seconds)} over the limit.")
    return max(1, int(max(seconds, shortest) / step_seconds))
