"""BDMatch (Hang and Zhang, ICML 2024): one yes-or-no problem for each of the K classes.

For a novel image the right answer to all of them is "no", so it does no harm in the pool.
Equation numbers are the paper's. Logits and targets are (N, K).
"""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt

from bdkeras.augment.geometry import quarter_turns
from bdkeras.data.batches import View
from bdkeras.methods.base import LABELED, STRONG, WEAK, Features, Heads, Method, Outputs, Overrides, Passes, Step
from bdkeras.methods.stages import Arrays
from bdkeras.methods.terms import LossTerms, binary_cross_entropy, cross_entropy, one_hot_argmax
from bdkeras.runtime import Tensor, Tensors, keras, layers, ops
from bdkeras.settings.schema import Settings as RunSettings
from bdkeras.settings.section import Decay, Section
from bdscreen.common.errors import UsageError

SMALLEST_RATE = 1e-6
# Heads that start from the classes' means need no more, however many classes there are.
MOST_FROZEN_STEPS = 80
# At the published 0.01, a short run hardly ever tells a novel image's closest class "no", but often "yes".
SHORT_RUN_NEGATIVE_THRESHOLD = 0.1


class BDMatchSettings(Section):
    """The settings under `bdmatch`.

    Where the paper and its authors' program differ, the default is the program's, but for the rotation task.
    """

    adjustment_strength: NonNegativeFloat = 0.5
    """τ: how strongly the logits are corrected for each class having far more negatives than positives."""
    confidence_threshold: Annotated[float, Field(ge=0.5, lt=1)] = 0.99
    """ρ: the probability from which a pool image is taught as a "yes" for a class."""
    negative_threshold: Annotated[float, Field(gt=0, le=0.5)] | None = None
    """The one up to which it is taught as a "no", or null for 1 − ρ. With no ρ, a short run from scratch gets 0.1."""
    rate_decay: Decay = 0.999
    """μ: the decay of the moving average of each class's positive rate on the pool."""
    attention_heads: Annotated[int, Field(ge=1, le=64)] = 4
    """The number of attention heads, which must divide the backbone's channels."""
    project_queries: bool = True
    """Pass the attention's queries through a linear map."""
    class_feature: Literal["residual", "attention", "pooled"] = "residual"
    """What a class's classifier reads: LayerNorm(pooled + attention), or one of the two alone."""
    drop_path: Decay = 0.2
    """The chance that `residual` drops an image's attention output in training."""
    paired_units: bool = True
    """Make each logit the difference of two linear units."""
    pseudo_labels: Literal["exclusive", "independent"] = "exclusive"
    """Whether a confident positive makes all other classes negatives, or each class is judged alone."""
    margin: Literal["per_class", "constant", "none"] = "per_class"
    """The margin on labelled logits: each class's log-odds among the labels, −log(K − 1) for all, or none."""
    adjustment: Literal["adaptive", "labeled", "none"] = "adaptive"
    """The odds that correct the pool's logits: those of the positive rates, those among the labels, or none."""
    standard_group: bool = True
    """Also train a second group of classifiers, with no margin and no adjustment."""
    warmup_steps: NonNegativeInt = 1024
    """The number of steps before the losses on pseudo-labels start."""
    consistency_weight: NonNegativeFloat = 1.0
    """The weight of the losses on pseudo-labels."""
    rotation_weight: NonNegativeFloat = 0.0
    """The weight of the task of telling four quarter-turns apart."""
    pool_seeding: bool = False
    """Also train on the initial pseudo-labels that a pretrained backbone gives the pool. The paper has none."""
    seed_weight: NonNegativeFloat = 1.0
    """The weight of the loss on those targets."""


def labeled_log_odds(class_counts: np.ndarray) -> np.ndarray:
    """Return log γ_c (Eq. 8): each binary problem's labelled positives over its negatives. A lone class has none: 0."""
    if len(class_counts) == 1:
        return np.zeros(1, np.float32)
    return np.log(class_counts / (class_counts.sum() - class_counts)).astype(np.float32)


def binary_loss(logits: Tensor, targets: Tensor, mask: Tensor = 1.0) -> Tensor:
    """Return the binary cross-entropy, summed over classes and averaged over all images, masked or not (Eq. 6, 9)."""
    return ops.mean(ops.sum(mask * binary_cross_entropy(logits, targets), axis=-1))


def rate_log_odds(positive_rate: Tensor) -> Tensor:
    """Return log(m / (1 − m)) (Eq. 11), kept finite when a classifier saturates."""
    rate = ops.clip(positive_rate, SMALLEST_RATE, 1 - SMALLEST_RATE)
    return ops.log(rate) - ops.log1p(-rate)


