"""Training the student's last stages on augmented pixels, with BDMatch's step and the teacher's answers as targets."""

import math
from dataclasses import dataclass, replace
from functools import partial

import keras
import numpy as np
from keras import ops

from bdkeras.augment.views import PixelViews
from bdkeras.backbones.family import NETWORK
from bdkeras.backbones.student import as_trained, read_images
from bdkeras.backbones.student_weights import StudentWeights
from bdkeras.data.batches import STREAMS, Sampling, Stream
from bdkeras.data.dataset import Dataset
from bdkeras.devices.base import Devices
from bdkeras.methods.base import Plan, Step
from bdkeras.methods.open_set.bdmatch import BDMatch, BDMatchSettings
from bdkeras.methods.terms import LossTerms
from bdkeras.networks.building import BACKBONE
from bdkeras.networks.trunks import Trunk
from bdkeras.screener.heads import starting_heads
from bdkeras.settings.schema import Settings
from bdkeras.settings.training import TrainSettings
from bdkeras.student.config import TuningConfig
from bdkeras.student.regression import LinearMap
from bdkeras.student.views import Symmetries
from bdkeras.training.job import Job
from bdkeras.vectors import TINY

LABELED_BATCH, UNLABELED_BATCH = 8, 16
# A pool image stands in for a labelled one if the teacher is so sure of its class.
SURE = 0.8
STARTING_SPAN = 8.0


@dataclass(frozen=True)
class Lesson:
    """Some pool images, and what the teacher makes of them.

    Attributes:
        pixels, rows: A store's array, and the images' rows in it.
        embeddings: (N, D), with a variance of about 1 in each channel.
        pseudo_labels: (N, K), as in `PseudoLabels.targets`.
    """

    pixels: np.ndarray
    rows: np.ndarray
    embeddings: np.ndarray
    pseudo_labels: np.ndarray


class Taught(BDMatch):
    """BDMatch, with a further loss that draws each weak view's feature to the teacher's embedding of the image."""

    def __init__(self, settings: Settings, plan: Plan, embedding_weight: float) -> None:
        # The labelled batches have all classes alike, whatever their counts.
        super().__init__(BDMatchSettings(pool_seeding=True, margin="constant"), plan)
        self.embedding_weight = embedding_weight

    @property
    def streams(self) -> dict[str, Sampling]:
        return STREAMS | {"labeled": STREAMS["balanced"]}

    def loss_terms(self, step: Step) -> LossTerms:
        result = super().loss_terms(step)
        errors = [
            step.outputs[view]["feature"] - step.streams[stream]["embedding"]
            for view, stream in (("labeled", "labeled"), ("weak", "unlabeled"))
        ]
        loss = self.embedding_weight * ops.mean(ops.square(ops.concatenate(errors)))
        return replace(result, terms={**result.terms, "embedding": loss})


def marks_sure(pseudo_labels: np.ndarray) -> np.ndarray:
    """Mark the images whose class the teacher is sure of."""
    return pseudo_labels.max(axis=1) > SURE


def default_tuning_steps(config: TuningConfig, images: int, devices: Devices) -> int:
    """Return the steps for so many pool images; or 0 if they are too few."""
    if images < config.fewest_images:
        return 0
    on_a_cpu = min(config.most_steps, math.ceil(config.passes * images / UNLABELED_BATCH))
    return on_a_cpu * config.longer_on_gpus if devices.gpus else on_a_cpu


def tuning_job(
    config: TuningConfig,
    settings: Settings,
    weights: StudentWeights,
    readout: LinearMap,
    lesson: Lesson,
    symmetries: Symmetries,
    steps: int,
    devices: Devices,
) -> Job:
    """Return the job that tunes the network behind a fixed `readout`, which predicts the lesson's embeddings."""
    # The targets are those of the image as it is, and its colour may be what decides them.
    presets = {"keep-color": True, "no-flip": not symmetries.mirrored, "any-rotation": symmetries.turned}
    augment = settings.augment.model_copy(
        update={"presets": [name for name, is_on in presets.items() if is_on], "policy": "fixmatch"}
    )
    train = TrainSettings(
        **settings.train.model_dump(include={"precision", "xla", "steps_per_execution", "checkpoint_every"}),
        # Each replica gets a whole batch, as so few images would leave it idle.
        labeled_batch=LABELED_BATCH * devices.replicas,
        unlabeled_batch=UNLABELED_BATCH * devices.replicas,
        optimizer="adam",
        learning_rate=settings.student.learning_rate,
        weight_decay=0,
        horizon_share=0.15,
    )
    data = settings.data.model_copy(update={"pool_includes_labeled": False})
    stage_settings = settings.model_copy(update={"train": train, "data": data})

    labels, columns = (
        lesson.pseudo_labels.argmax(axis=1),
        {"seed": lesson.pseudo_labels, "embedding": lesson.embeddings},
    )
    labeled = Stream(lesson.rows, columns | {"label": labels}).part(marks_sure(lesson.pseudo_labels))
    class_names = [str(label) for label in range(lesson.pseudo_labels.shape[1])]
    dataset = Dataset(lesson.pixels, class_names, labeled, Stream(lesson.rows, columns))
    trunk = Trunk(PixelViews(augment), partial(_backbone, config, weights, readout, lesson.pixels.shape[1]), "uint8")
    make_method = partial(Taught, embedding_weight=config.embedding_weight)
    job = Job(stage_settings, trunk, dataset, steps, devices, make_method)
    job.start_heads(*starting_heads(lesson.embeddings, lesson.pseudo_labels + TINY, STARTING_SPAN))
    return job


def tuned_weights(weights: StudentWeights, job: Job) -> StudentWeights:
    """Return the averaged weights that a tuning job has reached."""
    with job.trainer.step.average.in_place_of_weights():
        return as_trained(weights, job.trainer.network.get_layer(BACKBONE).get_layer(NETWORK))


def _backbone(config: TuningConfig, weights: StudentWeights, readout: LinearMap, size: int, plan: Plan) -> keras.Model:
    images = keras.Input((size, size, 3))
    outputs = read_images(weights, images, config.thawed_from)
    predict = keras.layers.Dense(len(readout.bias), kernel_initializer="zeros", trainable=False)
    pooled = predict(outputs["features"])
    predict.set_weights([readout.kernel, readout.bias])
    return keras.Model(images, {"pooled": pooled, "grid": outputs["coarse"]}, name=BACKBONE)
