"""Choosing the number of steps that fits a time limit."""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable
from itertools import islice
from time import monotonic

import numpy as np

from bdkeras.networks.building import BACKBONE
from bdkeras.training.job import Job
from bdkeras.training.timeline import Timeline, timeline_of
from bdscreen.common.console import duration, warn

TRIAL_STEPS = 2**20
TRIAL_SECONDS = 4.0
STEP_COUNTS = range(1, 2**30)
# For writing and verifying the exports, on top of the time that tracing the network takes.
CLOSING_SECONDS = 10.0
# Tracing the network for the export takes as long as for a step with this many views.
EXPORT_IN_VIEWS = 3
# How many images can be classified in the time of training on one. After fine-tuning, the guard is refitted too.
SCANNING_PACE = 3
FINETUNED_SCANNING_PACE = 1.2
FINETUNED_CLOSING_PACE = 0.7


def steps_until(deadline: float, shortest: float, make_job: Callable[[int], Job], extra_images: int = 0) -> int:
    """Time a few steps, and return how many fit before a deadline.

    The job that is timed is thrown away, because the real one's learning rate and warm-ups depend on the answer.

    Args:
        deadline: When the whole run should end, on the `monotonic` clock.
        shortest: Train for at least this many seconds, even if that goes past the deadline.
        make_job: Makes the job for a number of steps.
        extra_images: How many images are classified at the end, beyond the job's own pool.
    """
    began = monotonic()
    job = make_job(TRIAL_STEPS)
    # The largest step has the least overhead for each image, but one that trains only a head says little of the rest.
    # An odd one is not the step of a review.
    candidates = range(TRIAL_STEPS - TRIAL_STEPS // 64 + 1, 0, -TRIAL_STEPS // 64)
    whole_network = job.method.training_steps(BACKBONE)
    start = max(candidates, key=lambda step: (step in whole_network, job.timeline.images_in(step)))
    traced_at, step_seconds = _time_steps(job, start)

    image_seconds = step_seconds / job.timeline.images_in(start)
    pretrained = job.settings.pretrained
    scan_seconds = image_seconds / (FINETUNED_SCANNING_PACE if pretrained else SCANNING_PACE)
    pool = len(job.streams["unlabeled"].rows)
    closing = pool * image_seconds / (FINETUNED_CLOSING_PACE if pretrained else SCANNING_PACE)
    closing += extra_images * scan_seconds + CLOSING_SECONDS
    tracing = _tracings(job.timeline, start) * (traced_at - began)
    available = deadline - monotonic() - tracing - closing

    def timeline(steps: int) -> Timeline:
        """The stages' shares and the number of scans depend on the length."""
        return timeline_of(job.settings, job.dataset, steps, job.devices.replicas)

    def training_seconds(steps: int) -> float:
        images_in = timeline(steps).images_in
        return steps * float(np.mean([images_in(step) for step in _samples(steps)])) * image_seconds

    def total_seconds(steps: int) -> float:
        return training_seconds(steps) + _scanned_images(timeline(steps), job) * scan_seconds

    steps_that_fit = bisect_right(STEP_COUNTS, available, key=total_seconds)
    steps = max(1, steps_that_fit, bisect_right(STEP_COUNTS, shortest, key=training_seconds))
    if (over := total_seconds(steps) - available) > 0:
        warn(f"too little time is left to train; going {duration(over)} over the limit.")
    return steps


def _time_steps(job: Job, start: int) -> tuple[float, float]:
    """Return the time at which the step had been traced and warmed up, and the seconds that it takes from then on."""
    trial = job.run(start)
    warm_up = 2 * job.steps_per_execution
    deque(islice(trial, warm_up), maxlen=0)
    warm_at, first = monotonic(), job.taken
    for step, _ in enumerate(trial, start + warm_up + 1):
        if step == job.taken >= first + 2 and monotonic() - warm_at > TRIAL_SECONDS:
            break
    return warm_at, (monotonic() - warm_at) / (job.taken - first)


def _scanned_images(timeline: Timeline, job: Job) -> int:
    """Return how many images the method's reviews classify over a whole run."""
    return sum(
        len(timeline.reviews_of(stage)) * len(job.streams[view.stream].rows)
        for stage in timeline.stages
        for view in stage.scans
    )


def _tracings(timeline: Timeline, trial_step: int) -> float:
    """Return the tracing still to come, in units of the trial's. Each kind of step is traced once, view by view."""

    def views(step: int) -> int:
        return len(timeline.views_of(timeline.stage_at(step)))

    kinds = {timeline.images_in(step): views(step) for step in _samples(timeline.steps)}
    return (sum(kinds.values()) + min(EXPORT_IN_VIEWS, views(trial_step))) / views(trial_step)


def _samples(steps: int) -> list[int]:
    return np.linspace(0, steps - 1, 120).astype(int).tolist()
