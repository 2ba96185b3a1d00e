"""Taking a job to its last step, with progress, logs and checkpoints."""

import math
import signal
from collections.abc import Callable
from contextlib import closing
from time import monotonic

import keras
import numpy as np

from bdkeras.devices.cluster import current_cluster
from bdkeras.runs.checkpoints import Checkpoints
from bdkeras.runs.folder import RunFolder
from bdkeras.runs.metrics_log import MetricsLog
from bdkeras.training.forecast import Forecast
from bdkeras.training.interrupts import Interrupted, deferred_signals
from bdkeras.training.job import Job
from bdscreen.common import console
from bdscreen.common.errors import Error

LONGEST_UNSAVED_SECONDS = 120

# Takes the classifier as it is now, and its threshold, to figures for the log.
Monitor = Callable[[keras.Model, float], dict[str, float]]


def train(job: Job, run: RunFolder, monitor: Monitor | None = None, section: str | None = None) -> None:
    """Train from the run's newest checkpoint, or from step 0, to the job's last step.

    Ctrl-C and SIGTERM save a checkpoint and raise `Interrupted`. The `monitor`'s figures are logged and decide nothing.
    `section` is that of the settings which has the job's learning rate, if it is not the run's main stage.
    """
    settings = job.settings.train
    cluster = current_cluster()
    _require_workers_in_step(job)
    checkpoints = Checkpoints(run.checkpoints)
    start = saved_step = _resume(job, checkpoints)
    saved_at = monotonic()
    stopping = False
    forecast = Forecast(job)
    unlogged: list[dict[str, float]] = []
    with (
        closing(MetricsLog(run, start)) as log,
        console.progress("Training", job.steps, start) as advance,
        deferred_signals() as signals,
    ):
        for step, logs in enumerate(job.run(start), start + 1):
            if not math.isfinite(logs["loss"]):
                raise _diverged(job, section, step, saved_step)
            unlogged.append(logs)
            advance(note=_progress_note(logs))

            # Steps are taken several at a time, and the variables are those of the last one.
            can_save = step == job.taken
            if can_save:
                forecast.note_call()
            stopping = can_save and cluster.any_worker(bool(signals))
            ending = stopping or step == job.steps
            if ending or step % settings.log_every == 0:
                log.write(step, _means(unlogged))
                unlogged.clear()
            if monitor and settings.test_every and (step % settings.test_every == 0 or step == job.steps):
                log.write(step, monitor(job.classifier(), job.threshold()))

            overdue = can_save and monotonic() - saved_at > LONGEST_UNSAVED_SECONDS
            if ending or overdue or step % settings.checkpoint_every == 0:
                snapshot = job.trainer.snapshot()
                if not all(np.isfinite(values).all() for values in snapshot.values()):
                    raise _diverged(job, section, step, saved_step)
                if cluster.is_chief:
                    checkpoints.save(step, snapshot)
                saved_step, saved_at = step, monotonic()
            if stopping:
                break
        if signals or stopping:
            message = f"Stopped and saved at step {saved_step:,} of {job.steps:,}. Run the same command to resume."
            raise Interrupted(message, signals[0] if signals else signal.SIGTERM)


def _require_workers_in_step(job: Job) -> None:
    """Check that all workers agree on what decides when they wait for each other."""
    devices = job.devices
    own = [job.steps_per_execution, job.settings.train.checkpoint_every, len(devices.gpus), devices.bfloat16]
    current_cluster().require_same(own, "GPUs, train.steps_per_execution or train.checkpoint_every")


def _progress_note(logs: dict[str, float]) -> str:
    note = f"loss {logs['loss']:.3f}"
    return f"{note}, {logs['accepted']:.0%} accepted" if "accepted" in logs else note


def _means(rows: list[dict[str, float]]) -> dict[str, float]:
    """Return the mean of each logged value. The rows may be of stages that log different things."""
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: float(np.mean([row[name] for row in rows if name in row])) for name in names}


def _resume(job: Job, checkpoints: Checkpoints) -> int:
    """Restore the chief's newest checkpoint, and return its step; or 0 if there is none."""
    step, arrays = checkpoints.load_newest() or (0, {})
    # It is sent over the network, so that the workers need no shared disk.
    arrays = current_cluster().arrays_from_chief({"step": np.array(step), **arrays})
    step = int(arrays.pop("step"))
    if step:
        job.trainer.restore(checkpoints.matched(arrays, job.trainer.shapes()))
        console.say(f"Resuming from step {step:,} of {job.steps:,}.")
    return step


def _diverged(job: Job, section: str | None, step: int, saved_step: int) -> Error:
    kept = f"the checkpoint of step {saved_step:,} is kept" if saved_step else "there was no checkpoint yet"
    return Error(
        f"The loss or the weights stopped being finite at step {step:,}; {kept}. Try a lower rate: "
        f"--set {section or job.settings.tuning_section}.learning_rate={job.settings.train.learning_rate / 3:.2g} "
        "with --overwrite or another --out."
    )
