"""DARP (Kim et al., NeurIPS 2020): the pool's pseudo-labels are refined until their class totals are right.

Where the sources are silent or differ:
- Each class's root is found by Newton's method, to convergence. The authors' code takes a few secant steps.
- The averaged model supplies the first pseudo-label of any image that the warm-up did not draw.
- The authors estimate a mismatched pool's class shares in a separate run. Here the first part of the run trains on the
  labels alone, less a few held out, makes about ten estimates, and then restarts the training.
"""

from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveInt

from bdkeras.data.batches import View
from bdkeras.methods.base import Outputs, Passes, Plan, Step
from bdkeras.methods.memory import gather_from_table, scatter_to_table
from bdkeras.methods.pseudo_labeling import PseudoLabeling
from bdkeras.methods.stages import Arrays, Review, Stage, Streams
from bdkeras.methods.terms import LossTerms
from bdkeras.methods.wrapper import Wrapper
from bdkeras.runtime import Tensors, ops
from bdkeras.settings.section import Decay, Section

EPSILON = 1e-6
NEWTON_STEPS, TOLERANCE = 100, 1e-6
HELD_OUT_PER_CLASS = 10
ESTIMATES = 10
WORST_CONDITION = 100
LABELED_SCAN, POOL_SCAN = View("labeled", "plain"), View("unlabeled", "plain")


class DARPSettings(Section):
    """The settings under `darp`."""

    base: Literal["fixmatch", "remixmatch", "mixmatch"] = "fixmatch"
    """The wrapped method, whose own settings apply too."""
    warmup_share: Decay = 0.4
    """The share of the base's steps before the refined pseudo-labels are used."""
    refine_every: PositiveInt = 10
    """The number of steps between two refinements."""
    rounds: PositiveInt = 10
    """The number of the solver's rounds in a refinement."""
    kept_factor: Annotated[float, Field(ge=1)] = 2.0
    """δ: a class keeps its highest probabilities on this many times the number of images that it should have."""
    pool_matches_labels: bool = True
    """Take the pool's class shares to be the labels'. Otherwise they are estimated first."""
    estimation_share: Annotated[float, Field(gt=0, lt=1)] = 0.15
    """The share of the run that goes to that estimate."""


def refined(pseudo_labels: np.ndarray, totals: np.ndarray, kept_factor: float, rounds: int) -> np.ndarray:
    """Return rows near the pseudo-labels whose columns add up to `totals`. The surer a row, the less it moves."""
    from scipy.special import log_softmax  # It is slow to import, and settings are checked without it.

    ranks = np.argsort(np.argsort(-pseudo_labels, axis=0, kind="stable"), axis=0)
    kept = np.where(ranks < np.floor(kept_factor * totals), pseudo_labels.astype(np.float64), 0)
    kept = kept * (totals + EPSILON) / (kept.sum(axis=0) + EPSILON) + EPSILON
    kept /= kept.sum(axis=1, keepdims=True)  # Q
    entropy = -np.sum(kept * np.log(kept + EPSILON), axis=1, keepdims=True)
    log_rows = log_softmax(np.log(kept), axis=1)
    for _ in range(rounds):
        log_rows = log_softmax(_with_totals(log_rows, entropy, np.log(totals + EPSILON)), axis=1)
    return np.exp(log_rows)


def _with_totals(log_rows: np.ndarray, entropy: np.ndarray, log_totals: np.ndarray) -> np.ndarray:
    """Solve for each ν_k. The log of a column's sum is convex and falls with it, so Newton's method cannot fail."""
    for _ in range(NEWTON_STEPS):
        highest = log_rows.max(axis=0)
        values = np.exp(log_rows - highest)
        sums = values.sum(axis=0)
        excess = np.log(sums) + highest - log_totals
        if np.abs(excess).max() < TOLERANCE:
            break
        log_rows = log_rows - entropy * (excess * sums / (entropy[:, 0] @ values))
    return log_rows


