"""Which images need a person, why, and how urgently."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from bdscreen.model.file import Outputs
from bdscreen.outputs.rows import Prediction
from bdscreen.outputs.summary import Screening

# A "borderline" image has passed, and only fills a spare place.
Reason = Literal["novel", "defect", "referred", "borderline"]

# Scores round to 0 and to 1, whose log-odds are infinite.
LEAST_SCORE = 1e-7


@dataclass
class Entry:
    """A place on the list. `near_duplicates` counts the other images that it stands for."""

    row: Prediction
    outputs: Outputs
    reason: Reason
    urgency: float
    near_duplicates: int = 0


class Ranking(NamedTuple):
    """What stops an image from passing: a novelty above the `threshold`, or a class that has a reason."""

    threshold: float
    reasons: dict[str, Reason | None]

    @classmethod
    def of(cls, screening: Screening) -> "Ranking":
        """Return the ranking for a screening's threshold, defect classes and `--refer`."""
        reasons: dict[str, Reason | None] = dict.fromkeys(screening.known)
        reasons |= dict.fromkeys(screening.refer, "referred")
        reasons |= dict.fromkeys(screening.defect_classes, "defect")
        return cls(screening.threshold, reasons)

    def reason_for(self, row: Prediction) -> Reason | None:
        """Return why an image needs a person, or None if it passes or could not be read."""
        if row.closest_class is None:
            return None
        return "novel" if row.is_novel else self.reasons[row.closest_class]

    def urgency_of(self, outputs: Outputs) -> float:
        """Return how far an image is from passing, in log-odds. It is 0 on the border, and below 0 if it has passed.

        A flagged image would pass if its novelty fell to the threshold. One of a class that needs a person would pass
        if that class's score fell, and the best other class's rose, until they met. The longer way counts.
        """
        scores = outputs["scores"].astype(float).clip(LEAST_SCORE, 1 - LEAST_SCORE)
        logits = np.log(scores / (1 - scores))
        passes = np.array([reason is None for reason in self.reasons.values()])
        to_a_tie = (logits.max() - logits[passes].max()) / 2 if passes.any() else logits.max()
        excess = float(outputs["novelty"]) - self.threshold
        its_class_passes = passes[outputs["scores"].argmax()]
        return excess if its_class_passes else max(excess, float(to_a_tie), 0.0)
