"""The settings of a run, each with its one default. A method's own settings are in its file."""

from pathlib import Path
from typing import Annotated, Any, Self, TypeVar, overload

from pydantic import Field, PositiveFloat, PositiveInt, SerializeAsAny, model_validator

from bdkeras.backbones import WIDE_RESNET, default_image_size, find_backbone, is_pretrained
from bdkeras.backbones.family import EncoderOptions, Pretrained
from bdkeras.backbones.from_keras_cv import require_keras_cv
from bdkeras.backbones.pretrained import file_family, find_weights
from bdkeras.runtime import backend_name
from bdkeras.settings.data import AugmentSettings, DataSettings
from bdkeras.settings.section import Section, Share
from bdkeras.settings.training import (
    DefectSettings,
    FinetuneSettings,
    FrozenSettings,
    NoveltySettings,
    StudentSettings,
    TrainSettings,
)
from bdkeras.settings.values import Seconds
from bdscreen.common.errors import UsageError, require_among
from bdscreen.images.rendering import Rendering

OwnSection = TypeVar("OwnSection", bound=Section)

DEFAULT_MODE = "a pretrained backbone without --finetune, a calibrated threshold, and novelty.distance_guard"


class EncoderSettings(Section):
    """What an ONNX encoder's file does not say about itself."""

    mean: tuple[Share, Share, Share] | None = None
    """Subtracted from an ONNX encoder's red, green and blue inputs, on a scale of 0 to 1. A float input needs it."""
    deviation: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None
    """Those inputs are then divided by this. A float input needs it."""
    output: str | None = None
    """The name of the output that holds the features. It is needed if there are several."""


class WrnSettings(Section):
    """Changes to the usual wide ResNet: one that makes it cheaper, and two that BDMatch's authors made."""

    stem_stride: Annotated[int, Field(ge=1, le=2)] = 1
    """The stride of the first convolution. At 2, it reads every pixel, and the rest of the network costs a quarter."""
    skip_preactivation: bool = False
    """Leave out the batch norm and the activation at the start of the blocks of stride 2, as BDMatch's authors do."""
    pad_both_sides: bool = False
    """Pad those blocks' input on every side, as their PyTorch code does. Keras pads only the bottom and the right."""


