"""What lies between a batch and the heads: the views that suit the input, and the backbone that reads them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import keras

from bdkeras import layers
from bdkeras.augment.feature_views import FeatureViews
from bdkeras.augment.views import PixelViews
from bdkeras.backbones import find_backbone
from bdkeras.methods.base import Plan
from bdkeras.runtime import Tensor, Tensors
from bdkeras.settings.schema import Settings

# Takes symbolic tokens to the `pooled` and `grid` features.
ForHeads = Callable[[Tensor], Tensors]


class Views(Protocol):
    """Makes one kind of view of a batch, from `draws_per_image` uniform numbers for each of its images."""

    draws_per_image: int

    def __call__(self, kind: str, inputs: Tensor, draws: Tensor, /) -> Tensor: ...


@dataclass(frozen=True)
class Trunk:
    """The part of a run that differs between training from scratch, on frozen features and by fine-tuning.

    Attributes:
        views: Augments what the store holds: pixels or features.
        build: Makes a new backbone: a Keras model from a view to `grid` and `pooled`.
        stored_dtype: The type in which the classifier takes what the store holds.
    """

    views: Views
    build: Callable[[Plan], Any]
    stored_dtype: str


def scratch_trunk(settings: Settings) -> Trunk:
    """Return the trunk that augments pixels, for a backbone with random starting weights."""
    backbone = find_backbone(settings.backbone, **settings.wrn.model_dump())
    return Trunk(
        PixelViews(settings.augment, settings.image_size if settings.data.crop_from else None),
        lambda plan: backbone.build(settings.image_size, plan.decay(backbone.batch_norm_momentum)),
        "uint8",
    )


def adapted_trunk(settings: Settings, token_shape: tuple[int, ...]) -> Trunk:
    """Return the trunk for features that were adapted beforehand, so that its backbone has nothing to do."""
    views = FeatureViews(token_shape[-1], settings.frozen.dropout)
    return _on_tokens(views, token_shape, lambda tokens: layers.SplitTokens()(tokens))


def finetuning_trunk(settings: Settings, make_encoder: Callable[[], Any], for_heads: ForHeads) -> Trunk:
    """Return the trunk that augments pixels, runs a pretrained encoder, and then gives the frozen stage's features."""

    def build(plan: Plan) -> Any:
        images = keras.Input((settings.image_size, settings.image_size, 3))
        return keras.Model(images, for_heads(make_encoder()(images)), name="backbone")

    return Trunk(PixelViews(settings.augment), build, "uint8")


def _on_tokens(views: Views, token_shape: tuple[int, ...], for_heads: ForHeads) -> Trunk:
    def build(plan: Plan) -> Any:
        tokens = keras.Input(token_shape)
        return keras.Model(tokens, for_heads(tokens), name="backbone")

    return Trunk(views, build, "float32")
