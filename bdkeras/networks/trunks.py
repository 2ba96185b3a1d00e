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
from bdkeras.runtime import Tensor
from bdkeras.settings.schema import Settings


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


def frozen_trunk(settings: Settings, token_shape: tuple[int, ...]) -> Trunk:
    """Return the trunk for features that were projected beforehand, so that its backbone only splits their tokens."""

    def build(plan: Plan) -> Any:
        tokens = keras.Input(token_shape)
        return keras.Model(tokens, layers.SplitTokens()(tokens), name="backbone")

    return Trunk(FeatureViews(token_shape[-1], settings.frozen.dropout), build, "float32")


def finetuning_trunk(settings: Settings, make_encoder: Callable[[], Any], projection: layers.WhitenedTokens) -> Trunk:
    """Return the trunk that augments pixels, and runs a pretrained encoder and a copy of a fitted projection."""

    def build(plan: Plan) -> Any:
        images = keras.Input((settings.image_size, settings.image_size, 3))
        copy = layers.WhitenedTokens(projection.grid, projection.dimensions, projection.length, projection.cell_length)
        features, _ = copy(make_encoder()(images))
        copy.set_weights(projection.get_weights())
        return keras.Model(images, layers.SplitTokens()(features), name="backbone")

    return Trunk(PixelViews(settings.augment), build, "uint8")
