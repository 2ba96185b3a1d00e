"""From a dataset to a saved model.keras and its metadata."""

import hashlib
from datetime import UTC, datetime
from typing import Any

import keras
import numpy as np

from bdkeras.config import Settings
from bdkeras.data.dataset import Dataset
from bdkeras.data.listing import Labeled
from bdkeras.run_folder import Record, RunFolder
from bdkeras.training import loop
from bdkeras.training.devices import choose_strategy
from bdkeras.training.job import Job, batch_sizes, steps_until
from bdkeras.training.monitor import best_on_test, monitor_on
from bdscreen import __version__, console
from bdscreen.files import replacing
from bdscreen.metadata import Metadata

VERIFICATION_IMAGES = 7


class Fitting:
    def __init__(self, settings: Settings, dataset: Dataset) -> None:
        self.settings, self.dataset = settings, dataset
        self.strategy, self.device = choose_strategy()
        replicas = self.strategy.num_replicas_in_sync
        if (sizes := batch_sizes(settings, replicas)) != batch_sizes(settings, 1):
            console.say(
                f"Batches grow to {sizes['labeled']} + {sizes['unlabeled']}, to divide among {replicas} devices."
            )

    def settle_steps(self, began: float) -> int:
        """The number of steps asked for, or as many as fit the time limit, whichever is fewer."""
        settings = self.settings
        limits = [settings.steps] if settings.steps else []
        if settings.time_limit:
            console.say(f"Timing a few steps, to plan a run of {console.duration(settings.time_limit)}.")
            deadline, shortest = began + settings.time_limit, settings.time_limit / 4
            limits.append(steps_until(deadline, shortest, settings, self.dataset, self.strategy))
        return min(limits)

    def train(self, run: RunFolder, record: Record, test: Labeled) -> keras.Model:
        """Train or resume, save the classifier, and fill in the record."""
        settings, dataset = self.settings, self.dataset
        console.say(f"Training {settings.method} with {settings.backbone} for {record.steps:,} steps on {self.device}.")
        job = Job(settings, dataset, record.steps, self.strategy)
        if not len(dataset.unlabeled.rows) and any(view.stream == "unlabeled" for view in job.method.views.values()):
            console.warn("there are no unlabelled images, so the labelled ones stand in for them.")
        monitor = None
        if settings.train.test_every:
            monitor = monitor_on(test, settings, dataset.class_names, job.method.threshold, run)
        loop.train(job, run, monitor)

        classifier = job.classifier()
        with replacing(run.keras_model) as temporary:
            classifier.save(temporary)
        with replacing(run.samples) as temporary:
            np.save(temporary, dataset.inputs[np.resize(dataset.labeled.rows, VERIFICATION_IMAGES)])
        if monitor:
            record.findings["best_on_test"] = best_on_test(run)
        record.metadata = Metadata(
            model_id=_model_id(classifier, dataset.class_names),
            class_names=dataset.class_names,
            image_size=settings.image_size,
            resize=settings.data.resize,
            threshold=job.method.threshold,
            calibration={"source": "method", "rule": job.method.threshold_rule},
            provenance=self._provenance(record.steps),
        )
        return classifier

    def _provenance(self, steps: int) -> dict[str, Any]:
        """No paths: the model travels, and the names of its owner's folders should not."""
        return {
            "method": self.settings.method,
            "backbone": self.settings.backbone,
            "steps": steps,
            "seed": self.settings.seed,
            "labeled_counts": self.dataset.class_counts.tolist(),
            "unlabeled_count": len(self.dataset.unlabeled.rows),
            "device": self.device,
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "bdkeras": __version__,
            "keras": keras.__version__,
        }


def _model_id(classifier: keras.Model, class_names: list[str]) -> str:
    digest = hashlib.sha256(ascii(class_names).encode())
    for weight in classifier.get_weights():
        digest.update(weight.tobytes())
    # The letter keeps spreadsheets from reading an id such as 12e345 as a number.
    return f"m{digest.hexdigest()[:11]}"
