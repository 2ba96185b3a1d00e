"""Fine-tuning: the frozen stage, and then a second one in which the backbone's last blocks learn from pixels."""

from dataclasses import replace
from functools import partial
from time import monotonic

import keras

from bdkeras.backbones.encoder import ENCODER, load_encoder, require_thawable, unfreeze
from bdkeras.backbones.family import Pretrained
from bdkeras.data.dataset import Dataset
from bdkeras.features.cache import FeatureCache
from bdkeras.features.encoders import open_encoder
from bdkeras.networks.building import BACKBONE
from bdkeras.networks.trunks import finetuning_trunk
from bdkeras.pipeline import steps
from bdkeras.pipeline.encoding import encode_images
from bdkeras.pipeline.frozen import cross_validate_screener, frozen_result
from bdkeras.pipeline.restarting import restart_if_outdated
from bdkeras.pipeline.retuning import tuned_or_frozen
from bdkeras.pipeline.steps import Inputs, Trained
from bdkeras.screener.config import ScreenerConfig
from bdkeras.screener.fitting import Screener, fit_screener
from bdkeras.screener.heads import HeadTrainer, default_steps
from bdkeras.screener.survey import survey_of
from bdkeras.training.job import Job

POOL_SHARE_OF_TIME = 0.15


def train_finetuned(inputs: Inputs, weights: Pretrained) -> Trained:
    """Train the heads on frozen features, and go on from them with the backbone's last blocks thawed.

    The frozen stage is short and repeatable, so a resumed run does it again and keeps no checkpoint of it.
    """
    settings, config = inputs.settings, ScreenerConfig.of(inputs.settings)
    encoder, cache = open_encoder(weights, settings, inputs.devices)
    require_thawable(encoder)
    frozen_steps = default_steps(settings, len(inputs.listing.class_names))
    encoded = encode_images(inputs, weights, cache, frozen_steps, allowed=_affordable_pool(inputs, cache))
    trainer = HeadTrainer.of(settings, encoded.data, frozen_steps, inputs.devices)
    survey = survey_of(config, encoded.data)
    held_out = cross_validate_screener(inputs, config, encoded, trainer, survey)
    screener = fit_screener(config, encoded.data, trainer, survey)

    pixels = _as_pixels(inputs, encoded.dataset, trainer.job.dataset)
    make_job = partial(_finetuning_job, inputs, weights, screener, encoded.dataset, pixels, trainer.job)
    not_trained_on = len(encoded.images.dataset.pool_keys) - len(pixels.pool_keys)
    timed = replace(inputs, began=monotonic()) if settings.finetune.whole_pool else inputs
    record = steps.begin_run(inputs, encoded.images, steps.choose_steps(timed, make_job, not_trained_on))
    job = make_job(record.steps)
    restart_if_outdated(inputs, job)
    steps.train_job(inputs, job)

    frozen = frozen_result(inputs, record, encoder, encoded, trainer, screener, held_out)
    tuned_encoder = job.classifier().get_layer(BACKBONE).get_layer(ENCODER)
    return tuned_or_frozen(inputs, frozen, encoded, trainer, screener, tuned_encoder)


def _affordable_pool(inputs: Inputs, cache: FeatureCache) -> set[bytes] | None:
    """Return the keys of as much of the pool as the time limit allows, or None for all of it.

    Cached or not, the pool is encoded again at the end, and most of the time should go to training.
    """
    limit = inputs.settings.time_limit
    if not limit or inputs.record or inputs.settings.finetune.whole_pool:
        return None
    count = int(cache.images_per_second() * limit * POOL_SHARE_OF_TIME)
    return set(sorted({inputs.keys[path] for path in inputs.listing.unlabeled})[:count])


def _as_pixels(inputs: Inputs, images: Dataset, trained_on: Dataset) -> Dataset:
    """Return the frozen stage's images as pixels, with the labels and pseudo-labels that its heads were trained on."""
    wanted = {*images.labeled_keys, *images.pool_keys}
    store, _ = steps.store_pixels(inputs, {path: key for path, key in inputs.keys.items() if key in wanted})
    keys = images.labeled_keys + images.pool_keys
    return replace(
        images,
        labeled=trained_on.labeled,
        unlabeled=trained_on.unlabeled,
        labeled_paths=[images.labeled_paths[row] for row in trained_on.labeled.rows],
        labeled_keys=[keys[row] for row in trained_on.labeled.rows],
        pool_keys=[keys[row] for row in trained_on.unlabeled.rows],
    ).read_from(store)


def _finetuning_job(
    inputs: Inputs,
    weights: Pretrained,
    screener: Screener,
    images: Dataset,
    pixels: Dataset,
    frozen_job: Job,
    count: int,
) -> Job:
    """Make a job that starts from the frozen stage's heads, with the rate and the batch sizes of `finetune`."""
    settings = inputs.settings

    def make_encoder() -> keras.Model:
        encoder = load_encoder(weights, settings.image_size, settings.frozen.grid)
        unfreeze(encoder, settings.finetune.blocks)
        return encoder

    own = settings.finetune.model_dump(include={"labeled_batch", "unlabeled_batch", "learning_rate"})
    own["optimizer"] = "sgd"  # Adam would undo `backbone_rate`, which scales the gradients.
    stage_settings = settings.model_copy(update={"train": settings.train.model_copy(update=own)})
    trunk = finetuning_trunk(settings, make_encoder, screener.projection_layer)
    # Its per-image state must have the frozen job's size, which counts the images that were left out too.
    job = Job(stage_settings, trunk, replace(images, inputs=pixels.inputs), count, inputs.devices)
    job.use(pixels)
    job.trainer.continue_from(frozen_job.trainer)
    return job
