"""Training a method's heads on projected features, with the ordinary training step."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import keras
import numpy as np

from bdkeras.data.batches import Stream
from bdkeras.data.dataset import Dataset
from bdkeras.data.training_set import TrainingSet
from bdkeras.devices.base import Devices
from bdkeras.features.tokens import grid_side
from bdkeras.methods import METHODS
from bdkeras.methods.stages import Arrays
from bdkeras.networks.trunks import frozen_trunk
from bdkeras.screener.config import ScreenerConfig
from bdkeras.screener.survey import Survey
from bdkeras.settings.schema import Settings
from bdkeras.training.job import Job


def take_all_steps(job: Job) -> None:
    """Train a job with no checkpoint or log."""
    deque(job.run(), maxlen=0)


@dataclass(frozen=True)
class HeadTrainer:
    """Trains new heads for a training set, or for any part of it.

    One job serves them all, because tracing its step takes longer than training with it. So they share its count of
    each class's labels, and nothing else.

    Attributes:
        job: As the last training left it.
        untrained: Its variables before any.
        take_steps: Takes it to its last step.
    """

    job: Job
    untrained: Arrays
    take_steps: Callable[[Job], None] = take_all_steps

    @classmethod
    def of(cls, settings: Settings, data: TrainingSet, steps: int, devices: Devices) -> Self:
        """Return the trainer that takes this many steps of the settings' method."""
        count, token_count, width = data.tokens.shape
        shape = (1 + grid_side(token_count, settings.frozen.grid) ** 2, width)
        sized_like = _dataset(np.broadcast_to(np.float16(0), (count, *shape)), data)
        job = Job(settings, frozen_trunk(settings, shape), sized_like, steps, devices.fewest())
        return cls(job, job.trainer.snapshot())

    def trace(self, data: TrainingSet) -> None:
        """Trace the step on blank features, which spares the first training that wait.

        Methods that take no pseudo-labels are left alone, as some cannot draw a batch before their first review.
        """
        if _wants_seeds(self.job.settings):
            blank = np.broadcast_to(np.float16(0), (len(data.tokens), *self.job.dataset.inputs.shape[1:]))
            self.job.use(_dataset(blank, data, np.zeros((len(blank), data.num_classes), np.float32)))
            self.job.trace()

    def train(self, config: ScreenerConfig, features: np.ndarray, data: TrainingSet, survey: Survey) -> keras.Model:
        """Return trained heads: a model from `features` to `scores`, `novelty` and `embedding`.

        A method that has no use for the pseudo-labels starts from the labels alone.
        """
        job = self.job
        job.trainer.restore(self.untrained)
        targets, count = survey.pseudo_labels.after(data.labels), len(data.labels)
        starting = np.flatnonzero(survey.trusted)
        if _wants_seeds(job.settings):
            dataset = _dataset(features, data, targets)
            dataset = replace(dataset, unlabeled=dataset.unlabeled.part(_evenly(targets)[count:]))
            starting = np.concatenate([starting, count + np.flatnonzero(survey.pseudo_labels.members)])
        else:
            dataset = _dataset(features, data)
        job.use(replace(dataset, labeled=dataset.labeled.part(survey.trusted)))
        job.start_heads(*starting_heads(features[starting, 0], targets[starting], config.starting_span))
        self.take_steps(job)
        return job.new_classifier()


def default_steps(settings: Settings, num_classes: int) -> int:
    """Return the steps for frozen heads. Each sees fewer positives in a batch as classes are added, so needs more."""
    return METHODS[settings.method].frozen_steps(settings.section(settings.method), 60 + 10 * num_classes)


def _wants_seeds(settings: Settings) -> bool:
    return METHODS[settings.method].wants_seeds(settings.section(settings.method))


def _dataset(features: np.ndarray, data: TrainingSet, targets: np.ndarray | None = None) -> Dataset:
    labeled, pool = np.split(np.arange(len(features)), [len(data.labels)])
    of_labeled, of_pool = ({} if targets is None else {"seed": targets[rows]} for rows in (labeled, pool))
    return Dataset(
        features,
        class_names=[str(label) for label in range(data.num_classes)],
        labeled=Stream(labeled, {"label": data.labels} | of_labeled),
        unlabeled=Stream(pool, of_pool),
        novel_count=data.novel_count,
    )


def _evenly(targets: np.ndarray) -> np.ndarray:
    """Mark the images that seem novel, and of each class as many as the median class has.

    Otherwise the heads would learn to give every doubtful image to a class that fills the pool.
    """
    known, classes = targets.sum(axis=1) > 0.5, targets.argmax(axis=1)
    most = np.quantile(np.bincount(classes[known]), 0.5, method="lower")
    kept = ~known
    for label in range(targets.shape[1]):
        kept[np.flatnonzero(known & (classes == label))[:most]] = True
    return kept


def starting_heads(features: np.ndarray, targets: np.ndarray, span: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the kernel, (K, e), and the bias of heads that point at each class's mean of centred features."""
    if targets.shape[1] == 1:  # A lone class lies at the centre. Its head says yes, until novel images teach it.
        return np.zeros((1, features.shape[1]), np.float32), np.full(1, span / 2, np.float32)
    means = targets.T @ features.astype(np.float32) / targets.sum(axis=0)[:, None]
    squared = np.sum(means * means, axis=1, keepdims=True)
    # A class that lies amid the others has a short mean, which must not be blown up.
    kernel = span * means / (np.maximum(squared, np.median(squared)) + 1e-6)
    return kernel, np.full(len(means), -span / 2, np.float32)
