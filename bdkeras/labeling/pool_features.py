"""A pool as `suggest` sees it: through a trained model, or through a pretrained backbone alone."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bdkeras.data.dataset import Keys
from bdkeras.data.labels import NONE_OF_THESE
from bdkeras.data.results import readable
from bdkeras.features.cache import say_forecast
from bdkeras.features.cached_model import outputs_for
from bdkeras.features.tokens import pooled_features
from bdkeras.labeling.candidates import Strangeness, candidates, say_time_to_rank
from bdkeras.labeling.picking import nearly_flagged, smoothed_embeddings, uncertainties
from bdkeras.runtime import keras_defaults
from bdkeras.screener.components import Components, whitened_among_neighbors
from bdkeras.screener.config import ScreenerConfig
from bdkeras.screener.layer_weights import layer_weights
from bdkeras.settings.schema import Settings
from bdkeras.vectors import ROWS_AT_ONCE, unit_length
from bdscreen.common import console
from bdscreen.common.errors import Error
from bdscreen.common.parallel import batched
from bdscreen.model.file import ModelFile, Outputs
from bdscreen.model.sessions import Device

# Before there are labels: the ratio of the layer weights, the principal components, and the images that count as alike.
LAYER_RATIO, DIMENSIONS, NEIGHBORS = 0.55, 128, 5


@dataclass(frozen=True)
class Seen:
    """The readable images, in the order that they were given in, with what `pick` needs of each.

    `outputs` are the model's, and are empty if there is none. `strangeness` is there only if these images were
    sifted from a larger pool.
    """

    paths: list[Path]
    embeddings: np.ndarray
    features: np.ndarray
    uncertainty: np.ndarray
    outputs: list[Outputs]
    weights: np.ndarray | None = None
    strangeness: np.ndarray | None = None


def seen_by_model(model: ModelFile, done: Keys, labels: dict[Path, str], sample: Keys, rest: Keys) -> Seen:
    """Run a model on the images that are `done` and on a fair `sample` of the pool, from the cache where it can.

    Of the `rest` of the pool, only the images that stand out are kept, in memory and in the cache.
    """
    if rest:
        say_time_to_rank(model, list(rest))
    results = readable(outputs_for(model, done | sample, "Classifying"))
    _two_or_more(list(results))
    weight_of: dict[Path, float] = {}
    if rest:
        strangeness = Strangeness.of(model.metadata.threshold, results, labels)
        weight_of = candidates(model, {path: results[path] for path in sample if path in results}, rest, strangeness)
        # They are run again, so that they have the same outputs as the sample, rounded in the same way.
        results |= readable(outputs_for(model, {path: rest[path] for path in weight_of if path in rest}, "Classifying"))
    paths, outputs = list(results), list(results.values())
    weights = np.array([weight_of.get(path, 1.0) for path in paths])
    stacked = {name: np.stack([image[name] for image in outputs]).astype(np.float32) for name in outputs[0]}
    embeddings = smoothed_embeddings(stacked["embedding"])
    labeled = [row for row, path in enumerate(paths) if path in labels]
    is_example = np.array([labels[paths[row]] == NONE_OF_THESE for row in labeled], bool)
    beside_examples = is_example[(embeddings @ embeddings[labeled].T).argmax(axis=1)] if is_example.any() else np.False_
    flagged = stacked["novelty"] > model.metadata.threshold
    uncertainty = uncertainties(stacked["scores"], flagged, np.asarray(beside_examples))
    if model.has_map or len(model.metadata.class_names) == 1:
        nearly = nearly_flagged(stacked["novelty"], weights)
        uncertainty = np.where(flagged, uncertainty, np.maximum(uncertainty, nearly))
    features = stacked.get("whole_image", stacked["embedding"])
    return Seen(paths, embeddings, features, uncertainty, outputs, weights, strangeness(outputs) if rest else None)


def seen_by_backbone(settings: Settings, keys: Keys, device: Device) -> Seen:
    """Encode the images into the cache that `fit` will read, unless they are there already."""
    weights, config = settings.pretrained_weights(), ScreenerConfig.of(settings)
    with keras_defaults():
        from bdkeras.devices.choosing import choose_devices
        from bdkeras.features.encoders import open_encoder

        devices = choose_devices(settings.train, device)
        with devices.scope(), devices.failures_explained():
            _, cache = open_encoder(weights, settings, devices)
            unreadable = cache.add_files(keys, forecast=say_forecast)
    console.warn_unreadable(unreadable)
    paths = _two_or_more([path for path in keys if path not in unreadable])
    batches = batched((keys[path] for path in paths), ROWS_AT_ONCE)
    pooled = np.concatenate([pooled_features(cache.tokens_of(batch), config.grid) for batch in batches])
    return Seen(paths, _unsupervised_embeddings(config, pooled), pooled[:, 0], np.ones(len(paths)), [])


def _unsupervised_embeddings(config: ScreenerConfig, pooled: np.ndarray) -> np.ndarray:
    """Return unit vectors for some images' pooled features, by a small projection that needs no labels."""
    small = config.distance.model_copy(update={"dimensions": DIMENSIONS})
    weights = layer_weights(small, LAYER_RATIO, pooled.shape[1] // 2)
    images = Components.of(small, pooled, np.zeros(len(pooled), int), weights)
    return whitened_among_neighbors(unit_length(images.coordinates), NEIGHBORS)


def _two_or_more(paths: list[Path]) -> list[Path]:
    if len(paths) < 2:
        raise Error("Fewer than two of the images can be read, so there is nothing to pick from.")
    return paths
