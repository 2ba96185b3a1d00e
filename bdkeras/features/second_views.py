"""Encoding a weak view of some images. What differs between an image and its view says nothing about its class."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bdkeras.augment.views import PixelViews
from bdkeras.data.dataset import Dataset, Keys, ReadBatch
from bdkeras.data.store import key_of
from bdkeras.features.cache import FeatureCache
from bdkeras.settings.data import WEAK_VIEW_SETTINGS, AugmentSettings
from bdkeras.settings.schema import Settings


def second_views(cache: FeatureCache, dataset: Dataset, files: Keys, settings: Settings) -> dict[int, np.ndarray]:
    """Return the tokens of `frozen.views` views, by their image's index: the pool's, and labelled ones if need be.

    A view follows from its image's content and the `augment` settings, so it is cached like any image.
    """
    image_keys = dataset.labeled_keys + dataset.pool_keys
    chosen = np.sort(np.roll(np.arange(len(image_keys)), -len(dataset.labeled_keys))[: settings.frozen.views])
    augment = AugmentSettings(**settings.augment.model_dump(include=WEAK_VIEW_SETTINGS))
    recipe = augment.model_dump_json(include=WEAK_VIEW_SETTINGS).encode()
    image_of = {key_of(image_keys[image] + recipe): int(image) for image in chosen}

    def read(view_keys: list[bytes]) -> Iterator[ReadBatch]:
        make_view = PixelViews(augment)
        for batch in cache.read([image_keys[image_of[key]] for key in view_keys], files):
            if batch.images:
                draws = [np.random.default_rng(list(key)).random(make_view.draws_per_image) for key in batch.images]
                views = make_view("weak", np.stack(list(batch.images.values())), np.array(draws, np.float32))
                keys = [key_of(key + recipe) for key in batch.images]
                yield replace(batch, images=dict(zip(keys, np.asarray(views).astype(np.uint8), strict=True)))

    cache.fill(image_of, read, "Encoding second views")
    # A file that has gone since it was cached has no view.
    return {image: cache.tokens_of([key])[0] for key, image in image_of.items() if key in cache.store}
