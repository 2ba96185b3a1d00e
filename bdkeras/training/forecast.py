"""Warning, as it begins, of a run that would take over a day."""

from time import monotonic

import numpy as np

from bdkeras.devices.base import Devices
from bdkeras.training.job import Job
from bdscreen.common import console

DAY = 24 * 3600
# The first call to the device pays for tracing, and is not counted.
CALLS_TO_TIME = 2
STEPS_SAMPLED = 120


class Forecast:
    """Times a job's first calls to the device, and warns if the rest would take over a day."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._marks: list[tuple[float, int]] = []

    def note_call(self) -> None:
        """Note that a call to the device has ended."""
        job = self._job
        if len(self._marks) > CALLS_TO_TIME or job.settings.time_limit:
            return
        self._marks.append((monotonic(), job.taken))
        if len(self._marks) > CALLS_TO_TIME:
            # The quickest call is the least likely to have held a review or a checkpoint.
            seconds, steps = np.diff(self._marks, axis=0).T
            image_seconds = min(seconds / steps) / job.timeline.images_in(job.taken - 1)
            to_come = np.linspace(job.taken - 1, job.steps - 1, STEPS_SAMPLED).astype(int)
            images = np.mean([job.timeline.images_in(step) for step in to_come.tolist()]) * (job.steps - job.taken)
            _warn_if_over_a_day(float(images * image_seconds), job.devices)


def _warn_if_over_a_day(seconds: float, devices: Devices) -> None:
    if seconds > DAY:
        elsewhere = "" if devices.gpus else " This run is a job for a GPU, and can be resumed on one."
        console.warn(
            f"training will take about {seconds / DAY:,.1f} days on {devices.description}.{elsewhere} "
            "For a shorter one, stop with Ctrl-C, and add --time-limit and --overwrite."
        )
