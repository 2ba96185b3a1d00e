"""The frozen stage on features that are adapted to the task. Each fold fits all of it anew, from its own images."""

from dataclasses import dataclass, replace

import keras
import numpy as np

from bdkeras.data.batches import Stream
from bdkeras.data.dataset import Dataset
from bdkeras.devices.base import Devices
from bdkeras.devices.cluster import current_cluster
from bdkeras.methods.stages import Arrays
from bdkeras.networks.adapted import AdaptedFeatures, adapted_heads
from bdkeras.networks.inference import run_rows
from bdkeras.networks.trunks import adapted_trunk
from bdkeras.novelty import folds
from bdkeras.novelty.adaptation import Adaptation, Views, adapt
from bdkeras.novelty.calibration import spread_of
from bdkeras.novelty.classes import starting_heads
from bdkeras.novelty.familiarity import Familiarity, fit_familiarity
from bdkeras.novelty.findings import share_findings
from bdkeras.novelty.folds import Fold
from bdkeras.novelty.guard import Guard, fit_guard
from bdkeras.novelty.neighbors import ROWS_AT_ONCE, unit_length
from bdkeras.novelty.space import summaries_of
from bdkeras.pipeline.frozen_stage import IMAGES_FOR_THE_SPREAD, FrozenStage, trained, wants_seeds
from bdkeras.runs.findings import Findings
from bdkeras.runtime import Tensor, Tensors
from bdkeras.settings.schema import Settings
from bdkeras.training.job import Job


@dataclass(frozen=True)
class _Part:
    """Some of the stage's images, ready to train on.

    Attributes:
        places: Those of all the stage's images, in this part's space.
        inputs: The part, as the features that the heads read. A row is a position among the stage's images.
        targets: The seeds of its labelled images, and then of its pool.
    """

    features: AdaptedFeatures
    places: np.ndarray
    inputs: Dataset
    targets: np.ndarray