def pseudo_labels(
    weak_logits: Tensor, threshold: float, exclusive: bool, negative_threshold: float | None = None
) -> tuple[Tensor, Tensor]:
    """Return targets and their mask (Eq. 7). If `exclusive`, a confident positive makes other classes negatives."""
    negative_threshold = negative_threshold or 1 - threshold
    probability = ops.sigmoid(ops.stop_gradient(weak_logits))
    if exclusive:
        claimed = ops.max(probability, axis=-1, keepdims=True) >= threshold
        targets = one_hot_argmax(weak_logits) * ops.cast(claimed, "float32")
        mask = claimed | (probability <= negative_threshold)
    else:
        targets = ops.cast(probability > 0.5, "float32")
        mask = (probability > threshold) | (probability < negative_threshold)
    return targets, ops.cast(mask, "float32")


class BDMatch(Method):
    """Trains a yes-or-no classifier for each class, on labels and on pseudo-labels corrected for imbalance."""

    settings: BDMatchSettings
    pretrained_defaults: ClassVar[Overrides] = {"bdmatch.pool_seeding": True}
    # Rows (a) to (f) of the paper's Table 3.
    variants: ClassVar[Mapping[str, Overrides]] = {
        "purified-pool": {"data.split.novel_per_class": 0},
        "no-attention": {"bdmatch.class_feature": "pooled"},
        "no-standard-group": {"bdmatch.standard_group": False},
        "labeled-adjustment": {"bdmatch.standard_group": False, "bdmatch.adjustment": "labeled"},
        "no-adjustment": {"bdmatch.standard_group": False, "bdmatch.adjustment": "none", "bdmatch.margin": "none"},
        "no-margin": {"bdmatch.margin": "none"},
    }
    threshold = 0.0  # Eq. 15
    threshold_rule = "novel if every class's score is below 0.5"

    @classmethod
    def check(cls, settings: RunSettings) -> None:
        own = settings.section(BDMatchSettings)
        if own.pool_seeding and not settings.pretrained:
            raise UsageError("bdmatch.pool_seeding needs the features of a pretrained backbone.")
        if own.rotation_weight and settings.pretrained:
            raise UsageError("The rotation task is for training from scratch. Set bdmatch.rotation_weight=0.")
        if own.rotation_weight and "any-rotation" in settings.augment.presets:
            raise UsageError(
                "The rotation task cannot be learned under the any-rotation preset. Set bdmatch.rotation_weight=0."
            )

    @classmethod
    def short_run_defaults(cls, given: Collection[str]) -> Overrides:
        # A ρ that was given stands for both of the paper's thresholds.
        if "confidence_threshold" in given:
            return {}
        return {"bdmatch.negative_threshold": SHORT_RUN_NEGATIVE_THRESHOLD}

    @classmethod
    def wants_seeds(cls, settings: BDMatchSettings) -> bool:
        return settings.pool_seeding

    @classmethod
    def frozen_steps(cls, settings: BDMatchSettings, usual: int) -> int:
        return usual if settings.class_feature == "attention" else min(usual, MOST_FROZEN_STEPS)

    def start_heads(self, network: Any, kernel: np.ndarray, bias: np.ndarray) -> None:
        for layer in network.layers:
            if isinstance(layer, layers.TwinHeads) and self.settings.class_feature != "attention":
                layer.start_from(kernel, bias)

    @property
    def views(self) -> Mapping[str, View]:
        views = {"labeled": LABELED, "weak": WEAK, "strong": STRONG}
        return views | {"novel": View("novel", "weak")} if self.plan.novel_examples else views

    def make_heads(self) -> Heads:
        """Create the twin heads, and the layers that give each class its own feature from any kind of backbone."""
        settings, classes = self.settings, self.plan.num_classes
        attention = layers.LabelSpecificAttention(classes, settings.attention_heads, settings.project_queries)
        evidence = layers.AttendedEvidence(classes)
        transform = layers.LabelSpecificTransform(classes)
        norm = keras.layers.LayerNormalization(epsilon=1e-6)
        twin_heads = layers.TwinHeads(
            classes, settings.standard_group, settings.paired_units, self.plan.head_initializer
        )
        rotation_head = keras.layers.Dense(4, use_bias=False)

        def heads(features: Features, noise: Tensor | None) -> Tensors:
            outputs = {"rotation": rotation_head(features.pooled)} if settings.rotation_weight else {}
            if settings.class_feature == "pooled":
                return outputs | twin_heads(features.pooled)
            if settings.class_feature == "residual" and self.plan.pretrained:
                # The sum is of logits, which spares a feature vector for each image and class.
                attended, maps = evidence(features.grid)
                logits = twin_heads(features.pooled)
                return {group: keras.layers.Add()([logits[group], attended]) for group in logits} | {"attention": maps}
            if features.grid is None:
                class_features = transform(features.pooled)
            else:
                self._require_heads_divide(features.grid.shape[-1])
                class_features, weights = attention(features.grid, mask=features.mask)
                if len(features.grid.shape) == 4:  # The `attention` output is a picture, which a sequence lacks.
                    outputs["attention"] = weights
            if settings.class_feature == "residual":
                if noise is not None:
                    class_features = layers.DropPath(settings.drop_path)(class_features, noise)
                pooled = keras.layers.RepeatVector(classes)(features.pooled)
                class_features = norm(keras.layers.Add()([pooled, class_features]))
            return outputs | twin_heads(class_features)

        return heads

    def _require_heads_divide(self, width: int) -> None:
        heads = self.settings.attention_heads
        if width % heads:
            fitting = max(count for count in range(1, heads) if width % count == 0)
            raise UsageError(
                f"bdmatch.attention_heads is {heads}, which does not divide the backbone's {width} channels. "
                f"Set it to a number that does, such as {fitting}."
            )

    def decide(self, heads: Tensors) -> Tensors:
        decision = layers.BinaryDecision()(heads["balanced"])
        if "attention" in heads:
            decision["attention"] = layers.ClosestClassMap()(heads["attention"], heads["balanced"])
        return decision

    def forward(self, passes: Passes, views: Tensors) -> Outputs:
        outputs = passes.joint(views)
        if self.settings.rotation_weight:
            count = views["labeled"].shape[0]
            outputs["turned"] = passes.untracked(quarter_turns(views["weak"][:count]))
        return outputs

    def initial_state(self) -> Arrays:
        return {"positive_rate": np.full(self.plan.num_classes, 0.5, dtype=np.float32)}

    def positive_rate(self, step: Step) -> Tensor:
        """Return each class's moving positive rate on the pool, (K), with this batch taken in (Eq. 10)."""
        decay = self.plan.decay(self.settings.rate_decay)
        batch_rate = step.mean(ops.mean(ops.sigmoid(step.outputs["weak"]["balanced"]), axis=0))
        return decay * step.state["positive_rate"] + (1 - decay) * batch_rate

    def loss_terms(self, step: Step) -> LossTerms:
        """Return three binary losses for each of the two groups of heads.

        `supervised` is on the labels. `consistency` teaches the strong view the weak view's confident answers, once
        the warm-up is over. `seed` teaches the weak view the targets from pool seeding, if that is on.
        With examples of "none of these", a fourth loss, `novel`, has them as negatives for every class.

        Most answers of a head are "no", which biases it. The "balanced" group, which alone predicts, corrects that
        by a margin in its losses, and by an adjustment of the logits that its pseudo-labels come from. The "standard"
        group has neither, and is there to help the shared features learn.
        """
        settings = self.settings
        strength = settings.adjustment_strength
        exclusive = settings.pseudo_labels == "exclusive"
        labels = ops.one_hot(step.streams["labeled"]["label"], self.plan.num_classes)
        warmed_up = self.after(step, settings.warmup_steps)
        rate = self.positive_rate(step)
        # For each group: the margin on labelled logits (Eq. 9) and the adjustment of weak ones (Eq. 12).
        groups = {"balanced": (strength * self._margin(), strength * self._pool_log_odds(rate))}
        if settings.standard_group:
            groups["standard"] = (0.0, 0.0)

        losses, diagnostics = {}, {}
        for group, (margin, adjustment) in groups.items():
            labeled, weak, strong = (step.outputs[view][group] for view in ("labeled", "weak", "strong"))
            targets, mask = pseudo_labels(
                weak - adjustment, settings.confidence_threshold, exclusive, settings.negative_threshold
            )
            losses[f"{group}_supervised"] = binary_loss(labeled + margin, labels)
            consistency_weight = warmed_up * settings.consistency_weight
            losses[f"{group}_consistency"] = consistency_weight * binary_loss(strong, targets, mask)
            if settings.pool_seeding:
                seeds = step.streams["unlabeled"]["seed"]
                losses[f"{group}_seed"] = settings.seed_weight * binary_loss(weak + margin, seeds)
            if self.plan.novel_examples:
                # Together they weigh as much as one class's labels.
                negatives = step.outputs["novel"][group]
                losses[f"{group}_novel"] = binary_loss(negatives + margin, 0.0) / self.plan.num_classes
            prefix = "" if group == "balanced" else "standard_"
            diagnostics[f"{prefix}accepted"] = ops.mean(mask)
            diagnostics[f"{prefix}accepted_positive"] = ops.mean(ops.max(mask * targets, axis=-1))
        if settings.rotation_weight:
            logits = step.outputs["turned"]["rotation"]
            turns = np.repeat(np.arange(4), logits.shape[0] // 4)
            losses["rotation"] = settings.rotation_weight * ops.mean(cross_entropy(logits, turns))
        return LossTerms(losses, diagnostics, {"positive_rate": rate})

    def _margin(self) -> Tensor:
        if self.settings.margin == "per_class":
            return labeled_log_odds(self.plan.class_counts)
        if self.settings.margin == "constant":
            return -float(np.log(max(self.plan.num_classes - 1, 1)))
        return 0.0

    def _pool_log_odds(self, positive_rate: Tensor) -> Tensor:
        if self.settings.adjustment == "adaptive":
            return rate_log_odds(positive_rate)
        if self.settings.adjustment == "labeled":
            return labeled_log_odds(self.plan.class_counts)
        return 0.0
