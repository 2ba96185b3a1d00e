"""A pool as `suggest` sees it: through a trained model, or through a pretrained backbone alone."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bdkeras.data.dataset import Keys
from bdkeras.data.labels import NONE_OF_THESE
from bdkeras.data.listing import Listing
from bdkeras.evaluation.cached_model import outputs_for
from bdkeras.novelty.neighbors import ROWS_AT_ONCE, unit_length
from bdkeras.novelty.picking import doubts, places_by_a_model, places_without_a_model
from bdkeras.novelty.space import summaries_of
from bdkeras.runtime import keras_defaults
from bdkeras.settings.schema import Settings
from bdscreen.common import console
from bdscreen.common.errors import Error
from bdscreen.images.reading import Unreadable
from bdscreen.model.file import ModelFile, Outputs
from bdscreen.model.sessions import Device


@dataclass(frozen=True)
class Seen:
    """The readable images, in the order that they were given in, with what `novelty.picking.pick` needs of each.

    `outputs` are the model's, and are empty if there is none.
    """

    paths: list[Path]
    places: np.ndarray
    looks: np.ndarray
    doubt: np.ndarray
    outputs: list[Outputs]


def seen_by_model(model: ModelFile, keys: Keys, labels: dict[Path, str]) -> Seen:
    """Run a model on the images, from the feature cache where it can. Some of them have `labels`."""
    results = dict(zip(keys, outputs_for(model, keys, "Classifying"), strict=True))
    paths = _readable(keys, {path: result.reason for path, result in results.items() if isinstance(result, Unreadable)})
    outputs = [result for result in results.values() if not isinstance(result, Unreadable)]
    stacked = {name: np.stack([image[name] for image in outputs]).astype(np.float32) for name in outputs[0]}
    embeddings = stacked["embedding"]
    places = places_by_a_model(embeddings)
    labeled = [row for row, path in enumerate(paths) if path in labels]
    is_example = np.array([labels[paths[row]] == NONE_OF_THESE for row in labeled], bool)
    beside_examples = is_example[(places @ places[labeled].T).argmax(axis=1)] if is_example.any() else np.False_
    doubt = doubts(stacked["scores"], stacked["novelty"] > model.metadata.threshold, np.asarray(beside_examples))
    return Seen(paths, places, unit_length(stacked.get("whole_image", embeddings)), doubt, outputs)


def seen_by_backbone(settings: Settings, keys: Keys, device: Device) -> Seen:
    """Encode the images into the cache that `fit` will read, unless they are there already."""
    weights, grid = settings.pretrained_weights(), settings.frozen.grid
    with keras_defaults():
        from bdkeras.backbones.encoder import load_encoder
        from bdkeras.devices.choosing import choose_devices
        from bdkeras.networks.encoder_runner import encoder_runner
        from bdkeras.pipeline.encoding import encode, feature_store

        devices = choose_devices(settings.train, device)
        with devices.scope(), devices.failures_explained():
            encoder = load_encoder(weights, settings.image_size, grid, earlier_blocks=True)
            store = feature_store(weights, settings, encoder)
            listing = Listing(labeled=[], unlabeled=list(keys), test=[])
            paths = _readable(keys, encode(encoder_runner(encoder, devices), store, listing, keys, settings, None))
    rows = store.rows_of([keys[path] for path in paths])
    batches = np.split(rows, range(ROWS_AT_ONCE, len(rows), ROWS_AT_ONCE))
    summaries = np.concatenate([summaries_of(store.array()[batch], grid) for batch in batches])
    return Seen(paths, places_without_a_model(summaries), unit_length(summaries[:, 0]), np.ones(len(paths)), [])


def _readable(keys: Keys, reasons: dict[Path, str]) -> list[Path]:
    console.warn_unreadable({str(path): reason for path, reason in reasons.items()})
    paths = [path for path in keys if path not in reasons]
    if len(paths) < 2:
        raise Error("Fewer than two of the images can be read, so there is nothing to pick from.")
    return paths
