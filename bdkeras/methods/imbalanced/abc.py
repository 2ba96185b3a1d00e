"""ABC (Lee, Shin and Kim, NeurIPS 2021): a second linear head, balanced by dropping images of the frequent classes.

Where the sources are silent or differ:
- The pool's keep rate falls in 500 stairs over a run of any length. The authors' code fixes the length.
- N_min is the true minimum of the class counts.
- Views share one pass where the base's do. That code gives each view its own.
- In the ablations, it is our choice that the weights of `reweighted` average 1, and that `decoupled` takes 20%.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from bdkeras.data.batches import Draws, View
from bdkeras.methods.base import STRONG, Outputs, Overrides, Passes, Step
from bdkeras.methods.terms import LossTerms, Term, confident, one_hot_argmax, probabilities
from bdkeras.methods.wrapper import WithBalancedHead
from bdkeras.runtime import Tensor, Tensors, ops
from bdkeras.settings.section import Section, Share

STAIRS = 500
OWN_VIEWS = ("labeled", "weak", "strong", "strong_2")

Balance = Literal["constant", "gradual", "none"]


class ABCSettings(Section):
    """The settings under `abc`."""

    base: Literal["fixmatch", "remixmatch", "mixmatch"] = "fixmatch"
    """The wrapped method, whose own settings apply too."""
    confidence_threshold: Share = 0.95
    """τ: the top probability from which a pseudo-label of the balanced head counts."""
    labeled_balance: Balance = "constant"
    """Whether labelled images of frequent classes are dropped from the start, ever more often, or never."""
    pool_balance: Balance = "gradual"
    """The same for pool images, by their pseudo-labels."""
    balance_by: Literal["mask", "weight"] = "mask"
    """Balance the classes by dropping images at random, or by weighting them."""
    consistency: bool = True
    """Train the balanced head on the pool too."""
    hard_labels: bool = False
    """Make the balanced head's pseudo-labels one-hot."""
    base_losses: bool = True
    """Train on the wrapped method's losses too."""
    decoupled_share: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The last share of the run, in which only the balanced head trains; or null to train all throughout."""


class ABC(WithBalancedHead):
    """Trains a class-balanced head beside its base's, and predicts with that head."""

    settings: ABCSettings
    defaults: ClassVar[Overrides] = {"train.unlabeled_batch": 64}
    variants: ClassVar[Mapping[str, Overrides]] = {
        "no-gradual-decrease": {"abc.pool_balance": "constant"},
        "no-consistency": {"abc.consistency": False},
        "no-pool-mask": {"abc.pool_balance": "none"},
        "no-labeled-mask": {"abc.labeled_balance": "none"},
        "no-threshold": {"abc.confidence_threshold": 0},
        "hard-labels": {"abc.hard_labels": True},
        "no-base": {"abc.base_losses": False},
        "reweighted": {"abc.balance_by": "weight", "abc.pool_balance": "constant"},
        "decoupled": {"abc.decoupled_share": 0.2},
    }

    @property
    def views(self) -> Mapping[str, View]:
        return {**self.base.views, "strong": STRONG, "strong_2": STRONG}

    @property
    def draws(self) -> Draws:
        base = self.base.draws
        return replace(base, each={**base.each, "keep": "labeled", "keep_pool": "unlabeled"})

    def forward(self, passes: Passes, views: Tensors) -> Outputs:
        outputs = self.base.forward(passes, views)
        # A base that mixes its images leaves some unmixed views for this head to run.
        return outputs | {name: passes.untracked(views[name]) for name in OWN_VIEWS if name not in outputs}

    def training_steps(self, layer: str) -> range:
        if self.settings.decoupled_share is None:
            return range(self.plan.steps)
        if layer == "balanced_head":
            return range(self._first_step, self.plan.steps)
        return range(self._first_step)

    @property
    def _first_step(self) -> int:
        """The step from which the balanced head trains."""
        return int(self.plan.steps * (1 - (self.settings.decoupled_share or 1)))

    def keep_rates(self, balance: Balance, number: Tensor) -> Tensor:
        """Return each class's chance to keep an image: N_min / N_k. A gradual one falls to that from 1, in stairs."""
        stairs_done = ops.cast(number - self._first_step, "float32") * STAIRS / (self.plan.steps - self._first_step)
        gradual = ops.floor(ops.maximum(stairs_done, 0.0)) / STAIRS
        progress = {"none": 0.0, "constant": 1.0, "gradual": gradual}[balance]
        final = ops.convert_to_tensor(self.plan.class_counts.min() / self.plan.class_counts, "float32")
        return 1 - progress * (1 - final)

    def _balancing_weights(self, balance: Balance, number: Tensor, classes: Tensor, uniform: Tensor) -> Tensor:
        rates = self.keep_rates(balance, number)
        if self.settings.balance_by == "weight":
            return ops.take(rates / ops.mean(rates), classes)
        return ops.cast(uniform < ops.take(rates, classes), "float32")

    def loss_terms(self, step: Step) -> LossTerms:
        settings = self.settings
        labels = step.streams["labeled"]["label"]
        pseudo_labels = probabilities(step.outputs["weak"]["balanced"])
        accepted = confident(pseudo_labels, settings.confidence_threshold)
        started = ops.cast(step.number >= self._first_step, "float32")
        weights = self._balancing_weights(settings.labeled_balance, step.number, labels, step.draws["keep"])
        terms = {"balanced_supervised": Term("labeled", labels, started * weights, head="balanced")}
        if settings.consistency:
            classes = ops.argmax(pseudo_labels, axis=-1)
            weights = self._balancing_weights(settings.pool_balance, step.number, classes, step.draws["keep_pool"])
            targets = one_hot_argmax(pseudo_labels) if settings.hard_labels else pseudo_labels
            for suffix in ("", "_2"):  # Summed, where FixMatch averages its two views.
                term = Term(f"strong{suffix}", targets, started * weights * accepted, head="balanced")
                terms[f"balanced_consistency{suffix}"] = term
        base = self.base.loss_terms(step)
        if settings.base_losses:
            terms |= base.terms
        diagnostics = base.diagnostics | {"balanced_accepted": ops.mean(accepted)}
        return LossTerms(terms, diagnostics, base.state)
