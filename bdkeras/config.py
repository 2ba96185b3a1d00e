"""The settings of a run, each with its one default. A method's own settings are in its file."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
    model_validator,
)

from bdkeras.backbones import find_backbone
from bdkeras.backbones.from_keras_cv import require_keras_cv
from bdkeras.backbones.pretrained import IMAGE_SIZE, is_pretrained
from bdkeras.runtime import backend_name
from bdkeras.section import Decay, Section, Share
from bdscreen.errors import UsageError
from bdscreen.reading import ResizeRule

Preset = Literal["no-flip", "any-rotation", "keep-color"]

SECONDS_IN = {"h": 3600, "m": 60, "s": 1}


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def home_expanded(path: Path) -> Path:
    # Path.expanduser raises on a folder that is really called "~labels".
    return Path(os.path.expanduser(path))  # noqa: PTH111


def _as_seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    if re.fullmatch(r"\d+(\.\d+)?", text):
        return float(text)
    part = r"(\d+(?:\.\d+)?) ?(h|m|s)(?:in|ec)? ?"
    if not re.fullmatch(f"(?:{part})+", text):
        raise ValueError("it should be a duration such as 90s, 10m or 1h30m")
    return sum(float(number) * SECONDS_IN[unit] for number, unit in re.findall(part, text))


Paths = Annotated[list[Annotated[Path, AfterValidator(home_expanded)]], BeforeValidator(_as_list)]
Ratio = Annotated[float, Field(ge=1)]
Seconds = Annotated[PositiveFloat, BeforeValidator(_as_seconds)]


class TfdsSettings(Section):
    name: str
    train_split: str = "train"
    test_split: str | None = "test"
    pool_split: str | None = None
    other_test: Annotated[list[str], BeforeValidator(_as_list)] = Field(default_factory=list)
    data_dir: str | None = None


class SplitSettings(Section):
    classes: Annotated[list[str], AfterValidator(lambda names: list(dict.fromkeys(names)))] | None = None
    known: Annotated[int, Field(ge=2)] | None = None
    labels_per_class: PositiveInt
    pool_per_class: NonNegativeInt | None = None
    novel_per_class: NonNegativeInt | None = None
    imbalance: Ratio = 1.0
    pool_imbalance: Ratio | None = None
    shape: Literal["long-tailed", "step"] = "long-tailed"
    pool: Literal["matched", "uniform", "reversed"] = "matched"
    shuffle: bool = True
    allow_short_pool: bool = False
    test: Literal["uniform", "matched", "reversed", "random"] = "uniform"
    test_per_class: PositiveInt | None = None
    test_imbalance: Ratio = 10.0


class DataSettings(Section):
    labeled: Paths = Field(default_factory=list)
    unlabeled: Paths = Field(default_factory=list)
    val: Paths = Field(default_factory=list)
    test: Paths = Field(default_factory=list)
    other_test: Paths = Field(default_factory=list)
    noise_test: NonNegativeInt = 0
    folder: Annotated[Path, AfterValidator(home_expanded)] | None = None
    tfds: TfdsSettings | None = None
    split: SplitSettings | None = None
    image_size: Annotated[int, Field(ge=8, le=2048)] | None = None
    crop_from: Annotated[int, Field(ge=8, le=2048)] | None = None
    resize: ResizeRule = "stretch"
    pool_includes_labeled: bool = True

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(map(bool, (self.labeled, self.folder, self.tfds))) > 1:
            raise UsageError("Give only one of --labeled, --data and data.tfds.")
        if (self.folder or self.tfds) and not self.split:
            raise UsageError("A data set needs a split. Set at least data.split.labels_per_class.")
        if self.labeled and self.split:
            raise UsageError("data.split is for a whole data set. Give that as --data, in place of --labeled.")
        return self


class AugmentSettings(Section):
    presets: Annotated[list[Preset], BeforeValidator(_as_list)] = Field(default_factory=list)
    shift: Annotated[float, Field(ge=0, le=0.5)] = 0.125
    padding: Literal["reflect", "black"] = "reflect"
    policy: Literal["fixmatch", "keras-cv"] = "fixmatch"
    operations: NonNegativeInt = 3
    cutout: Share = 0.5


class TrainSettings(Section):
    labeled_batch: PositiveInt = 64
    unlabeled_batch: PositiveInt = 448
    optimizer: Literal["sgd", "adam"] = "sgd"
    schedule: Literal["cosine", "constant"] = "cosine"
    learning_rate: PositiveFloat = 0.03
    momentum: Decay = 0.9
    weight_decay: NonNegativeFloat | None = 5e-4
    decoupled_decay: NonNegativeFloat = 0.0
    ema_decay: Decay = 0.999
    ema_batch_norm: bool = True
    horizon_share: Annotated[float, Field(gt=0)] = 0.05
    joint_weak_pass: bool = True
    unlabeled_stages: Annotated[int, Field(ge=1, le=6)] = 1
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    xla: bool | None = None
    steps_per_execution: Annotated[int, Field(ge=1, le=256)] | None = None
    log_every: PositiveInt = 20
    checkpoint_every: PositiveInt = 1024
    test_every: PositiveInt | None = None


class FrozenSettings(Section):
    grid: Annotated[int, Field(ge=1, le=16)] = 4
    grid_weight: NonNegativeFloat = 0.25
    dropout: Decay = 0.3
    pool_limit: PositiveInt = 10_000


class FinetuneSettings(Section):
    enabled: bool = False
    blocks: PositiveInt | Literal["all"] = 2
    learning_rate: PositiveFloat = 0.001
    backbone_rate: PositiveFloat = 0.1
    labeled_batch: PositiveInt = 8
    unlabeled_batch: PositiveInt = 16


class NoveltySettings(Section):
    threshold: Literal["calibrated", "method"] = "calibrated"
    keep_known: Annotated[float, Field(gt=0, lt=1)] = 0.95
    folds: Annotated[int, Field(ge=2)] | None = 5
    distance_guard: bool = True

    @property
    def guarded(self) -> bool:
        """A method's own rule is about its own score, with nothing added."""
        return self.distance_guard and self.threshold == "calibrated"


