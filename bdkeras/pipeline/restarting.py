"""Deciding whether a stopped pretrained run can go on from its checkpoint. If not, it starts again, and says so."""

import numpy as np

from bdkeras.pipeline.steps import Inputs, train_job
from bdkeras.runs.checkpoints import Checkpoints
from bdkeras.runs.kept_work import keep, kept
from bdkeras.screener.config import screener_record
from bdkeras.training.job import Job
from bdscreen.common import console
from bdscreen.common.errors import Error

IMAGES_COMPARED = 32
# The features' channels have a variance of about 1. This allows for another machine's rounding.
TOLERANCE = 0.01


def train_with_checkpoints(inputs: Inputs, job: Job) -> None:
    """Train or resume a frozen run's heads.

    Their checkpoints mean nothing on other features, so a few of those are kept beside them.
    """
    run, features = inputs.run, job.dataset.inputs[:IMAGES_COMPARED, 0]
    earlier = kept(run.adaptation).get("features")
    same = earlier is not None and earlier.shape == features.shape and np.allclose(earlier, features, atol=TOLERANCE)
    # A finished run's checkpoint can still restore its model, once the backbone is as it was.
    is_finished = bool(inputs.record and inputs.record.metadata)
    if not same and not is_finished:
        if Checkpoints(run.checkpoints).newest_step():
            _start_again(inputs, "the features are not known to be those that the checkpoint was trained on")
        keep(run.adaptation, {"features": features})
    train_job(inputs, job)


def restart_if_outdated(inputs: Inputs, job: Job) -> None:
    """Start fine-tuning again if an upgrade has changed its network.

    Its checkpoint holds the projection too, so one that still fits the network is good.
    """
    checkpoints = Checkpoints(inputs.run.checkpoints)
    was_upgraded = inputs.record and inputs.record.screener != screener_record(inputs.settings)
    if was_upgraded and (newest := checkpoints.load_newest()):
        try:
            checkpoints.matched(newest[1], job.trainer.shapes())
        except Error:
            _start_again(inputs, "an upgrade has changed the network")


def _start_again(inputs: Inputs, reason: str) -> None:
    console.warn(f"{reason}, so training starts again from step 0, with the same labels and settings.")
    inputs.run.remove_checkpoints()