class AdaptedStage(FrozenStage):
    """Fits a space and seeds to the images, and trains the heads in that space.

    Args:
        settings: The run's settings.
        dataset: Its `inputs` are an encoder's tokens, and its pool has no near-duplicates.
        views: Second views of some images, numbered as in `dataset.all_rows`.
        junk: The features of the distance guard's junk images, or None for no guard.
        steps: The length of each training.
        devices: Where to train.
        adaptation: That of all the images, if it was fitted before. It is not used if their features have changed.
    """

    def __init__(
        self,
        settings: Settings,
        dataset: Dataset,
        views: Views,
        junk: np.ndarray | None,
        steps: int,
        devices: Devices,
        adaptation: Adaptation | None = None,
    ) -> None:
        self._settings = settings
        self._views = views
        self._labels = dataset.labeled.columns["label"]
        self._picked = dataset.labels_picked
        self._read(dataset, junk)
        self._alike = unit_length(self.labeled_features - self.labeled_features.mean(axis=0))
        self._groups = folds.duplicate_groups(self._alike)

        self._all = np.arange(len(self._labels)), np.arange(len(dataset.unlabeled.rows))
        self.adaptation = adaptation if adaptation and adaptation.is_of(self._summaries) else self._adapt(*self._all)
        self._whole = self._part(*self._all, self.adaptation)
        inputs = self._whole.inputs
        self.dataset = replace(
            dataset,
            labeled=replace(inputs.labeled, rows=dataset.labeled.rows),
            unlabeled=replace(inputs.unlabeled, rows=dataset.unlabeled.rows),
        )
        self.findings = Findings(block_shares=self.adaptation.block_shares.tolist())
        if dataset.pool_size:
            self.findings |= share_findings(self.adaptation.seeds.novel_share)
        super().__init__(settings, adapted_trunk(settings, inputs.inputs.shape[1:]), inputs, steps, devices)

    @property
    def targets(self) -> np.ndarray:
        """The labels and the pool's seeds, (N, K), in the order of `dataset.all_rows`."""
        return self._whole.targets

    def read_again(self, dataset: Dataset, junk: np.ndarray | None) -> None:
        """Go on with the same images as a fine-tuned encoder gives them. The space and the seeds stay."""
        self._read(dataset, junk)
        self._whole = self._part(*self._all, self.adaptation)

    def fresh_job(self) -> Job:
        return self._started(self._whole)

    def heads(self, job: Job) -> keras.Model:
        whole = self._whole
        return adapted_heads(self._tokens.inputs.shape[1:], whole.features, job.classifier(), self._guards(whole))

    def for_heads(self, tokens: Tensor) -> Tensors:
        return self._whole.features.for_heads(tokens)

    def _read(self, dataset: Dataset, junk: np.ndarray | None) -> None:
        self._tokens, self._junk = dataset, junk
        batches = np.split(dataset.all_rows, range(ROWS_AT_ONCE, len(dataset.all_rows), ROWS_AT_ONCE))
        grid = self._settings.frozen.grid
        self._summaries = np.concatenate([summaries_of(dataset.inputs[rows], grid) for rows in batches])
        self._last_block = unit_length(self._summaries[:, 0])
        self.labeled_features = self._last_block[: len(self._labels)]

    def _folds(self, count: int) -> list[Fold]:
        pool = unit_length(self._last_block[len(self._labels) :] - self.labeled_features.mean(axis=0))
        made = folds.make_folds(self._alike, self._labels, pool, self._groups, count)
        made = folds.with_stand_ins(made, self._labels, self._picked == "given")
        return folds.with_pool_held_out(made, len(pool), self._tokens.novel_count)

    def _fold_outputs(self, fold: Fold) -> Arrays:
        part = self._part(fold.labeled, fold.pool, self._adapt(fold.labeled, fold.pool))
        trained(self._started(part)).classifier()
        pool = np.concatenate([fold.held_out_pool, fold.pool[:IMAGES_FOR_THE_SPREAD]])
        rows = np.concatenate([fold.held_out, len(self._labels) + pool])
        outputs = run_rows(self._run, part.inputs.inputs, rows)
        novelty = outputs["novelty"]
        if guards := self._guards(part):
            guard, familiarity = guards
            novelty = novelty + guard.penalty(self._last_block[rows]) + familiarity.penalty(part.places[rows])
        count = len(fold.held_out)
        held_out_pool, own_pool = np.split(novelty[count:], [len(fold.held_out_pool)])
        return {
            "scores": outputs["scores"][:count],
            "novelty": novelty[:count],
            "calibrating": np.isin(np.arange(count), folds.calibration_sample(fold, self._labels, self._groups)),
            "pool_scores": outputs["scores"][count : count + len(held_out_pool)],
            "pool_novelty": held_out_pool,
            "spread": np.array(spread_of(own_pool)),
        }

    def _distinct(self, labeled: np.ndarray) -> np.ndarray:
        """Return those of some labelled images that are no near-duplicate of another of their class."""
        by_class = (labeled[self._labels[labeled] == label] for label in range(len(self._tokens.class_names)))
        return np.sort(np.concatenate([rows[folds.first_of_duplicates(self._alike[rows])] for rows in by_class]))

    def _adapt(self, labeled: np.ndarray, pool: np.ndarray) -> Adaptation:
        """Fit on the chief alone: another machine's rounding could turn the space, and the workers share the heads."""
        arrays = {}
        if current_cluster().is_chief:
            distinct = self._distinct(labeled)
            rows = np.concatenate([distinct, len(self._labels) + pool])
            classes, views = len(self._tokens.class_names), self._views.among(rows)
            fair, novel_count = self._picked[distinct] != "chosen", self._novel_count(pool)
            arrays = adapt(self._summaries[rows], self._labels[distinct], classes, views, fair, novel_count).as_arrays()
        return Adaptation.from_arrays(current_cluster().arrays_from_chief(arrays))

    def _novel_count(self, pool: np.ndarray) -> int:
        """Return how many of some pool images are examples of "none of these"."""
        return int(np.sum(pool < self._tokens.novel_count))

    def _part(self, labeled: np.ndarray, pool: np.ndarray, adaptation: Adaptation) -> _Part:
        tokens, labels = self._tokens, self._labels[labeled]
        places = adaptation.space(self._summaries)
        features = AdaptedFeatures(self._settings.frozen, adaptation.space, places[labeled].mean(axis=0))
        seeds = adaptation.seeds.targets
        targets = np.concatenate([np.eye(seeds.shape[1], dtype=np.float32)[labels], seeds[len(seeds) - len(pool) :]])
        labeled_columns, pool_columns = {"label": labels}, {}
        if wants_seeds(self._settings):
            labeled_columns["seed"], pool_columns["seed"] = np.split(targets, [len(labeled)])
        inputs = replace(
            tokens,
            inputs=features.of_rows(tokens.inputs, tokens.all_rows, places),
            labeled=Stream(labeled, labeled_columns),
            unlabeled=Stream(len(self._labels) + pool, pool_columns),
            novel_count=self._novel_count(pool),
        )
        return _Part(features, places, inputs, targets)

    def _started(self, part: _Part) -> Job:
        """Return the job on a part, with heads that start from its classes' means if the method takes those."""
        job = self._job_on(part.inputs)
        rows = part.inputs.all_rows if wants_seeds(self._settings) else part.inputs.labeled.rows
        job.start_heads(*starting_heads(part.inputs.inputs[rows, 0].astype(np.float32), part.targets[: len(rows)]))
        return job

    def _guards(self, part: _Part) -> tuple[Guard, Familiarity] | None:
        if self._junk is None:
            return None
        rows = part.inputs.all_rows
        known = self._last_block[rows[part.targets.sum(axis=1) > 0.5]]
        guard = fit_guard(known, len(part.inputs.labeled.rows), self._junk)
        return guard, fit_familiarity(part.places[rows], part.targets)
