"""Training heads on frozen features with the ordinary trainer, on all the labels or on the folds of them."""

from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import keras
import numpy as np

from bdkeras.data.dataset import Dataset
from bdkeras.devices.base import Devices
from bdkeras.devices.cluster import current_cluster
from bdkeras.methods import METHODS
from bdkeras.methods.stages import Arrays
from bdkeras.networks.inference import Runner, runner
from bdkeras.networks.trunks import Trunk
from bdkeras.novelty.folds import Fold
from bdkeras.runs.findings import Findings
from bdkeras.runs.kept_work import keep, kept
from bdkeras.runtime import Tensor, Tensors
from bdkeras.settings.schema import Settings
from bdkeras.training.job import Job
from bdscreen.common import console

IMAGES_FOR_THE_SPREAD = 2000


@dataclass(frozen=True)
class CrossValidation:
    """What each fold's model says of the images that it was not trained on.

    Attributes:
        scores: A row for each held-out labelled image, fold after fold.
        novelty: Likewise.
        calibrating: Marks those among them which may set the threshold.
        pool_scores: A row for each held-out pool image, fold after fold, if there were any.
        pool_novelty: Their novelty.
        spread: The `spread_of` a model on whose scale all that novelty is, or 0 if that is unknown.
    """

    folds: list[Fold]
    scores: np.ndarray
    novelty: np.ndarray
    calibrating: np.ndarray
    pool_scores: np.ndarray
    pool_novelty: np.ndarray
    spread: float


class FrozenStage(ABC):
    """Trains a method's heads on cached features. A subclass says what the heads read, and fits that to the images.

    Attributes:
        dataset: The images that are trained on, as the encoder's tokens, with a `seed` column if the method wants one.
        labeled_features: The labelled images' tokens for the whole image, at unit length.
        findings: What fitting the features has shown.
    """

    dataset: Dataset
    labeled_features: np.ndarray
    findings: Findings

    def __init__(self, settings: Settings, trunk: Trunk, inputs: Dataset, steps: int, devices: Devices) -> None:
        """Make the one job that serves every fold, because tracing its step takes longer than training with it."""
        self._job = Job(settings, trunk, inputs, steps, devices.fewest())
        self._untrained = self._job.trainer.snapshot()

    @abstractmethod
    def fresh_job(self) -> Job:
        """Return the job at its starting weights, on all the images."""

    @abstractmethod
    def heads(self, job: Job) -> keras.Model:
        """Return the model from the encoder's tokens to the outputs, with the job's weights as they are now."""

    @abstractmethod
    def for_heads(self, tokens: Tensor) -> Tensors:
        """Return the `pooled` and `grid` features of an encoder's symbolic tokens."""

    @abstractmethod
    def _folds(self, count: int) -> list[Fold]:
        """Return up to `count` folds."""

    @abstractmethod
    def _fold_outputs(self, fold: Fold) -> Arrays:
        """Fit and train on a fold. Return its part of each field of `CrossValidation`."""

    def cross_validate(self, count: int | None, folder: Path) -> CrossValidation | None:
        """Train once for each of `count` folds and score what it held out. Return None if that cannot be done.

        A finished fold is kept in `folder`, which must be of this run alone.
        """
        folds = self._folds(count) if count else []
        if not folds:
            return None
        results = []
        with console.progress("Cross-validating", len(folds)) as advance:
            for number, fold in enumerate(folds):
                file = folder / f"fold-{number}.npz"
                if not (outputs := current_cluster().arrays_from_chief(kept(file))):
                    keep(file, outputs := self._fold_outputs(fold))
                results.append(outputs)
                advance()
        result = _on_one_scale(folds, results)
        # A rate that is too high is the main run's to report, with its advice.
        return result if np.isfinite(result.novelty).all() else None

    def _job_on(self, inputs: Dataset) -> Job:
        self._job.trainer.restore(self._untrained)
        self._job.use(inputs)
        return self._job

    @cached_property
    def _run(self) -> Runner:
        """The job's classifier as a function. It has the weights of the last call to `Job.classifier`."""
        return runner(self._job.classifier(), self._job.devices)


def _on_one_scale(folds: list[Fold], results: list[Arrays]) -> CrossValidation:
    """Join the folds' results, with each one's novelty stretched to their mean spread."""
    spreads = np.array([result["spread"] for result in results])
    spread = float(spreads.mean()) if spreads.all() else 0.0
    stretches = spread / spreads if spread else np.ones(len(results))
    novelty, pool_novelty = (
        np.concatenate([result[name] * stretch for result, stretch in zip(results, stretches, strict=True)])
        for name in ("novelty", "pool_novelty")
    )
    scores, calibrating, pool_scores = (
        np.concatenate([result[name] for result in results]) for name in ("scores", "calibrating", "pool_scores")
    )
    return CrossValidation(folds, scores, novelty, calibrating, pool_scores, pool_novelty, spread)


def wants_seeds(settings: Settings) -> bool:
    """Tell whether the method's losses read the pool's seeds."""
    return METHODS[settings.method].wants_seeds(settings.section(settings.method))


def trained(job: Job) -> Job:
    """Return the job after all its steps, taken with no checkpoint or log."""
    deque(job.run(), maxlen=0)  # Takes every step, and drops the logs.
    return job
