"""Test figures during training, for comparing with papers that report their best. They choose nothing here."""

from functools import cache

import keras

from bdkeras.data.listing import class_numbers
from bdkeras.evaluation.metrics import open_set_metrics
from bdkeras.networks.inference import run_rows, runner
from bdkeras.pipeline.steps import Inputs, store_pixels
from bdkeras.runs.folder import RunFolder
from bdkeras.runs.metrics_log import read_metrics
from bdkeras.training.loop import Monitor
from bdscreen.common.content import content_key
from bdscreen.common.errors import Error

LOGGED = ("inlier_accuracy", "overall_accuracy", "auroc", "balanced_accuracy", "geometric_mean")


def monitor_on(inputs: Inputs, class_names: list[str]) -> Monitor:
    """Decode the test images, and return a function that scores a classifier on them."""
    test = inputs.listing.test
    keys = {path: content_key(path) for path, _ in test}
    store, _ = store_pixels(inputs, keys, for_testing=True)
    readable = [(keys[path], label) for path, label in test if keys[path] in store]
    if not any(label in class_names for _, label in readable):
        raise Error("train.test_every needs readable test images of the known classes, and there are none.")
    truth = class_numbers([label for _, label in readable], class_names)
    rows = store.rows_of([key for key, _ in readable])

    run_of = cache(runner)

    def monitor(classifier: keras.Model, threshold: float) -> dict[str, float]:
        outputs = run_rows(run_of(classifier, inputs.devices), store.array(), rows)
        figures = open_set_metrics(truth, outputs["scores"], outputs["novelty"], threshold, class_names)
        numbers = {name: value for name, value in figures.items() if isinstance(value, int | float)}
        return {f"test_{name}": numbers[name] for name in LOGGED if name in numbers}

    return monitor


def best_on_test(run: RunFolder, last_stage_start: int) -> dict[str, float]:
    """Return the logged figures of the step with the best test accuracy.

    Only the last stage counts: before it, the head that decides may be untrained.
    """
    rows = [
        row for row in read_metrics(run.metrics) if "test_inlier_accuracy" in row and row["step"] > last_stage_start
    ]
    best = max(rows, key=lambda row: row["test_inlier_accuracy"], default={})
    return {name.removeprefix("test_"): value for name, value in best.items()}
