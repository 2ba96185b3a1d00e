"""Fine-tuning: the frozen stage, and then a second one in which the backbone's last blocks learn from pixels."""

from dataclasses import replace
from functools import partial
from time import monotonic

import keras

from bdkeras.backbones.encoder import ENCODER, load_encoder, require_thawable, unfreeze
from bdkeras.backbones.family import Pretrained
from bdkeras.data.dataset import Dataset
from bdkeras.networks.building import BACKBONE
from bdkeras.networks.trunks import ForHeads, finetuning_trunk
from bdkeras.pipeline import steps
from bdkeras.pipeline.encoding import images_per_second
from bdkeras.pipeline.frozen import default_steps, frozen_encoder, frozen_result, prepare_frozen_stage
from bdkeras.pipeline.frozen_stage import trained
from bdkeras.pipeline.retuning import tuned_or_frozen
from bdkeras.pipeline.steps import Inputs, Trained
from bdkeras.training.job import Job

POOL_SHARE_OF_TIME = 0.15


def train_finetuned(inputs: Inputs, weights: Pretrained) -> Trained:
    """Train the heads on frozen features, and go on from them with the backbone's last blocks thawed.

    The frozen stage is short and repeatable, so a resumed run does it again and keeps no checkpoint of it.
    """
    settings = inputs.settings
    encoder = frozen_encoder(weights, inputs)
    require_thawable(encoder)
    allowed = _affordable_pool(inputs, encoder)
    frozen_steps = default_steps(settings, len(inputs.listing.class_names))
    prepared = prepare_frozen_stage(inputs, weights, encoder, frozen_steps, allowed=allowed)
    stage = prepared.stage
    frozen_job = trained(stage.fresh_job())

    pixels = _as_pixels(inputs, stage.dataset)
    make_job = partial(_finetuning_job, inputs, weights, stage.for_heads, pixels, frozen_job)
    beyond_pool_limit = len(prepared.images.dataset.pool_keys) - len(pixels.pool_keys)
    timed = replace(inputs, began=monotonic()) if settings.finetune.whole_pool else inputs
    record = steps.begin_run(inputs, prepared.images, steps.choose_steps(timed, make_job, beyond_pool_limit))
    job = make_job(record.steps)
    steps.train_job(inputs, job)

    frozen = frozen_result(inputs, weights, prepared, record, frozen_job)
    tuned_encoder = job.classifier().get_layer(BACKBONE).get_layer(ENCODER)
    return tuned_or_frozen(inputs, frozen, stage, tuned_encoder)


def _affordable_pool(inputs: Inputs, encoder: keras.Model) -> set[bytes] | None:
    """Return the keys of as much of the pool as the time limit allows, or None for all of it.

    Cached or not, the pool is encoded again at the end, and most of the time should go to training.
    """
    limit = inputs.settings.time_limit
    if not limit or inputs.record or inputs.settings.finetune.whole_pool:
        return None
    count = int(images_per_second(inputs.encoding(encoder)) * limit * POOL_SHARE_OF_TIME)
    return set(sorted({inputs.keys[path] for path in inputs.listing.unlabeled})[:count])


def _as_pixels(inputs: Inputs, features: Dataset) -> Dataset:
    """Return the frozen stage's images, with their pseudo-labels, as pixels in place of features."""
    wanted = {*features.labeled_keys, *features.pool_keys}
    store, _ = steps.store_pixels(inputs, {path: key for path, key in inputs.keys.items() if key in wanted})
    return features.read_from(store)


def _finetuning_job(
    inputs: Inputs, weights: Pretrained, for_heads: ForHeads, pixels: Dataset, frozen_job: Job, count: int
) -> Job:
    """Make a job that starts from the frozen stage's heads, with the rate and the batch sizes of `finetune`."""
    settings = inputs.settings

    def make_encoder() -> keras.Model:
        encoder = load_encoder(weights, settings.image_size, settings.frozen.grid, earlier_blocks=True)
        unfreeze(encoder, settings.finetune.blocks)
        return encoder

    own = settings.finetune.model_dump(include={"labeled_batch", "unlabeled_batch", "learning_rate"})
    own["optimizer"] = "sgd"  # Adam would undo `backbone_rate`, which scales the gradients.
    stage_settings = settings.model_copy(update={"train": settings.train.model_copy(update=own)})
    job = Job(stage_settings, finetuning_trunk(settings, make_encoder, for_heads), pixels, count, inputs.devices)
    job.trainer.continue_from(frozen_job.trainer)
    return job
