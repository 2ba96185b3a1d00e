"""How far a student gives its teacher's answers."""

import numpy as np

from bdkeras.calibration.held_out import HeldOut
from bdkeras.calibration.threshold import smoothed_sample
from bdkeras.runs.findings import Agreement

FLAGGED = -1


def agreement_of(teacher: HeldOut, student: HeldOut, labels: np.ndarray, keep_known: float) -> Agreement:
    """Compare two cross-validations on the same folds, each at the threshold that keeps this share of its labels.

    That need not be the exported threshold. Of the pool's images, those count that both held out.
    """
    of_teacher, of_student = _answers(teacher, student, keep_known), _answers(student, teacher, keep_known)
    truth = labels[teacher.labeled.images]
    return {
        "images": len(of_teacher),
        "same_answer": int(np.sum(of_teacher == of_student)),
        "teacher_flags": int(np.sum(of_teacher == FLAGGED)),
        "shared_flags": int(np.sum((of_teacher == FLAGGED) & (of_student == FLAGGED))),
        "labels": len(truth),
        "teacher_right": int(np.sum(teacher.labeled.closest == truth)),
        "student_right": int(np.sum(student.labeled.closest == truth)),
    }


def _answers(held_out: HeldOut, other: HeldOut, keep_known: float) -> np.ndarray:
    known = held_out.labeled.novelty[held_out.calibrating]
    threshold = np.quantile(smoothed_sample(known), keep_known) if len(known) else np.inf
    parts = (held_out.labeled, held_out.examples, held_out.pool.part(np.isin(held_out.pool.images, other.pool.images)))
    return np.concatenate([np.where(part.novelty > threshold, FLAGGED, part.closest) for part in parts])
