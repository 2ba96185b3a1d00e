"""What the server counts, and its verdict on the latest images, for Prometheus."""

import math
from collections import deque

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector, generate_latest

from bdscreen.images.reading import Unreadable
from bdscreen.model.drift import FEWEST_IMAGES, Observed, judge
from bdscreen.model.file import ModelFile, Outputs
from bdscreen.model.shares import falls_short
from bdscreen.model.thresholds import calibration_images, expected_false_flags
from bdscreen.model.training_summary import summary_of
from bdscreen.outputs.rows import Prediction

LATEST_IMAGES = 200
SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
GAUGES = {
    "images_in_hand": "Images that are waiting or are being screened. A form counts as at most half of the queue.",
    "drift_images": "The number of latest images that the drift figures are of.",
    "drift_change": "The size of the change in the images, where 1 is the limit. NaN if that is unknown.",
    "drift_images_changed": "1 if the images have changed since training. NaN if that is unknown.",
    "drift_mix_changed": "1 if the mix of classes has changed since training. NaN if that is unknown.",
    "drift_too_few_flags": "1 if fewer are flagged than false alarms alone would give. NaN if that is unknown.",
}


class Metrics:
    """The metrics of one server. No label takes its value from a request, so their number is fixed."""

    def __init__(self, model: ModelFile, threshold: float) -> None:
        self._metadata = metadata = model.metadata
        self._threshold = threshold
        self._summary = summary_of(model)
        self._latest: deque[Observed] = deque(maxlen=LATEST_IMAGES)
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        Info("bdscreen_model", "The model and its threshold.", registry=registry).info(
            {"id": metadata.model_id, "threshold": f"{threshold:g}"}
        )
        self._requests = Counter("bdscreen_requests", "Requests to /predict.", ["status"], registry=registry)
        self._seconds = Histogram(
            "bdscreen_request_seconds", "The time that those with status 200 took.", buckets=SECONDS, registry=registry
        )
        self._images = Counter("bdscreen_images", "Images, by their result.", ["result"], registry=registry)
        self._known = Counter("bdscreen_known_images", "Known images, by their class.", ["label"], registry=registry)
        self._gauges = {name: Gauge(f"bdscreen_{name}", text, registry=registry) for name, text in GAUGES.items()}
        # A rate needs the 0 before the first count.
        for counter, values in (
            (self._requests, ["200", "503"]),
            (self._images, ["known", "novel", "error"]),
            (self._known, metadata.class_names),
        ):
            for value in values:
                counter.labels(value)

    def count_request(self, status: int, seconds: float) -> None:
        """Count a request to /predict."""
        self._requests.labels(str(status)).inc()
        if status == 200:
            self._seconds.observe(seconds)

    def count_image(self, row: Prediction, outputs: Outputs | Unreadable) -> None:
        """Count an image, and keep it among the latest."""
        if isinstance(outputs, Unreadable):
            self._images.labels("error").inc()
            return
        self._images.labels("novel" if row.is_novel else "known").inc()
        if not row.is_novel:
            self._known.labels(row.label).inc()
        self._latest.append(Observed.of(outputs))

    def text(self, in_hand: int) -> bytes:
        """Judge the latest images, and return all the metrics in Prometheus's text format."""
        metadata, latest = self._metadata, self._latest.copy()
        drift = judge(self._summary, latest, metadata.class_names, self._threshold)
        too_few_flags = None
        expected = expected_false_flags(metadata, self._threshold)
        if expected is not None and len(latest) >= FEWEST_IMAGES:
            flagged = sum(image.novelty > self._threshold for image in latest)
            too_few_flags = falls_short(flagged, len(latest), expected, calibration_images(metadata))
        values = {
            "images_in_hand": in_hand,
            "drift_images": drift.images,
            "drift_change": drift.change,
            "drift_images_changed": drift.images_changed,
            "drift_mix_changed": drift.mix_changed,
            "drift_too_few_flags": too_few_flags,
        }
        for name, value in values.items():
            self._gauges[name].set(math.nan if value is None else value)
        return generate_latest(self._registry)
