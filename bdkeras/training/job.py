"""Everything that one schedule of training needs, assembled from settings and data."""

import math
from collections.abc import Iterator
from functools import cached_property
from time import monotonic

import keras
import tensorflow as tf

from bdkeras.augment.views import PixelViews
from bdkeras.config import Settings
from bdkeras.data.dataset import Dataset
from bdkeras.data.schedule import Schedule
from bdkeras.methods import METHODS
from bdkeras.methods.base import Plan
from bdkeras.training.devices import Stepper
from bdkeras.training.network import Network, build_network
from bdkeras.training.trainer import Trainer
from bdscreen.console import duration, warn

TRIAL_SECONDS = 4.0
# For writing and verifying the exports, on top of the time that tracing the network takes.
CLOSING_SECONDS = 10.0


def batch_sizes(settings: Settings, replicas: int) -> dict[str, int]:
    """Rounded up, so that every replica gets an equal share."""
    wanted = {"labeled": settings.train.labeled_batch, "unlabeled": settings.train.unlabeled_batch}
    return {stream: math.ceil(size / replicas) * replicas for stream, size in wanted.items()}


class Job:
    def __init__(self, settings: Settings, dataset: Dataset, steps: int, strategy: tf.distribute.Strategy) -> None:
        self.settings, self.steps = settings, steps
        plan = Plan(dataset.class_counts, steps, settings.train.horizon_share)
        self.method = METHODS[settings.method](settings.method_settings, plan)
        make_view = PixelViews(settings.augment)
        with strategy.scope():
            network = build_network(settings, self.method)
            self.trainer = Trainer(network.training, self.method, make_view, settings.train)
        self.schedule = Schedule(
            dataset.inputs,
            dataset.streams(settings.data.pool_includes_labeled),
            batch_sizes(settings, strategy.num_replicas_in_sync),
            self.method.views,
            make_view.draws_per_image,
            settings.seed,
        )
        self._stepper = Stepper(strategy, self.trainer)

    def run(self, start: int = 0) -> Iterator[dict[str, float]]:
        return self._stepper.run(self.schedule, start, self.steps)

    def classifier(self) -> keras.Model:
        """The model for use, with the averaged weights as they are now."""
        return self._unmirrored.classifier_with(self.trainer.averaged_weights())

    @cached_property
    def _unmirrored(self) -> Network:
        with tf.device("CPU"):
            return build_network(self.settings, self.method)


def steps_until(
    deadline: float, shortest: float, settings: Settings, dataset: Dataset, strategy: tf.distribute.Strategy
) -> int:
    """The steps that fit before `deadline`, but at least `shortest` seconds of them.

    The trial that is timed is thrown away, because the real job's rate and horizons depend on the answer.
    """
    began = monotonic()
    trial = Job(settings, dataset, 1_000_000, strategy).run()
    next(trial), next(trial)
    warm, taken = monotonic(), 0
    for taken, _ in enumerate(trial, 1):
        if taken >= 2 and monotonic() - warm > TRIAL_SECONDS:
            break
    now = monotonic()
    overhead = 2 * (warm - began) + CLOSING_SECONDS
    seconds = deadline - now - overhead
    if seconds < shortest:
        warn(f"too little time is left to train; going {duration(shortest - seconds)} over the limit.")
    return max(1, int(max(seconds, shortest) * taken / (now - warm)))
