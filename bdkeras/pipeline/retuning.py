"""What follows fine-tuning on adapted features: new heads for the tuned encoder, and the choice between the two."""

import shutil
from dataclasses import replace
from functools import partial

import keras
import numpy as np

from bdkeras.backbones.encoder import HEADS
from bdkeras.data.dataset import Dataset
from bdkeras.data.store import Store
from bdkeras.networks.building import behind_encoder
from bdkeras.networks.inference import run_rows, runner
from bdkeras.novelty.calibration import moved_like
from bdkeras.pipeline.adapted_stage import AdaptedStage
from bdkeras.pipeline.encoding import encode
from bdkeras.pipeline.frozen import classify_through_cache, junk_features
from bdkeras.pipeline.frozen_stage import trained
from bdkeras.pipeline.steps import Inputs, Trained, classify_training, store_pixels
from bdscreen.common import console
from bdscreen.common.parallel import batched
from bdscreen.model.file import Outputs

# The tuned model may contradict this much more of the seeds than the frozen one does.
TOLERANCE = 0.01
SURE_SEED = 0.9


def tuned_or_frozen(inputs: Inputs, frozen: Trained, stage: AdaptedStage, encoder: keras.Model) -> Trained:
    """Return the model on the tuned encoder, or the frozen one if tuning has done harm.

    The heads are trained again, as the frozen ones were. Those that tuned the encoder saw a few hundred strong views,
    and would lose what the whole pool had taught them.
    """
    frozen_heads = frozen.classifier.get_layer(HEADS)
    before = _outputs(frozen_heads, stage.dataset, inputs)
    frozen_weights = frozen_heads.get_weights()

    images = frozen.images
    # A stopped run may have left rows of other weights.
    shutil.rmtree(folder := inputs.run.scratch / "tuned", ignore_errors=True)
    store = Store(folder, images.store.shape, images.store.dtype)
    listing = replace(inputs.listing, unlabeled=images.pool)
    unreadable = encode(inputs.encoding(encoder), store, listing, inputs.keys, inputs.settings, None)
    _encode_lost(inputs, encoder, store, stage.dataset)
    unreadable = {path: reason for path, reason in unreadable.items() if inputs.keys[path] not in store}
    dataset = stage.dataset.read_from(store)
    stage.read_again(dataset, junk_features(inputs, encoder, store))
    job = trained(stage.fresh_job())
    heads = stage.heads(job)
    after = _outputs(heads, dataset, inputs)

    if not _agreement(after, stage.targets) >= _agreement(before, stage.targets) - TOLERANCE:
        console.warn("fine-tuning did harm, so the frozen model is kept. A lower finetune.learning_rate may do better.")
        frozen_heads.set_weights(frozen_weights)  # The two share their trained layers.
        return replace(frozen, findings=frozen.findings | {"kept_frozen": True})

    move = partial(moved_like, before=before["novelty"], after=after["novelty"])
    held_out = frozen.held_out and frozen.held_out.moved(move)
    return replace(
        frozen,
        mode="finetuned",
        threshold=job.threshold(),
        classifier=behind_encoder(encoder, heads),
        classify=partial(classify_through_cache, inputs, encoder, store, heads),
        classify_training=partial(
            classify_training, heads, inputs, replace(images, store=store, unreadable=unreadable)
        ),
        held_out=held_out and replace(held_out, source="frozen-cross-validation"),
    )


def _encode_lost(inputs: Inputs, encoder: keras.Model, store: Store, dataset: Dataset) -> None:
    """Encode the training images whose files have gone or changed, from the pixels that fine-tuning read."""
    pixels, _ = store_pixels(inputs, {})
    run = inputs.encoding(encoder)
    for keys in batched(store.lacking(dataset.labeled_keys + dataset.pool_keys), run.at_once):
        store.add(keys, run(pixels.array()[pixels.rows_of(keys)]))


def _outputs(heads: keras.Model, dataset: Dataset, inputs: Inputs) -> Outputs:
    return run_rows(runner(heads, inputs.devices), dataset.inputs, dataset.all_rows)


def _agreement(outputs: Outputs, targets: np.ndarray) -> float:
    """Return the share of labels and sure seeds that the outputs bear out, in the class and in the rank by novelty."""
    chance_known = targets.sum(axis=1)
    known, novel = targets.max(axis=1) > SURE_SEED, chance_known < 1 - SURE_SEED
    judged = known | novel
    flagged = np.zeros(len(targets), bool)
    flagged[np.flatnonzero(judged)[np.argsort(-outputs["novelty"][judged])[: novel.sum()]]] = True
    right_class = outputs["scores"].argmax(axis=1) == targets.argmax(axis=1)
    return float(np.mean(np.where(novel, flagged, right_class & ~flagged)[judged]))
