"""The stage of teaching that trains the student's network on pixels.

It never sees the labelled images, the examples of "none of these" or the start of the pool. So the folds can hold
those out, without tuning a network of their own.
"""

from dataclasses import dataclass

import numpy as np

from bdkeras.backbones.student_weights import StudentWeights
from bdkeras.devices.cluster import current_cluster
from bdkeras.pipeline.classroom import Classroom
from bdkeras.pipeline.frozen import work_folder
from bdkeras.runs.folder import RunFolder
from bdkeras.student.regression import LinearMap
from bdkeras.student.screening import Teacher
from bdkeras.student.tuning import UNLABELED_BATCH, Lesson, default_tuning_steps, marks_sure, tuned_weights, tuning_job
from bdkeras.training import loop
from bdscreen.common import console

READOUT_VIEWS = 2
IMAGES_JUDGED = 96


@dataclass(frozen=True)
class Tuned:
    """The student's network, the steps that it has had, and the number of the pool's first images that it never saw."""

    weights: StudentWeights
    steps: int
    unseen: int


def tune_student(room: Classroom, weights: StudentWeights) -> Tuned:
    """Return the tuned network; or the pretrained one, if the pool is too small or tuning has done harm."""
    inputs, config, teacher = room.inputs, room.config.tuning, room.teacher
    data, pseudo_labels, devices = teacher.encoded.data, teacher.survey.pseudo_labels.targets, inputs.devices
    labeled, pool = len(data.labels), len(data.pool)
    held_out = min(teacher.config.folds.pool_held_out, round(config.held_out_share * (pool - data.novel_count)))
    unseen, steps = data.novel_count + held_out, inputs.settings.student.steps
    if steps is None:  # Patches find defects as they are, and their threshold needs all of the pool unseen.
        steps = 0 if teacher.choice.is_on else default_tuning_steps(config, pool - unseen, devices)
    rows = np.arange(labeled + unseen, labeled + pool)[: steps * UNLABELED_BATCH * devices.replicas]
    untuned = Tuned(weights, 0, pool)
    if not held_out or not marks_sure(pseudo_labels[rows - labeled]).any():
        return untuned

    readout_rows = np.concatenate([np.arange(labeled)[: config.readout_images // 2], rows])[: config.readout_images]
    judged = labeled + np.arange(data.novel_count, unseen)[:IMAGES_JUDGED]
    embeddings = Teacher(data.tokens, teacher.config.grid, teacher.survey.projection).embeddings
    of_readout, of_judged, of_rows = np.split(
        embeddings(np.concatenate([readout_rows, judged, rows])), np.cumsum([len(readout_rows), len(judged)])
    )
    counts = np.full(len(readout_rows), READOUT_VIEWS)
    readout = room.regressor(weights, room.features(weights, readout_rows, counts), counts).predictor(of_readout)
    readout = LinearMap(**current_cluster().arrays_from_chief(vars(readout)))

    pixels = room.pixels_of(rows)
    lesson = Lesson(pixels.array(), pixels.rows_of(room.keys_of(rows)), of_rows, pseudo_labels[rows - labeled])
    job = tuning_job(config, inputs.settings, weights, readout, lesson, room.symmetries, steps, devices)
    decisions = (room.config.model_dump(), teacher.config.model_dump(), weights.digest, steps, room.symmetries)
    console.say(f"Tuning the student for {steps:,} steps on {devices.description}.")
    loop.train(job, RunFolder(work_folder(inputs, "tuning", teacher.encoded, *decisions)), section="student")
    tuned = tuned_weights(weights, job)

    def error_of(network: StudentWeights) -> float:
        return float(np.mean((readout(room.features(network, judged, np.ones(len(judged), int))) - of_judged) ** 2))

    errors = np.array([error_of(weights), error_of(tuned)])
    print("ERRORS", errors)
    before, after = current_cluster().arrays_from_chief({"errors": errors})["errors"]
    if not after < before:
        console.say("Tuning brought the student no nearer to its teacher on held-out images, so it is undone.")
        return untuned
    return Tuned(tuned, steps, unseen)