class Settings(Section):
    method: str = "bdmatch"
    backbone: str = "dinov2-small"
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    steps: PositiveInt | None = None
    time_limit: Seconds | None = None
    data: DataSettings = DataSettings()
    augment: AugmentSettings = AugmentSettings()
    train: TrainSettings = TrainSettings()
    frozen: FrozenSettings = FrozenSettings()
    finetune: FinetuneSettings = FinetuneSettings()
    novelty: NoveltySettings = NoveltySettings()
    # The method's own settings, then those of any method that it wraps.
    method_sections: dict[str, SerializeAsAny[Section]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if not self.pretrained:
            find_backbone(self.backbone)
        if self.finetune.enabled and not self.pretrained:
            raise UsageError(f"--finetune needs a pretrained backbone, and {self.backbone} trains from scratch.")
        if self.finetune.enabled and (self.train.optimizer == "adam" or self.train.decoupled_decay):
            raise UsageError(
                "--finetune needs SGD and no decoupled decay, or the backbone would move as fast as the heads."
            )
        if self.train.test_every and self.pretrained:
            raise UsageError("train.test_every is for training from scratch. Set it to null.")
        if self.pretrained and not self.train.joint_weak_pass:
            raise UsageError(
                "Pool seeding learns from weak views, so a pretrained backbone needs train.joint_weak_pass."
            )
        if self.data.crop_from and (self.pretrained or self.data.crop_from <= self.image_size):
            raise UsageError("data.crop_from is for training from scratch, and must exceed data.image_size.")
        if self.augment.policy == "keras-cv":
            require_keras_cv()
            if self.train.xla or backend_name() == "jax":
                raise UsageError("keras-cv's RandAugment runs on neither XLA nor JAX.")
            if "keep-color" in self.augment.presets:
                raise UsageError("keras-cv's RandAugment always changes colours, so it cannot go with keep-color.")
        if self.data.val and self.novelty.threshold == "method":
            raise UsageError("--val is for calibrating, and novelty.threshold is 'method'. Set it to 'calibrated'.")
        return self

    def section(self, method: str) -> Any:
        return self.method_sections[method]

    @property
    def pretrained(self) -> bool:
        return is_pretrained(self.backbone)

    @property
    def tuning_section(self) -> str:
        """Where the rate and batch sizes of the main stage are set."""
        return "finetune" if self.finetune.enabled else "train"

    @property
    def image_size(self) -> int:
        return self.data.image_size or (IMAGE_SIZE if self.pretrained else find_backbone(self.backbone).image_size)

    def as_recipe(self) -> dict[str, Any]:
        """Plain values in a recipe's layout, where a method's settings stand under its name."""
        recipe = self.model_dump(mode="json")
        recipe |= recipe.pop("method_sections")
        recipe["data"]["image_size"] = self.image_size
        return recipe
