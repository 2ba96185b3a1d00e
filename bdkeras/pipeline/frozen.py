"""Training heads on the features of a frozen, pretrained backbone. This is the default mode."""

import hashlib
import json
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from time import monotonic

import keras
import numpy as np

from bdkeras.backbones.encoder import load_encoder
from bdkeras.backbones.family import Pretrained
from bdkeras.data.dataset import Dataset, identify
from bdkeras.data.listing import Listing
from bdkeras.data.store import Store
from bdkeras.devices.cluster import current_cluster
from bdkeras.methods import METHODS
from bdkeras.networks.building import behind_encoder
from bdkeras.networks.inference import Results, classify_stored, run_rows, runner
from bdkeras.novelty.adaptation import Adaptation
from bdkeras.novelty.calibration import spread_of
from bdkeras.novelty.findings import cross_validation_findings, suspect_examples
from bdkeras.novelty.folds import distinct_pool
from bdkeras.novelty.held_out import HeldOut
from bdkeras.novelty.neighbors import whole_image_features
from bdkeras.pipeline import steps
from bdkeras.pipeline.adapted_stage import AdaptedStage
from bdkeras.pipeline.encoding import encode, feature_store, images_per_second, junk_tokens
from bdkeras.pipeline.forecast import closing_seconds
from bdkeras.pipeline.frozen_stage import IMAGES_FOR_THE_SPREAD, FrozenStage
from bdkeras.pipeline.light_check import light_findings
from bdkeras.pipeline.second_views import second_views
from bdkeras.pipeline.steps import Images, Inputs, Trained
from bdkeras.runs.checkpoints import Checkpoints
from bdkeras.runs.findings import Findings
from bdkeras.runs.folder import Record, request_of
from bdkeras.runs.kept_work import keep, kept
from bdkeras.settings.schema import Settings
from bdkeras.training.job import Job
from bdscreen.common import console


@dataclass(frozen=True)
class Prepared:
    """The frozen stage, ready to train, and what was found on the way to it."""

    images: Images
    stage: AdaptedStage
    held_out: HeldOut | None
    findings: Findings


def train_frozen(inputs: Inputs, weights: Pretrained) -> Trained:
    """Encode the images once, cross-validate the heads on those features, and then train them on all the labels."""
    settings, classes = inputs.settings, len(inputs.listing.class_names)
    count = inputs.record.steps if inputs.record else settings.steps or default_steps(settings, classes)
    encoder = frozen_encoder(weights, inputs)
    prepared = prepare_frozen_stage(inputs, weights, encoder, count, deadline=encoding_deadline(inputs, encoder, count))
    images, stage = prepared.images, prepared.stage

    record = steps.begin_run(inputs, images, count)
    _keep_adaptation(inputs, stage, images.dataset)
    job = stage.fresh_job()
    steps.train_job(inputs, job)
    return frozen_result(inputs, weights, prepared, record, job)


def frozen_result(inputs: Inputs, weights: Pretrained, prepared: Prepared, record: Record, job: Job) -> Trained:
    """Return the frozen encoder and a trained job's heads as one classifier, with what was found on the way."""
    encoder, images, heads = frozen_encoder(weights, inputs), prepared.images, prepared.stage.heads(job)
    held_out, dataset = prepared.held_out, prepared.stage.dataset
    if held_out and held_out.spread:
        own_pool = run_rows(
            runner(heads, inputs.devices), dataset.inputs, dataset.unlabeled.rows[:IMAGES_FOR_THE_SPREAD]
        )
        stretch = spread_of(own_pool["novelty"]) / held_out.spread
        held_out = held_out.moved(lambda novelty: novelty * stretch)
    return Trained(
        mode="frozen",
        record=record,
        method=job.method,
        threshold=job.threshold(),
        images=images,
        classifier=behind_encoder(encoder, heads),
        classify=partial(classify_through_cache, inputs, encoder, images.store, heads),
        classify_training=partial(steps.classify_training, heads, inputs, images),
        findings=prepared.findings,
        held_out=held_out,
        backbone_digest=weights.digest,
    )


def frozen_encoder(weights: Pretrained, inputs: Inputs) -> keras.Model:
    """Return the run's encoder, which other runs in this process may share."""
    settings, on_gpu = inputs.settings, bool(inputs.devices.gpus)
    return _cached_encoder(weights, settings.image_size, settings.frozen.grid, on_gpu)


@lru_cache(maxsize=1)
def _cached_encoder(weights: Pretrained, image_size: int, grid: int, on_gpu: bool) -> keras.Model:
    """Load an encoder once for a benchmark's many fits. Its weights stay on their device, so that is in the key."""
    return load_encoder(weights, image_size, grid, earlier_blocks=True)


