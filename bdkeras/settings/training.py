"""The settings of training, of its frozen, fine-tuning and teaching stages, and of the threshold."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from bdkeras.backbones.student_weights import DEFAULT_NETWORK
from bdkeras.settings.section import Decay, Section


class TrainSettings(Section):
    """Batches, the optimiser, the weight average, speed and logging."""

    labeled_batch: PositiveInt = 64
    """The number of labelled images in a step, over all devices."""
    unlabeled_batch: PositiveInt = 448
    """The number of pool images in a step, over all devices."""
    optimizer: Literal["sgd", "adam"] = "sgd"
    """SGD with Nesterov momentum, or Adam. Fine-tuning always uses SGD."""
    schedule: Literal["cosine", "constant"] = "cosine"
    """Whether the learning rate falls as cos(7πt / 16T) or stays constant."""
    learning_rate: PositiveFloat = 0.03
    """The learning rate at the first step."""
    momentum: Decay = 0.9
    """SGD's momentum, or Adam's β₁."""
    weight_decay: NonNegativeFloat | None = 5e-4
    """The share of each kernel that is added to its gradient, or null for 3 / classes. Biases and norms are spared."""
    decoupled_decay: NonNegativeFloat = 0.0
    """After each step, all weights and statistics shrink by this times the learning rate."""
    ema_decay: Decay = 0.999
    """The decay of the weights' moving average, which is the model that you get."""
    ema_batch_norm: bool = True
    """Average the batch-norm statistics too. Otherwise they are copied."""
    horizon_share: Annotated[float, Field(gt=0)] = 0.05
    """The largest share of the run that an average or a warm-up may span."""
    joint_weak_pass: bool = True
    """Run the weak pool view together with the others. Running it apart spares its backward pass."""
    unlabeled_stages: Annotated[int, Field(ge=1, le=6)] = 1
    """Cut the run into this many parts, with the pool batch doubling from each to the next."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """The number format in which the backbone computes; `auto` chooses by device."""
    xla: bool | None = None
    """Compile the training step with XLA, or null to choose by device."""
    steps_per_execution: Annotated[int, Field(ge=1, le=256)] | None = None
    """The number of steps in one call to the device, or null to choose by device."""
    log_every: PositiveInt = 20
    """The number of steps between two rows of metrics."""
    checkpoint_every: PositiveInt = 1024
    """The number of steps between two checkpoints."""
    test_every: PositiveInt | None = None
    """From scratch only: the number of steps between two scorings on the test images, or null for none."""


class FrozenSettings(Section):
    """Training heads on the fixed features of a pretrained backbone."""

    grid: Annotated[int, Field(ge=1, le=16)] = 4
    """The side of the grid of local tokens that is kept for each image."""
    grid_weight: NonNegativeFloat = 0.25
    """The scale of the local tokens beside the whole image's token."""
    dropout: Decay = 0.3
    """The share of channels that a strong view loses."""
    pool_limit: PositiveInt = 10_000
    """The most pool images to learn from. The cost of the initial pseudo-labels grows with its square."""


class FinetuneSettings(Section):
    """Training a pretrained backbone's last blocks, after the frozen stage."""

    enabled: bool = False
    """Fine-tune after the frozen stage, as `--finetune` does."""
    blocks: PositiveInt | Literal["all"] = 2
    """The number of last blocks to train, or `all`."""
    learning_rate: PositiveFloat = 0.001
    """The heads' learning rate while fine-tuning, in place of `train.learning_rate`."""
    backbone_rate: PositiveFloat = 0.1
    """The share of that rate that the backbone's blocks get."""
    labeled_batch: PositiveInt = 8
    """The number of labelled images in a fine-tuning step, in place of `train.labeled_batch`."""
    unlabeled_batch: PositiveInt = 16
    """The number of pool images in a fine-tuning step, in place of `train.unlabeled_batch`."""
    whole_pool: bool = False
    """Never cut the pool, and start the time limit after the frozen stage. On if the run's length is not given."""


class StudentSettings(Section):
    """Teaching a small, fast network from the fitted model, which it then replaces."""

    enabled: bool = False
    """Teach a student, as `--profile light` does."""
    network: str = DEFAULT_NETWORK
    """The weights that it starts from: those of timm's `mobilenetv3_large_100`, as an `hf://` name or a folder."""
    image_size: Annotated[int, Field(ge=32, le=2048, multiple_of=32)] | None = None
    """The side of its input in pixels, or null for 160; with a local score, for 224."""
    steps: NonNegativeInt | None = None
    """The number of steps in which it is tuned on pixels, or null to choose by the pool's size and the device."""
    learning_rate: PositiveFloat = 0.0003
    """Adam's learning rate in those steps."""


class DefectSettings(Section):
    """The local score, which finds small defects by comparing an image's patches with those of good images."""

    enabled: bool | None = None
    """Give the model a local score, as `--defects` does; or null to decide from the labelled images."""
    good_class: str | None = None
    """The class of which all the others are defects, or null to seek one. Naming it turns the local score on."""

    @property
    def is_asked_for(self) -> bool:
        """Whether the run must have a local score."""
        return bool(self.enabled) or self.good_class is not None


class NoveltySettings(Section):
    """How the threshold for novel images is set."""

    threshold: Literal["calibrated", "method"] = "calibrated"
    """Calibrate the threshold on known images, or use the method's own rule."""
    keep_known: Annotated[float, Field(gt=0, lt=1)] = 0.95
    """The share of known images that the calibrated threshold aims to keep."""
    catch_novel: Annotated[float, Field(gt=0, lt=1)] | None = None
    """In its place, the share of novel images that the threshold aims to catch, judged by `data.novel`."""
    folds: Annotated[int, Field(ge=2)] | None = 5
    """The number of folds in the cross-validation, or null to skip it."""
    distance_guard: bool = True
    """With a pretrained backbone, add the distances to the classes and the kernel score to the heads' novelty."""

    @property
    def guarded(self) -> bool:
        """Whether the penalties are added. A method's own rule is about its own score, with nothing added."""
        return self.distance_guard and self.threshold == "calibrated"
