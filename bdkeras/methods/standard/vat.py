"""VAT (Miyato et al., TPAMI 2019): the answer should survive the small change of pixels that threatens it most.

Where the sources are silent or differ:
- The probe's length is 0.01, because the published 10⁻⁶ is lost in float32's rounding.
- The radius is the USB library's, for images normalised as for ImageNet. The paper's may be meant for whitened ones.
"""

from collections.abc import Mapping
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

from bdkeras.backbones.base import IMAGENET_DEVIATION
from bdkeras.data.batches import Draw, Draws, View
from bdkeras.methods.base import LABELED, WEAK, Outputs, Overrides, Passes, Step
from bdkeras.methods.supervised import Supervised
from bdkeras.methods.terms import LossTerms, cross_entropy, kl_divergence
from bdkeras.runtime import Tensor, Tensors, ops
from bdkeras.settings.schema import Settings as RunSettings
from bdkeras.settings.section import Section
from bdscreen.common.errors import UsageError

# Lengths are published for normalised images, in which each channel's deviation is 1.
PIXELS_IN_A_UNIT = 255 * np.array(IMAGENET_DEVIATION, np.float32)


class VATSettings(Section):
    """The settings under `vat`."""

    radius: PositiveFloat = 6.0
    """ε: the length of the change, over all values of a normalised image."""
    probe_radius: PositiveFloat = 0.01
    """ξ: the length of the random change from which its direction is found."""
    consistency_weight: NonNegativeFloat = 1.0
    """λ_u: the weight of the loss on the changed images."""
    entropy_weight: NonNegativeFloat = 0.06
    """λ_e: the weight of the entropy of the answers on the pool."""
    ramp_share: Annotated[float, Field(gt=0, le=1)] = 0.4
    """The share of the run over which λ_u rises from 0."""


def unit_images(images: Tensor) -> Tensor:
    """Scale each image, as one vector, to a length of 1."""
    # The probe's gradients are so small that their squares could round to 0.
    images = ops.divide_no_nan(images, ops.max(ops.abs(images), axis=(1, 2, 3), keepdims=True))
    return ops.divide_no_nan(images, ops.sqrt(ops.sum(images * images, axis=(1, 2, 3), keepdims=True)))


class VAT(Supervised):
    """Trains pool images to keep their answers under an adversarial change, and to have sure ones."""

    settings: VATSettings
    defaults: ClassVar[Overrides] = {"train.unlabeled_batch": 64, "train.precision": "float32"}
    target_views = ()
    needs_pixels = True

    @classmethod
    def check(cls, settings: RunSettings) -> None:
        if settings.train.precision != "float32":
            raise UsageError("vat probes with changes that bfloat16 would round away. Set train.precision=float32.")

    @property
    def views(self) -> Mapping[str, View]:
        return {"labeled": LABELED, "weak": WEAK}

    @property
    def draws(self) -> Draws:
        return Draws({"direction": Draw("unlabeled", "input", normal=True)})

    def forward(self, passes: Passes, views: Tensors) -> Outputs:
        settings, images = self.settings, views["weak"]
        _, height, width, channels = images.shape
        clean = passes.untracked(images)
        fixed = passes.with_weights(passes.weights())

        def changed(change: Tensor) -> Tensor:
            return images + change * PIXELS_IN_A_UNIT[:channels]

        def divergence(changes: list[Tensor]) -> Tensor:
            return ops.mean(kl_divergence(fixed.untracked(changed(changes[0]))["logits"], clean["logits"]))

        # A view may be a crop of the stored image.
        probe = settings.probe_radius * unit_images(passes.draws["direction"][:, :height, :width])
        (gradient,) = passes.gradients(divergence, [probe])
        adversarial = passes.untracked(changed(ops.stop_gradient(settings.radius * unit_images(gradient))))
        return passes.joint({"labeled": views["labeled"]}) | {"weak": clean, "adversarial": adversarial}

    def loss_terms(self, step: Step) -> LossTerms:
        settings, clean = self.settings, step.outputs["weak"]["logits"]
        ramp = ops.minimum(1.0, ops.cast(step.number, "float32") / (settings.ramp_share * self.plan.steps))
        divergence = ops.mean(kl_divergence(step.outputs["adversarial"]["logits"], clean))
        terms = {
            "consistency": ramp * settings.consistency_weight * divergence,
            "entropy": settings.entropy_weight * ops.mean(cross_entropy(clean, ops.softmax(clean))),
        }
        return super().loss_terms(step).joined(terms)