def held_out(labels: np.ndarray) -> np.ndarray:
    """Return a mask of the labelled images that the estimate is not trained on: up to 10 of a class, at most half."""
    chosen = np.zeros(len(labels), bool)
    for label, count in enumerate(np.bincount(labels)):
        chosen[np.flatnonzero(labels == label)[: min(HELD_OUT_PER_CLASS, count // 2)]] = True
    return chosen


def estimated_shares(labels: np.ndarray, scores: np.ndarray, pool_scores: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return the pool's class shares, by undoing the confusion on held-out images, and whether to trust them."""
    alone_in_class = np.bincount(labels)[labels] == 1
    judged = held_out(labels) | alone_in_class
    mean_scores = [scores[judged & (labels == label)].mean(axis=0) for label in range(scores.shape[1])]
    confusion = np.stack(mean_scores, axis=1)
    shares = np.linalg.lstsq(confusion, pool_scores.mean(axis=0))[0]
    return shares, bool(shares.min() >= 0 and np.linalg.cond(confusion) < WORST_CONDITION)


class DARP(Wrapper):
    """Keeps every pool image's pseudo-label, refines them all between steps, and trains its base on the result."""

    settings: DARPSettings
    base: PseudoLabeling

    @classmethod
    def plan_of_base(cls, settings: DARPSettings, plan: Plan) -> Plan:
        estimating = 0 if settings.pool_matches_labels else int(plan.steps * settings.estimation_share)
        return replace(plan, steps=plan.steps - estimating)

    @property
    def _base_start(self) -> int:
        return self.plan.steps - self.base.plan.steps

    @property
    def _refining_start(self) -> int:
        return self._base_start + max(1, int(self.base.plan.steps * self.settings.warmup_share))

    @property
    def stages(self) -> list[Stage]:
        start, every = self._refining_start, self.settings.refine_every
        refining = [Stage(start, review_every=every, scans=(POOL_SCAN,)), Stage(start + every, review_every=every)]
        if self._base_start == 0:
            return [Stage(), *refining]
        period = max(1, self._base_start // ESTIMATES)
        scans = (LABELED_SCAN, POOL_SCAN)
        estimating = [Stage(views=("labeled",)), Stage(period, views=("labeled",), review_every=period, scans=scans)]
        warming_up = Stage(self._base_start, review_every=self.plan.steps, scans=scans, restart="first_weights")
        return [*estimating, warming_up, *refining]

    def initial_state(self) -> Arrays:
        table = np.zeros((self.plan.pool_capacity, self.plan.num_classes), np.float32)
        estimate = {"pool_shares": self.plan.class_shares, "trusted_estimates": np.zeros((), np.float32)}
        return self.base.initial_state() | {"guesses": table, "refined": table} | estimate

    def subsets(self, review: Review) -> Streams:
        if review.number >= self._base_start:
            return {}
        labeled = review.streams["labeled"]
        return {"labeled": labeled.part(~held_out(labeled.columns["label"]))}

    def review(self, review: Review) -> Arrays:
        if review.number < self._refining_start:
            return self._estimate(review)
        count = len(review.streams["unlabeled"].rows)
        pseudo_labels = review.state["guesses"].copy()
        changes = {"refined": review.state["refined"].copy()}
        if review.scans:  # A short warm-up leaves images undrawn, and refining a blank gives any class at random.
            blank = np.flatnonzero(~pseudo_labels[:count].any(axis=1))
            pseudo_labels[blank] = review.scans["unlabeled"]["scores"][blank]
            changes["guesses"] = pseudo_labels
        settings = self.settings
        totals = count * review.state["pool_shares"].astype(np.float64)
        changes["refined"][:count] = refined(pseudo_labels[:count], totals, settings.kept_factor, settings.rounds)
        return changes

    def _estimate(self, review: Review) -> Arrays:
        """Update the pool's class shares to the mean of the trusted estimates or, while there is none, the newest."""
        labels = review.streams["labeled"].columns["label"]
        shares, trusted = estimated_shares(
            labels, review.scans["labeled"]["scores"], review.scans["unlabeled"]["scores"]
        )
        count = review.state["trusted_estimates"]
        if not trusted:
            if count:
                return {}
            one_image = 1 / len(review.streams["unlabeled"].rows)
            shares = np.maximum(shares, one_image)
        mean = (count * review.state["pool_shares"] + shares / shares.sum()) / (count + 1)
        return {"pool_shares": mean, "trusted_estimates": count + trusted}

    def forward(self, passes: Passes, views: Tensors) -> Outputs:
        return self.base.forward(passes, views) if "weak" in views else passes.joint(views)

    def loss_terms(self, step: Step) -> LossTerms:
        if "weak" not in step.outputs:  # The pool's class shares are still being estimated.
            return super().loss_terms(step)
        refining = step.number >= self._refining_start
        base_step = replace(step, number=step.number - self._base_start)
        pseudo_labels, base_state = self.base.pseudo_labels(base_step)
        targets = ops.where(refining, gather_from_table(step, "refined"), pseudo_labels)
        terms = self.base.loss_terms(replace(base_step, pseudo_labels=targets))
        return terms.joined(state=base_state | {"guesses": scatter_to_table(step, "guesses", pseudo_labels)})
