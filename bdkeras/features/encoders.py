"""Opening the cache of a pretrained backbone that runs in Keras."""

from dataclasses import replace
from functools import lru_cache

import keras

from bdkeras.backbones.encoder import load_encoder, with_patches
from bdkeras.backbones.family import Pretrained
from bdkeras.data.cache import patch_store_beside, store_of
from bdkeras.devices.base import Devices
from bdkeras.features.cache import FeatureCache
from bdkeras.networks.encoder_runner import encoder_runner
from bdkeras.patches import patch_width
from bdkeras.settings.schema import Settings


def open_encoder(weights: Pretrained, settings: Settings, devices: Devices) -> tuple[keras.Model, FeatureCache]:
    """Return a frozen encoder and its cache, which all runs that read images in the same way share."""
    size, grid, data = settings.image_size, settings.frozen.grid, settings.data
    encoder = _loaded(weights, size, grid, bool(devices.gpus))
    store = store_of(weights.digest, data.resize, size, grid, tuple(encoder.output.shape[1:]), data.rendering)
    run = encoder_runner(encoder, devices)
    return encoder, FeatureCache(store, run, run.at_once, size, data.resize, data.rendering)


def open_with_patches(
    encoder: keras.Model, cache: FeatureCache, weights: Pretrained, grid: int, devices: Devices
) -> tuple[keras.Model, FeatureCache] | None:
    """Return the same encoder and cache with the patches added, or None if the backbone gives none."""
    if (extended := with_patches(encoder, weights, grid)) is None:
        return None
    (token_count, width), run = cache.store.shape, encoder_runner(extended, devices)
    patch_store = patch_store_beside(cache.store, extended.output.shape[1] - token_count, patch_width(width))
    return extended, replace(cache, encode=run, at_once=run.at_once, patch_store=patch_store)


@lru_cache(maxsize=1)
def _loaded(weights: Pretrained, image_size: int, grid: int, on_gpu: bool) -> keras.Model:
    """Load an encoder once for a benchmark's many fits. Its weights stay on their device, so that is in the key."""
    return load_encoder(weights, image_size, grid)
