"""SimMatch (Zheng et al., CVPR 2022): two views should agree on their class, and on which labels they resemble.

Where the sources are silent or differ:
- There is one projector, as the USB library had when the tables were published. It now has three.
- Each labelled embedding has a length of 1. USB normalises them along the batch, which makes them about 1.4 long.
- A labelled image counts once it has been drawn. The original starts all embeddings at random, under class 0.
"""

from collections.abc import Mapping

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from bdkeras.data.batches import Sampling
from bdkeras.methods.base import Heads, Step
from bdkeras.methods.memory import aligned_to_equal_shares, gather_from_table, scatter_to_table
from bdkeras.methods.stages import Arrays
from bdkeras.methods.standard.fixmatch import WeakToStrong
from bdkeras.methods.terms import LossTerms, Term, confident, cross_entropy, probabilities
from bdkeras.runtime import Tensor, Tensors, layers, ops
from bdkeras.settings.section import Decay, Section, Share

EMBEDDING_WIDTH = 128
FAR_BELOW_ANY_SIMILARITY = -1e4


class SimMatchSettings(Section):
    """The settings under `simmatch`."""

    confidence_threshold: Share = 0.95
    """τ: the top probability from which a pseudo-label counts."""
    temperature: PositiveFloat = 0.1
    """The temperature of the softmax over similarities to the labelled images."""
    smoothing: Share = 0.1
    """1 − α: the share of a pseudo-label that comes from the most similar labelled images."""
    consistency_weight: NonNegativeFloat = 1.0
    """λ_u: the weight of the loss on pseudo-labels."""
    instance_weight: NonNegativeFloat = 1.0
    """λ_in: the weight of the loss on those similarities."""
    slot_decay: Decay = 0.7
    """The decay of the moving average that is each labelled image's embedding."""
    alignment_window: PositiveInt = 32
    """The number of batches over which pseudo-labels are aligned to equal class shares."""
    warmup_steps: NonNegativeInt = 1024
    """The number of steps before the similarities are used."""


class SimMatch(WeakToStrong):
    """Keeps an embedding of every labelled image, and trains strong views to resemble the same ones as weak views."""

    settings: SimMatchSettings

    @property
    def streams(self) -> Mapping[str, Sampling]:
        return {**super().streams, "labeled": Sampling("labeled", indexed=True)}

    def make_heads(self) -> Heads:
        classifier, projector = super().make_heads(), self.projector(EMBEDDING_WIDTH)
        return lambda features, noise: classifier(features, noise) | {"projection": projector(features.pooled)}

    def initial_state(self) -> Arrays:
        """Return a slot for each labelled image. Its embedding and its one-hot label are 0 until it is first drawn."""
        classes, slots = self.plan.num_classes, self.plan.class_counts.sum()
        return {
            "mean_guesses": np.zeros((self.settings.alignment_window, classes), np.float32),
            "slot_embeddings": np.zeros((slots, EMBEDDING_WIDTH), np.float32),
            "slot_labels": np.zeros((slots, classes), np.float32),
        }

    def similarity(self, step: Step, view: str) -> Tensor:
        """Return the logits, (U, slots), of a view's likeness to each labelled image that has been drawn."""
        embedding = layers.unit_length(step.outputs[view]["projection"])
        logits = ops.matmul(embedding, ops.transpose(step.state["slot_embeddings"])) / self.settings.temperature
        return ops.where(ops.sum(step.state["slot_labels"], axis=-1) > 0, logits, FAR_BELOW_ANY_SIMILARITY)

    def updated_slots(self, step: Step) -> Tensors:
        """Return the slots, with the labelled images of all replicas taken in."""
        decay, embedding = self.settings.slot_decay, layers.unit_length(step.outputs["labeled"]["projection"])
        averaged = decay * gather_from_table(step, "slot_embeddings", "labeled") + (1 - decay) * embedding
        rows = {"slot_embeddings": layers.unit_length(averaged), "slot_labels": self.labels(step)}
        return {name: scatter_to_table(step, name, values, stream="labeled") for name, values in rows.items()}

    def loss_terms(self, step: Step) -> LossTerms:
        settings, slot_labels = self.settings, step.state["slot_labels"]
        window = self.plan.span(settings.alignment_window)
        aligned, state = aligned_to_equal_shares(step, probabilities(step.outputs["weak"]["logits"]), window)
        likeness = probabilities(self.similarity(step, "weak"))
        by_class_too = likeness * ops.matmul(aligned, ops.transpose(slot_labels))
        instance_targets = ops.divide_no_nan(by_class_too, ops.sum(by_class_too, axis=-1, keepdims=True))

        warm = self.after(step, settings.warmup_steps)
        share = warm * settings.smoothing
        pseudo_labels = (1 - share) * aligned + share * ops.matmul(likeness, slot_labels)
        accepted = confident(pseudo_labels, settings.confidence_threshold)
        instance = ops.mean(cross_entropy(self.similarity(step, "strong"), instance_targets))
        terms = {
            "supervised": Term("labeled", self.labels(step)),
            "consistency": Term("strong", pseudo_labels, settings.consistency_weight * accepted),
            "instance": warm * settings.instance_weight * instance,
        }
        return LossTerms(terms, {"accepted": ops.mean(accepted)}, state | self.updated_slots(step))
