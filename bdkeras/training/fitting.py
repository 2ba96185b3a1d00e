"""From a listing to a saved model.keras and its metadata, training from scratch. `pretrained.py` builds on this."""

import hashlib
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import keras
import numpy as np

from bdkeras.config import Settings
from bdkeras.data.dataset import Dataset, Keys, assemble, decode
from bdkeras.data.listing import Listing
from bdkeras.data.store import Store
from bdkeras.methods import METHODS
from bdkeras.novelty.calibration import calibrated, novelty_of, supported_share
from bdkeras.novelty.findings import pool_findings
from bdkeras.run_folder import Record, RunFolder
from bdkeras.training import loop
from bdkeras.training.devices import choose_strategy
from bdkeras.training.inference import runner, stored_results, write_predictions
from bdkeras.training.job import Job, batch_sizes, steps_until
from bdkeras.training.monitor import best_on_test, monitor_on
from bdkeras.training.trunks import scratch_trunk
from bdscreen import __version__, console
from bdscreen.files import replacing
from bdscreen.metadata import Metadata
from bdscreen.model_file import run_files
from bdscreen.reading import read_image

VERIFICATION_IMAGES = 7
GUARD_NOTE = ", after the distance guard's penalties"


class Fitting:
    """Call `prepare`, then `settle_steps` for a new run, then `train`."""

    dataset: Dataset
    store: Store
    unreadable: Mapping[Path, str]

    def __init__(self, settings: Settings, run: RunFolder, listing: Listing, keys: Keys, began: float) -> None:
        self.settings, self.run, self.listing, self.keys, self.began = settings, run, listing, keys, began
        self.strategy, self.device = choose_strategy()
        self.findings: dict[str, Any] = {}
        replicas = self.strategy.num_replicas_in_sync
        if (sizes := batch_sizes(settings, replicas)) != batch_sizes(settings, 1):
            console.say(f"Batches grow to {sizes['labeled']} + {sizes['unlabeled']}, to suit {replicas} devices.")

    def prepare(self, record: Record | None) -> None:
        """Read the images. `record` is that of the run being resumed."""
        self.store = self._pixel_store()
        self.unreadable = decode(self.keys, self.store, self.settings.image_size, self.settings.data.resize)
        self._take(assemble(self.listing, self.keys, self.store))

    def _pixel_store(self) -> Store:
        size, resize = self.settings.image_size, self.settings.data.resize
        return Store(self.run.scratch / f"{resize}-{size}", (size, size, 3), np.uint8)

    def _take(self, dataset: Dataset) -> None:
        self.dataset = dataset
        console.warn_unreadable({str(path): reason for path, reason in self.unreadable.items()})
        console.say(
            f"{len(dataset.labeled.rows):,} labelled images in {len(dataset.class_names)} classes, "
            f"and {len(dataset.unlabeled.rows):,} unlabelled."
        )
        views = METHODS[self.settings.method].views.values()
        if not len(dataset.unlabeled.rows) and any(view.stream == "unlabeled" for view in views):
            console.warn("there are no unlabelled images, so the labelled ones stand in for them.")

    def make_job(self, steps: int) -> Job:
        return Job(self.settings, scratch_trunk(self.settings), self.dataset, steps, self.strategy)

    def settle_steps(self) -> int:
        """The number of steps asked for, or as many as fit the time limit, whichever is fewer."""
        limit = self.settings.time_limit
        counts = [self.settings.steps] if self.settings.steps else []
        if limit:
            console.say(f"Timing a few steps, to plan a run of {console.duration(limit)}.")
            counts.append(steps_until(self.began + limit, limit / 4, self.make_job))
        return min(counts)

    def train(self, record: Record, validation: list[Path]) -> keras.Model:
        """Train or resume, save the classifier and the pool's predictions, and fill in the record."""
        settings, run = self.settings, self.run
        console.say(f"Training {settings.method} with {settings.backbone} for {record.steps:,} steps on {self.device}.")
        run.write_image_keys({*self.dataset.labeled_keys, *(self.keys[path] for path in self.listing.unlabeled)})
        job = self.make_job(record.steps)
        monitor = None
        if settings.train.test_every:
            monitor = monitor_on(self.listing.test, settings, self.dataset.class_names, job.method.threshold, run)
        loop.train(job, run, monitor)
        if monitor:
            self.findings["best_on_test"] = best_on_test(run)

        classifier, on_stored_inputs = self._classifiers(job)
        with replacing(run.keras_model) as temporary:
            classifier.save(temporary)
        self._save_samples()
        metadata = self._metadata(classifier, job)
        if settings.novelty.threshold == "calibrated":
            metadata = self._calibrated(metadata, classifier, validation)
        results = stored_results(
            runner(on_stored_inputs), self.listing.unlabeled, self.keys, self.store, self.unreadable
        )
        pool = write_predictions(results, metadata, run.pool_predictions)
        if pool.novel or any(pool.known.values()):
            self.findings["pool"] = pool_findings(pool)
            for warning in self.findings["pool"]["warnings"]:
                console.warn(warning)
        record.findings = self.findings | {"unreadable_images": len(self.unreadable)}
        record.metadata = metadata
        return classifier

    def _classifiers(self, job: Job) -> tuple[keras.Model, keras.Model]:
        """The model to export, and the same for what `self.store` holds."""
        return (job.classifier(),) * 2

    def _held_out_novelty(self) -> tuple[np.ndarray, str] | None:
        """The novelty of labelled images under cross-validation, and the name of that source."""
        return None  # From scratch, it would cost a whole run for each fold.

    def _calibrated(self, metadata: Metadata, classifier: keras.Model, validation: list[Path]) -> Metadata:
        if validation:
            results = run_files(runner(classifier), validation, metadata.image_size, metadata.resize)
            novelty, source = novelty_of(results, len(validation)), "validation"
        elif held_out := self._held_out_novelty():
            novelty, source = held_out
        else:
            return metadata
        return calibrated(metadata, novelty, supported_share(self.settings.novelty.keep_known, len(novelty)), source)

    def _save_samples(self) -> None:
        paths = (self.dataset.labeled_paths * VERIFICATION_IMAGES)[:VERIFICATION_IMAGES]
        images = [read_image(path, self.settings.image_size, self.settings.data.resize) for path in paths]
        with replacing(self.run.samples) as temporary:
            np.save(temporary, np.stack([image for image in images if isinstance(image, np.ndarray)]))

    def _metadata(self, classifier: keras.Model, job: Job) -> Metadata:
        digest = hashlib.sha256(ascii(self.dataset.class_names).encode())
        for weight in classifier.get_weights():
            digest.update(weight.tobytes())
        guarded = self.settings.pretrained and self.settings.novelty.guarded
        return Metadata(
            # The letter keeps spreadsheets from reading an id such as 12e345 as a number.
            model_id=f"m{digest.hexdigest()[:11]}",
            class_names=self.dataset.class_names,
            image_size=self.settings.image_size,
            resize=self.settings.data.resize,
            threshold=job.method.threshold,
            calibration={"source": "method", "rule": job.method.threshold_rule + (GUARD_NOTE if guarded else "")},
            provenance=self._provenance(job.steps),
        )

    def _provenance(self, steps: int) -> dict[str, Any]:
        """No paths: the model travels, and the names of its owner's folders should not."""
        return {
            "method": self.settings.method,
            "backbone": self.settings.backbone,
            "training": "scratch",
            "steps": steps,
            "seed": self.settings.seed,
            "labeled_counts": self.dataset.class_counts.tolist(),
            "unlabeled_count": len(self.dataset.unlabeled.rows),
            "device": self.device,
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "bdkeras": __version__,
            "keras": keras.__version__,
        }
