"""CReST+ (Wei et al., CVPR 2021): the base trains again and again, with pseudo-labels of rare classes as labels.

Where the sources are silent or differ:
- The authors have 6 generations. ABC's and L2AC's papers give no number, and our recipes for them have 5.
- The prior comes from the label counts, not from the long-tail formula. So with balanced labels, the whole pool is
  added.
- Every generation starts from the same weights, and CReST's alignment replaces ReMixMatch's.
"""

from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt

from bdkeras.data.batches import Stream, View
from bdkeras.methods.base import Plan, Step
from bdkeras.methods.memory import with_batch_mean
from bdkeras.methods.pseudo_labeling import PseudoLabeling
from bdkeras.methods.stages import Arrays, Review, Stage, Streams
from bdkeras.methods.terms import LossTerms, normalized
from bdkeras.methods.wrapper import Wrapper
from bdkeras.runtime import ops
from bdkeras.settings.schema import Settings as RunSettings
from bdkeras.settings.section import Section, Share
from bdscreen.common.errors import UsageError

NOT_ADDED = -1
EPSILON = 1e-6


class CReSTSettings(Section):
    """The settings under `crest`."""

    base: Literal["fixmatch", "remixmatch", "mixmatch"] = "fixmatch"
    """The wrapped method, whose own settings apply too."""
    generations: PositiveInt = 6
    """G: how many times the base is trained from the start. The generations share the run's steps."""
    rate_exponent: NonNegativeFloat = 1 / 3
    """The higher this is, the fewer pool images of frequent classes are added to the labels."""
    last_prior_exponent: Share = 0.5
    """t_min: the power of the class shares to which the last generation aligns pseudo-labels. 0 makes them equal."""
    alignment_window: Annotated[int, Field(ge=1, le=4096)] = 128
    """The number of batches in the mean prediction that is aligned."""


def adding_rates(class_counts: np.ndarray, exponent: float) -> np.ndarray:
    """Return μ_k, the share of each class's pseudo-labelled images that join the labels.

    It comes from the count of the class of the opposite rank. Classes that tie share the mean of their ranks' rates.
    """
    descending = np.sort(class_counts)[::-1]
    by_rank = (descending[::-1] / descending[0]) ** exponent
    return np.array([by_rank[descending == count].mean() for count in class_counts])


class CReST(Wrapper):
    """Trains its base in generations, each with the last one's surest pool images added to the labels."""

    settings: CReSTSettings
    base: PseudoLabeling

    def __init__(self, settings: CReSTSettings, plan: Plan, base: PseudoLabeling) -> None:
        # Each generation has to fill the averages anew.
        super().__init__(settings, replace(plan, horizon_share=plan.horizon_share / settings.generations), base)

    @classmethod
    def check(cls, settings: RunSettings) -> None:
        generations = settings.section(CReSTSettings).generations
        if generations == 1:
            raise UsageError("crest adds to the labels between generations, so crest.generations must be at least 2.")
        if settings.steps and settings.steps < generations:
            raise UsageError(f"{settings.steps} steps cannot be shared among crest's {generations} generations.")

    @classmethod
    def frozen_steps(cls, settings: CReSTSettings, usual: int) -> int:
        """Give each generation a whole run's steps, as it trains from the start."""
        return usual * settings.generations

    @classmethod
    def plan_of_base(cls, settings: CReSTSettings, plan: Plan) -> Plan:
        return replace(plan, steps=max(1, plan.steps // settings.generations))

    @property
    def stages(self) -> list[Stage]:
        later = Stage(review_every=self.plan.steps, scans=(View("unlabeled", "plain"),), restart="first_weights")
        starts = [generation * self.base.plan.steps for generation in range(1, self.settings.generations)]
        return [Stage(), *(replace(later, start=start) for start in starts)]

    def initial_state(self) -> Arrays:
        classes = self.plan.num_classes
        state = {
            "added_class": np.full(self.plan.pool_capacity, NOT_ADDED, np.float32),
            "mean_guesses": np.full((self.settings.alignment_window, classes), 1 / classes, np.float32),
        }
        # This alignment takes the place of ReMixMatch's, whose window has the same name.
        return state | {name: value for name, value in self.base.initial_state().items() if name not in state}

    def review(self, review: Review) -> Arrays:
        state = self.initial_state()
        scan = review.scans["unlabeled"]
        # Novelty ranks by confidence too, and does not round to ties near certainty.
        surest_first = np.argsort(scan["novelty"], kind="stable")
        classes = scan["scores"].argmax(axis=1)[surest_first]
        for label, rate in enumerate(adding_rates(self.plan.class_counts, self.settings.rate_exponent)):
            members = surest_first[classes == label]
            count = int(rate * len(members) + 1e-9)
            state["added_class"][members[:count]] = label
        return state

    def subsets(self, review: Review) -> Streams:
        labeled, pool = review.streams["labeled"], review.streams["unlabeled"]
        added_class = review.state["added_class"]
        added = np.flatnonzero(added_class != NOT_ADDED)
        rows = np.concatenate([labeled.rows, pool.rows[added]])
        labels = np.concatenate([labeled.columns["label"], added_class[added]]).astype(np.int32)
        return {"labeled": Stream(rows, {"label": labels})}

    def loss_terms(self, step: Step) -> LossTerms:
        settings, length = self.settings, self.base.plan.steps
        generation = ops.minimum(step.number // length, settings.generations - 1)
        progress = ops.cast(generation, "float32") / (settings.generations - 1)
        exponent = 1 - (1 - settings.last_prior_exponent) * progress
        prior = normalized(ops.power(self.plan.class_shares, exponent))
        window = self.plan.span(settings.alignment_window)
        recent = ops.mean(step.state["mean_guesses"][-window:], axis=0)
        weak = self.base.weak_probabilities(step)
        pseudo_labels = self.base.sharpened(normalized(weak * (prior + EPSILON) / (recent + EPSILON)))
        terms = self.base.loss_terms(
            replace(step, number=step.number - generation * length, pseudo_labels=pseudo_labels)
        )
        return terms.joined(state={"mean_guesses": with_batch_mean(step, "mean_guesses", weak)})
