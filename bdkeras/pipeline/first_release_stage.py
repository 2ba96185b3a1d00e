"""The frozen stage as version 0.1.0 had it, for the runs that it began and for `frozen.features=first-release`.

The heads read the last block alone, centred on the labelled and the pool images together.
"""

from dataclasses import dataclass, replace

import keras
import numpy as np

from bdkeras.data.batches import Stream
from bdkeras.data.dataset import Dataset
from bdkeras.devices.base import Devices
from bdkeras.methods.stages import Arrays
from bdkeras.networks.building import guarded
from bdkeras.networks.inference import run_rows
from bdkeras.networks.trunks import centered, first_release_trunk
from bdkeras.novelty.classes import balancing_weights
from bdkeras.novelty.first_release_seeding import seed_pool
from bdkeras.novelty.folds import Fold, duplicate_groups, make_folds
from bdkeras.novelty.guard import Guard, fit_guard
from bdkeras.novelty.neighbors import unit_length
from bdkeras.pipeline.frozen_stage import FrozenStage, trained, wants_seeds
from bdkeras.runs.findings import Findings
from bdkeras.runtime import Tensor, Tensors
from bdkeras.settings.schema import Settings
from bdkeras.training.job import Job

IMAGES_FOR_THE_GRID_MEAN = 512


@dataclass(frozen=True)
class Seeded:
    """A dataset ready to train on, and which of the stage's images (labelled first) are presumed known."""

    dataset: Dataset
    known: np.ndarray
    novel_share: float | None


class FirstReleaseStage(FrozenStage):
    """Trains a method's heads on cached features, for the whole data set or for a fold of it.

    Args:
        settings: The run's settings.
        dataset: Its `inputs` are tokens, (N, 1 + grid², e): the whole image's, then the local ones.
        junk: The features of the distance guard's junk images, or None for no guard.
        steps: The length of each training.
        devices: Where to train.

    Attributes:
        center: The mean of the whole-image tokens and that of the local ones, which the heads subtract.
        seeded: The whole data set, with the pool's pseudo-labels if the method wants them.
    """

    def __init__(
        self, settings: Settings, dataset: Dataset, junk: np.ndarray | None, steps: int, devices: Devices
    ) -> None:
        self.settings = settings
        self._dataset = dataset
        self._junk = junk
        self._labeled_count = len(dataset.labeled.rows)

        rows = dataset.all_rows
        # The guard reads these as they are. Seeding and the folds read them centred.
        self._features = unit_length(dataset.inputs[rows, 0].astype(np.float32))
        self.labeled_features = self._features[: self._labeled_count]
        local = unit_length(dataset.inputs[rows[-IMAGES_FOR_THE_GRID_MEAN:], 1:].astype(np.float32))
        weights = balancing_weights(self._features, dataset.labeled.columns["label"])
        self.center = np.stack([weights @ self._features, local.mean(axis=(0, 1))])
        self._centered = unit_length(self._features - self.center[0])

        self.seeded = self._with_pool_seeds(np.arange(self._labeled_count), np.arange(len(dataset.unlabeled.rows)))
        self.dataset = self.seeded.dataset
        self._groups = duplicate_groups(self._centered[: self._labeled_count])
        self.findings = Findings()
        if len(dataset.unlabeled.rows) and self.seeded.novel_share is not None:
            self.findings["novel_share"] = self.seeded.novel_share
        trunk = first_release_trunk(settings, dataset.inputs.shape[1:], self.center)
        super().__init__(settings, trunk, self.dataset, steps, devices)

    def fresh_job(self) -> Job:
        return self._job_on(self.dataset)

    def heads(self, job: Job) -> keras.Model:
        return guarded(job.classifier(), self._guard(self.seeded))

    def for_heads(self, tokens: Tensor) -> Tensors:
        return centered(tokens, self.settings, self.center)

    def _guard(self, seeded: Seeded) -> Guard | None:
        """Fit the distance guard on the images that are presumed known, unless the run has no guard."""
        if self._junk is None:
            return None
        return fit_guard(self._features[seeded.known], len(seeded.dataset.labeled.rows), self._junk)

    def _folds(self, count: int) -> list[Fold]:
        labeled, pool = np.split(self._centered, [self._labeled_count])
        return make_folds(labeled, self._dataset.labeled.columns["label"], pool, self._groups, count)

    def _fold_outputs(self, fold: Fold) -> Arrays:
        """Held-out images take no part in training, seeding or the guard. All folds do share `center`."""
        seeded = self._with_pool_seeds(fold.labeled, fold.pool)
        trained(self._job_on(seeded.dataset)).classifier()
        outputs = run_rows(self._run, self._dataset.inputs, self._dataset.labeled.rows[fold.held_out])
        guard = self._guard(seeded)
        novelty = outputs["novelty"] + (guard.penalty(self._features[fold.held_out]) if guard else 0)
        _, one_of_each_group = np.unique(self._groups[fold.held_out], return_index=True)
        return {
            "scores": outputs["scores"],
            "novelty": novelty,
            "calibrating": np.isin(np.arange(len(novelty)), one_of_each_group),
            "pool_scores": outputs["scores"][:0],
            "pool_novelty": np.zeros(0),
            "spread": np.zeros(()),
        }

    def _with_pool_seeds(self, labeled: np.ndarray, pool: np.ndarray) -> Seeded:
        """Return the part of the data set at these positions, with a `seed` column of pseudo-labels if wanted."""
        whole = self._dataset
        labels = whole.labeled.columns["label"][labeled]
        taking_part = np.concatenate([labeled, self._labeled_count + pool])
        labeled_columns = {"label": labels}
        pool_columns: dict[str, np.ndarray] = {}
        known, novel_share = labeled, None
        if wants_seeds(self.settings):
            seeds = seed_pool(self._centered[taking_part], labels, len(whole.class_names))
            targets, novel_share = seeds.targets, seeds.novel_share
            labeled_columns["seed"], pool_columns["seed"] = np.split(targets, [len(labeled)])
            known = taking_part[targets.sum(axis=1) > 0.5]
        dataset = replace(
            whole,
            labeled=Stream(whole.labeled.rows[labeled], labeled_columns),
            unlabeled=Stream(whole.unlabeled.rows[pool], pool_columns),
        )
        return Seeded(dataset, known, novel_share)
