"""CoMatch (Li, Xiong and Hoi, ICCV 2021): embeddings smooth the pseudo-labels, which in turn shape the embeddings.

Where the sources are silent or differ:
- There is one projector, as the USB library had when the tables were published. It now has three.
- Only the two strong views are paired, as in USB. The paper may also pair embeddings of the same view.
"""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from bdkeras.data.batches import View
from bdkeras.methods.base import LABELED, STRONG, WEAK, Heads, Overrides, Step
from bdkeras.methods.memory import aligned_to_equal_shares
from bdkeras.methods.stages import Arrays
from bdkeras.methods.supervised import Supervised
from bdkeras.methods.terms import LossTerms, Term, confident, cross_entropy, normalized, probabilities
from bdkeras.runtime import Tensor, layers, ops
from bdkeras.settings.section import Section, Share

EMBEDDING_WIDTH = 64


class CoMatchSettings(Section):
    """The settings under `comatch`."""

    confidence_threshold: Share = 0.95
    """τ: the top probability from which a pseudo-label counts."""
    graph_threshold: Share = 0.8
    """τ_g: the agreement of two pseudo-labels from which their images are pulled together."""
    temperature: PositiveFloat = 0.2
    """The temperature of the softmax over similarities of embeddings."""
    smoothing: Share = 0.1
    """1 − α: the share of a pseudo-label that comes from similar images in the memory."""
    consistency_weight: NonNegativeFloat = 1.0
    """λ_u: the weight of the loss on pseudo-labels."""
    contrastive_weight: NonNegativeFloat = 1.0
    """λ_c: the weight of the loss on embeddings."""
    memory_size: PositiveInt = 2560
    """The number of recent images whose embeddings and pseudo-labels are kept."""
    alignment_window: PositiveInt = 32
    """The number of batches over which pseudo-labels are aligned to equal class shares."""
    warmup_steps: NonNegativeInt = 1024
    """The number of steps before the smoothing starts."""


class CoMatch(Supervised):
    """Trains on smoothed pseudo-labels, and pulls together the embeddings of images whose pseudo-labels agree."""

    settings: CoMatchSettings
    # Five batches, as published.
    pretrained_defaults: ClassVar[Overrides] = {**Supervised.pretrained_defaults, "comatch.memory_size": 480}

    @property
    def views(self) -> Mapping[str, View]:
        return {"labeled": LABELED, "weak": WEAK, "strong": STRONG, "strong_2": STRONG}

    def make_heads(self) -> Heads:
        classifier, projector = super().make_heads(), self.projector(EMBEDDING_WIDTH)
        return lambda features, noise: classifier(features, noise) | {"projection": projector(features.pooled)}

    def initial_state(self) -> Arrays:
        classes, size = self.plan.num_classes, self.settings.memory_size
        return {
            "mean_guesses": np.zeros((self.settings.alignment_window, classes), np.float32),
            "embeddings": np.zeros((size, EMBEDDING_WIDTH), np.float32),
            "guesses": np.zeros((size, classes), np.float32),
        }

    def contrastive_loss(self, pseudo_labels: Tensor, first: Tensor, second: Tensor) -> Tensor:
        """Return the cross-entropy between the graph of agreeing pseudo-labels and that of two views' embeddings."""
        agreement = ops.matmul(pseudo_labels, ops.transpose(pseudo_labels))
        edges = ops.where(agreement >= self.settings.graph_threshold, agreement, 0.0)
        graph = normalized(ops.maximum(edges, ops.eye(agreement.shape[0])))
        return ops.mean(cross_entropy(ops.matmul(first, ops.transpose(second)) / self.settings.temperature, graph))

    def loss_terms(self, step: Step) -> LossTerms:
        settings, labels = self.settings, self.labels(step)
        embedding = {view: layers.unit_length(heads["projection"]) for view, heads in step.outputs.items()}
        window = self.plan.span(settings.alignment_window)
        aligned, state = aligned_to_equal_shares(step, probabilities(step.outputs["weak"]["logits"]), window)

        similarity = ops.matmul(embedding["weak"], ops.transpose(step.state["embeddings"])) / settings.temperature
        of_neighbors = ops.matmul(probabilities(similarity), step.state["guesses"])
        share = self.after(step, settings.warmup_steps) * settings.smoothing
        pseudo_labels = (1 - share) * aligned + share * of_neighbors
        accepted = confident(pseudo_labels, settings.confidence_threshold)

        newest = step.gather({"embeddings": [embedding["weak"], embedding["labeled"]], "guesses": [aligned, labels]})
        state |= {
            name: ops.concatenate([step.state[name], *rows])[-settings.memory_size :] for name, rows in newest.items()
        }
        # Every pair in the whole batch counts, whichever replicas hold its two images.
        views = step.gather((embedding["strong"], embedding["strong_2"]), gradient=True)
        terms = {
            "supervised": Term("labeled", labels),
            "consistency": Term("strong", pseudo_labels, settings.consistency_weight * accepted),
            "contrastive": settings.contrastive_weight * self.contrastive_loss(step.gather(pseudo_labels), *views),
        }
        return LossTerms(terms, {"accepted": ops.mean(accepted)}, state)