class Settings(Section):
    """Everything that decides a run. `config.resolving.resolve` makes one from a recipe and overrides."""

    method: str = "bdmatch"
    """The learning method, by name."""
    backbone: str = "dinov2-small"
    """The network under the heads: a built-in name, an `hf://` name, or the path of pretrained weights."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Decides the starting weights, the batches, the augmentation and the images of a split."""
    steps: PositiveInt | None = None
    """The number of training steps. Without it, the time limit or the number of classes decides."""
    time_limit: Seconds | None = None
    """How long the run may take, in seconds or as a duration such as 1h30m."""
    data: DataSettings = DataSettings()
    """Which images are used, and at what size."""
    augment: AugmentSettings = AugmentSettings()
    """How the weak and strong views of an image are made."""
    train: TrainSettings = TrainSettings()
    """The batches, the optimiser and the devices."""
    wrn: WrnSettings = WrnSettings()
    """For a wide ResNet: its stem, and the form of its blocks."""
    encoder: EncoderSettings = EncoderSettings()
    """For a backbone that is an ONNX file: its normalisation, and which output to read."""
    frozen: FrozenSettings = FrozenSettings()
    """How the heads learn from a pretrained backbone's cached features."""
    finetune: FinetuneSettings = FinetuneSettings()
    """The stage that trains a pretrained backbone's last blocks too."""
    student: StudentSettings = StudentSettings()
    """The small network that the `light` profile teaches."""
    defects: DefectSettings = DefectSettings()
    """Whether the model also looks for small defects, and which classes are such."""
    novelty: NoveltySettings = NoveltySettings()
    """How the threshold for "novel" is set."""
    method_sections: dict[str, SerializeAsAny[Section]] = Field(default_factory=dict)
    """The method's own settings, then those of any method that it wraps, each under the method's name."""

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if self.pretrained:
            self._check_pretrained()
        else:
            self._check_from_scratch()
        if self.encoder != EncoderSettings() and not (self.pretrained and file_family(self.backbone)):
            raise UsageError(f"The encoder settings are for an ONNX file, and the backbone is {self.backbone}.")
        if self.wrn != WrnSettings() and not WIDE_RESNET.fullmatch(self.backbone):
            raise UsageError(f"The wrn settings are for a wide ResNet, and the backbone is {self.backbone}.")
        if self.data.crop_from and (self.pretrained or self.data.crop_from <= self.image_size):
            raise UsageError("data.crop_from is for training from scratch, and must exceed data.image_size.")
        if self.augment.policy == "keras-cv":
            self._check_keras_cv_policy()
        if self.data.val and self.novelty.threshold == "method":
            raise UsageError("--val is for calibrating, and novelty.threshold is 'method'. Set it to 'calibrated'.")
        if self.novelty.catch_novel and (self.novelty.threshold == "method" or not self.data.labeled):
            raise UsageError("--catch-novel needs --labeled and --novel images, and novelty.threshold 'calibrated'.")
        if self.defects.is_asked_for and not self.is_the_default_mode:
            raise UsageError(f"--defects needs {DEFAULT_MODE}.")
        if self.defects.enabled is False and self.defects.good_class is not None:
            raise UsageError("defects.good_class needs the local score. Leave it out, or --no-defects.")
        return self

    def _check_from_scratch(self) -> None:
        find_backbone(self.backbone)
        if self.finetune.enabled:
            raise UsageError(f"--finetune needs a pretrained backbone, and {self.backbone} trains from scratch.")
        if self.student.enabled:
            raise UsageError(f"A student needs a pretrained backbone, and {self.backbone} trains from scratch.")

    def _check_pretrained(self) -> None:
        if self.finetune.enabled and self.train.decoupled_decay:
            raise UsageError("--finetune needs train.decoupled_decay=0, or the backbone would shrink with the heads.")
        if self.train.test_every:
            raise UsageError("train.test_every is for training from scratch. Set it to null.")
        if not self.train.joint_weak_pass:
            raise UsageError(
                "Pool seeding learns from weak views, so a pretrained backbone needs train.joint_weak_pass."
            )

    def _check_keras_cv_policy(self) -> None:
        require_keras_cv()
        if self.train.xla or backend_name() == "jax":
            raise UsageError("keras-cv's RandAugment runs on neither XLA nor JAX.")
        if "keep-color" in self.augment.presets:
            raise UsageError("keras-cv's RandAugment always changes colours, so it cannot go with keep-color.")

    @overload
    def section(self, which: type[OwnSection]) -> OwnSection: ...

    @overload
    def section(self, which: str) -> Section: ...

    def section(self, which: type[Section] | str) -> Section:
        """Return the settings of the method, or of one that it wraps, by their class or by the method's name."""
        if isinstance(which, str):
            return self.method_sections[which]
        return next(section for section in self.method_sections.values() if isinstance(section, which))

    @property
    def pretrained(self) -> bool:
        """Whether the backbone has pretrained weights, as opposed to training from scratch."""
        return is_pretrained(self.backbone)

    @property
    def is_the_default_mode(self) -> bool:
        """Whether the backbone is pretrained and stays frozen, and the novelty has its penalties."""
        return self.pretrained and not self.finetune.enabled and self.novelty.guarded

    def check_classes(self, names: list[str]) -> None:
        """Refuse classes that these settings cannot train on."""
        if len(names) == 1 and not (self.is_the_default_mode and self.method == "bdmatch"):
            raise UsageError(f"The only class is '{names[0]}'. One class needs bdmatch, {DEFAULT_MODE}.")
        if self.defects.good_class is not None:
            require_among("defects.good_class", self.defects.good_class, names)

    def check_encoder(self) -> None:
        """Refuse `encoder` settings on which no new work can begin. A run that has begun may still have them."""
        if self.pretrained and (family := file_family(self.backbone)):
            family.check_options(Path(self.backbone).absolute(), EncoderOptions(**self.encoder.model_dump()))

    def pretrained_weights(self, is_resumed: bool = False) -> Pretrained:
        """Find the backbone's weights, downloading them if need be, and check that they suit these settings."""
        options = EncoderOptions(**self.encoder.model_dump(), is_resumed=is_resumed)
        weights = find_weights(self.backbone, self.image_size, options)
        if self.finetune.enabled and not weights.family.can_thaw:
            raise UsageError(
                f"--finetune has nothing to thaw: {self.backbone} is {weights.family.title}, which has no blocks that "
                "Keras can train. Leave it out to use the backbone frozen."
            )
        return weights

    @property
    def tuning_section(self) -> str:
        """Where the rate and batch sizes of the main stage are set."""
        return "finetune" if self.finetune.enabled else "train"

    @property
    def image_size(self) -> int:
        """The side of the model's input: `data.image_size`, or else the backbone's own."""
        return self.data.image_size or default_image_size(self.backbone)

    def with_rendering(self, rendering: Rendering) -> Self:
        """Return the same settings, with the rendering that was chosen for their images."""
        data = self.data.model_copy()
        data._settled = rendering
        return self.model_copy(update={"data": data})

    def as_recipe(self) -> dict[str, Any]:
        """Return plain values in a recipe's layout, where a method's settings stand under its name."""
        recipe = self.model_dump(mode="json")
        recipe |= recipe.pop("method_sections")
        recipe["data"]["image_size"] = self.image_size
        return recipe
