"""SAFE-STUDENT (He et al., CVPR 2022): a teacher's surest pool images get its answers, and its least sure get none.

Where the sources are silent or differ:
- The authors' masks lie along the wrong axis, so every image gets both soft losses. Here each gets only its own.
- The teacher is the averaged weights at the start of each round. The authors take the best checkpoint on validation
  images, and the benchmark's port takes the moving average.
- The sources take 0.5, 0.3 or 0.1 of a batch as novel. Our default is that of the authors' command.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from bdkeras.data.batches import View
from bdkeras.methods.base import STRONG, Outputs, Overrides, Passes, Step
from bdkeras.methods.memory import as_table, gather_from_table
from bdkeras.methods.stages import Arrays, Review, Scan, Stage
from bdkeras.methods.supervised import Supervised
from bdkeras.methods.terms import LossTerms, cross_entropy, kl_divergence, one_hot_argmax
from bdkeras.runtime import Tensor, Tensors, keras, layers, ops
from bdkeras.settings.section import Section, Share

TEACHER_SCAN = Scan("unlabeled", "plain", ("logits", "novelty"))


class SafeStudentSettings(Section):
    """The settings under `safe-student`."""

    known_quantile: Share = 0.6
    """τ₁: the images above this quantile of a batch's energy discrepancy are taken as known."""
    novel_quantile: Share = 0.5
    """τ₂: those below this one are taken as novel."""
    temperature: PositiveFloat = 10.0
    """The temperature of the energy discrepancy."""
    known_weight: NonNegativeFloat = 0.3
    """λ₁: the weight of the losses on the teacher's answers."""
    novel_weight: NonNegativeFloat = 0.05
    """λ₂: the weight of the loss that gives novel images equal probabilities."""
    teacher_share: Annotated[float, Field(gt=0, lt=1)] = 5 / 11
    """The first share of the run, in which the first teacher learns from the labels alone."""
    rounds: PositiveInt = 3
    """The number of teachers that share the rest."""


def quantile(values: Tensor, share: float) -> Tensor:
    """Return a quantile, by linear interpolation."""
    ordered, (whole, part) = ops.sort(values), divmod(share * (values.shape[0] - 1), 1)
    return (1 - part) * ordered[int(whole)] + part * ordered[min(int(whole) + 1, values.shape[0] - 1)]


class SafeStudent(Supervised):
    """Trains on labels, and then in rounds on what the model before each round said of the pool."""

    settings: SafeStudentSettings
    defaults: ClassVar[Overrides] = {"train.unlabeled_batch": 64}
    threshold = None
    threshold_rule = "novel if the energy discrepancy is below its novel_quantile on the pool"

    @property
    def views(self) -> Mapping[str, View]:
        return {"labeled": View("labeled", "strong"), "strong": STRONG}

    @property
    def stages(self) -> list[Stage]:
        steps, rounds = self.plan.steps, self.settings.rounds
        first = max(1, int(steps * self.settings.teacher_share))
        length = max(1, (steps - first) // rounds)
        stage = Stage(first, review_every=steps, scans=(TEACHER_SCAN,), restart="averaged_weights")
        later = [replace(stage, start=first + number * length, restart="optimizer") for number in range(1, rounds)]
        return [Stage(views=("labeled",)), stage, *later]

    def decide(self, heads: Tensors) -> Tensors:
        """Give the softmax rule's novelty n at the temperature T. The energy discrepancy is T · softplus(−n)."""
        softened = keras.layers.Rescaling(1 / self.settings.temperature)(heads["logits"])
        return super().decide(heads) | {"novelty": layers.SoftmaxDecision()(softened)["novelty"]}

    def learned_threshold(self, review: Review) -> float:
        return float(np.quantile(review.scans["unlabeled"]["novelty"], 1 - self.settings.novel_quantile))

    def initial_state(self) -> Arrays:
        """Return the teacher, which is fixed in a round and sees no augmentation, as a table of its answers."""
        capacity = self.plan.pool_capacity
        return {
            "teacher_logits": np.zeros((capacity, self.plan.num_classes), np.float32),
            "teacher_novelty": np.zeros(capacity, np.float32),
        }

    def review(self, review: Review) -> Arrays:
        scan = review.scans["unlabeled"]
        return {f"teacher_{name}": as_table(values, self.plan.pool_capacity) for name, values in scan.items()}

    def forward(self, passes: Passes, views: Tensors) -> Outputs:
        return {name: passes.joint({name: view})[name] for name, view in views.items()}

    def loss_terms(self, step: Step) -> LossTerms:
        supervised = super().loss_terms(step)
        if "strong" not in step.outputs:
            return supervised
        settings, logits = self.settings, step.outputs["strong"]["logits"]
        teacher, novelty = (gather_from_table(step, name) for name in ("teacher_logits", "teacher_novelty"))
        of_batch = step.gather(novelty)
        known = ops.cast(novelty < quantile(of_batch, 1 - settings.known_quantile), "float32")
        novel = ops.cast(novelty > quantile(of_batch, 1 - settings.novel_quantile), "float32")
        terms = {
            "hard": settings.known_weight * step.mean_where(known, cross_entropy(logits, one_hot_argmax(teacher))),
            "soft": settings.known_weight * ops.mean(known * kl_divergence(logits, teacher)),
            "uniform": settings.novel_weight * ops.mean(novel * kl_divergence(logits, ops.zeros_like(logits))),
        }
        return supervised.joined(terms, {"accepted": ops.mean(known)})