def prepare_frozen_stage(
    inputs: Inputs,
    weights: Pretrained,
    encoder: keras.Model,
    count: int,
    deadline: float | None = None,
    allowed: set[bytes] | None = None,
) -> Prepared:
    """Encode the images, fit the features and the pool's seeds to them, and cross-validate.

    Args:
        inputs, weights, encoder: The run, and its backbone.
        count: The number of steps for which the heads are trained.
        deadline: When to stop encoding the pool.
        allowed: The keys of the only pool images to use, or None for all.
    """
    settings = inputs.settings
    store = feature_store(weights, settings, encoder)
    seconds = _closing_seconds(inputs, count)
    work = "the stage before fine-tuning" if settings.finetune.enabled else "the rest"
    console.say(f"Once the images are encoded, {work} will take about {console.duration(seconds)}.")
    images = _encode_images(inputs, encoder, store, deadline, allowed)
    findings = Findings()
    if left_out := len(inputs.listing.unlabeled) - len(images.pool):
        findings["pool_left_out"] = left_out
        console.warn(f"the time limit leaves out {console.counted(left_out, 'pool image')}.")

    dataset = images.dataset.with_pool(settings.frozen.pool_limit)
    if len(dataset.pool_keys) < len(images.dataset.pool_keys):
        console.say(f"Training uses a sample of {dataset.pool_size:,} unlabelled images (frozen.pool_limit).")
    junk = junk_features(inputs, encoder, store)
    findings |= light_findings(inputs, weights, dataset)
    stage = _adapted_stage(inputs, encoder, store, dataset, junk, count)
    if duplicates := len(dataset.pool_keys) - len(stage.dataset.pool_keys):
        findings["pool_duplicates"] = duplicates
    findings |= stage.findings
    held_out, validation_findings = _cross_validate(inputs, weights, stage, count)
    return Prepared(images, stage, held_out, findings | validation_findings)


def junk_features(inputs: Inputs, encoder: keras.Model, store: Store) -> np.ndarray | None:
    """Return the features of the distance guard's junk images, or None if the run has no guard."""
    if not inputs.settings.novelty.guarded:
        return None
    return whole_image_features(junk_tokens(inputs.encoding(encoder), store))


def default_steps(settings: Settings, num_classes: int) -> int:
    """Return the steps for frozen heads. Each sees fewer positives in a batch as classes are added, so needs more."""
    usual = 60 + 10 * num_classes
    return METHODS[settings.method].frozen_steps(settings.section(settings.method), usual)


def encoding_deadline(inputs: Inputs, encoder: keras.Model, count: int) -> float | None:
    """Return when the encoding must stop for the run to keep its time limit. It gets at least a quarter of that."""
    settings = inputs.settings
    if not (limit := settings.time_limit):
        return None
    afterwards = _closing_seconds(inputs, count)
    if settings.frozen.views:
        afterwards += settings.frozen.views / images_per_second(inputs.encoding(encoder))
    return max(inputs.began + limit - afterwards, monotonic() + limit / 4)


def _adapted_stage(
    inputs: Inputs, encoder: keras.Model, store: Store, dataset: Dataset, junk: np.ndarray | None, count: int
) -> AdaptedStage:
    """Make the stage, on a pool in which near-duplicates count once. A resumed run has the space that it began with."""
    cluster = current_cluster()
    features = whole_image_features(dataset.inputs[dataset.all_rows, :1])
    distinct = cluster.arrays_from_chief({"pool": distinct_pool(features, dataset.labeled.columns["label"])})
    earlier = cluster.arrays_from_chief(kept(inputs.run.adaptation) if inputs.record else {})
    dataset = dataset.with_pool_images((earlier or distinct)["pool"])
    views = second_views(inputs.encoding(encoder), store, dataset, inputs.keys, inputs.settings)
    adaptation = Adaptation.from_arrays(earlier) if earlier else None
    return AdaptedStage(inputs.settings, dataset, views, junk, count, inputs.devices, adaptation)


def _keep_adaptation(inputs: Inputs, stage: AdaptedStage, whole: Dataset) -> None:
    """Store the space beside the checkpoints, which mean nothing in one that another machine's rounding has turned."""
    run = inputs.run
    earlier = kept(run.adaptation)
    if earlier and np.array_equal(earlier["mean"], stage.adaptation.space.standardizer.mean):
        return
    if earlier and inputs.record and inputs.record.metadata:
        return  # A finished run's checkpoint can still restore its model, once the backbone is as it was.
    if Checkpoints(run.checkpoints).newest_step():
        cause = "the backbone's features have changed" if earlier else f"{run.adaptation} is missing or damaged"
        console.warn(f"{cause}, so the heads are trained again from step 0.")
        run.remove_checkpoints()
    used = set(stage.dataset.pool_keys)
    keep(
        run.adaptation,
        stage.adaptation.as_arrays() | {"pool": np.flatnonzero([key in used for key in whole.pool_keys])},
    )


def _cross_validate(
    inputs: Inputs, weights: Pretrained, stage: FrozenStage, count: int
) -> tuple[HeldOut | None, Findings]:
    """Return what cross-validation gives the threshold, and its findings. Warn of what it cannot vouch for."""
    settings, dataset = inputs.settings, stage.dataset
    labels, picked = dataset.labeled.columns["label"], dataset.labels_picked
    run = json.dumps(
        [request_of(settings), weights.digest, count, labels.tolist(), picked.tolist(), dataset.novel_count]
    ).encode()
    digest = hashlib.sha256(b"".join([run, *dataset.labeled_keys, *dataset.pool_keys])).hexdigest()
    result = stage.cross_validate(settings.novelty.folds, inputs.run.scratch / f"folds-{digest[:16]}")
    sets_threshold = settings.novelty.threshold == "calibrated" and not inputs.validation
    if result is None:
        if settings.novelty.folds and sets_threshold:
            console.warn(
                "no labelled image could be held out, or training without it diverged, so the threshold is the "
                "method's own and not calibrated."
            )
        return None, Findings()
    checked = {inputs.keys[path] for path in inputs.listing.checked}
    findings = cross_validation_findings(result.folds, stage.labeled_features, result.scores, dataset, checked)
    if unseen := findings["never_held_out"]:
        console.warn(
            f"these classes have only one distinct labelled image, so none could be held out: {', '.join(unseen)}. "
            f"Their accuracy is unknown{', and the threshold is a guess' if sets_threshold else ''}. "
            "Label a few more of each."
        )
    labeled = np.concatenate([fold.held_out for fold in result.folds])
    pool = np.concatenate([fold.held_out_pool for fold in result.folds])
    is_example = pool < dataset.novel_count
    held_out = HeldOut(
        labeled=labeled,
        closest=result.scores.argmax(axis=1),
        novelty=result.novelty,
        calibrating=result.calibrating,
        fair=picked[labeled] != "chosen",
        examples=pool[is_example],
        example_closest=result.pool_scores[is_example].argmax(axis=1),
        example_novelty=result.pool_novelty[is_example],
        pool_novelty=result.pool_novelty[~is_example],
        spread=result.spread,
        source="cross-validation",
        never_held_out=unseen,
    )
    files = {inputs.keys[path]: path for path in inputs.listing.novel if inputs.keys[path] not in checked}
    examples = [files.get(dataset.pool_keys[index]) for index in held_out.examples]
    findings["suspect_labels"] += suspect_examples(
        held_out, result.pool_scores[is_example], examples, dataset.class_names
    )
    return held_out, {"cross_validation": findings}


def _encode_images(
    inputs: Inputs, encoder: keras.Model, store: Store, deadline: float | None, allowed: set[bytes] | None
) -> Images:
    """Fill the feature cache. A resumed run keeps the pool that it began with, however the cache has changed."""
    keys = inputs.keys
    if inputs.record:
        allowed, deadline = inputs.run.image_keys_if_whole(), None
    pool = [path for path in inputs.listing.unlabeled if allowed is None or keys[path] in allowed]
    listing = replace(inputs.listing, unlabeled=pool)
    unreadable = encode(inputs.encoding(encoder), store, listing, keys, inputs.settings, deadline)
    reached = [path for path in pool if keys[path] in store or path in unreadable]
    return steps.gather_images(replace(listing, unlabeled=reached), keys, store, unreadable)


def _closing_seconds(inputs: Inputs, count: int) -> float:
    settings, listing = inputs.settings, inputs.listing
    images = len(listing.labeled) + min(len(listing.unlabeled), settings.frozen.pool_limit)
    return closing_seconds(settings, len(listing.class_names), images, count)


def classify_through_cache(
    inputs: Inputs, encoder: keras.Model, store: Store, heads: keras.Model, paths: list[Path]
) -> Results:
    """Classify files by their cached features, so that many runs on one test set encode it once."""
    listing = Listing(labeled=[], unlabeled=paths, test=[])
    keys = identify(listing)
    unreadable = encode(inputs.encoding(encoder), store, listing, keys, inputs.settings, None)
    return classify_stored(runner(heads, inputs.devices), paths, keys, store, unreadable)
