"""Encoding a weak view of some images. What differs between an image and its view says nothing about its class."""

import numpy as np

from bdkeras.augment.views import PixelViews
from bdkeras.data.cache import forget_misread
from bdkeras.data.dataset import Dataset, Keys, read_batches
from bdkeras.data.store import Store, key_of
from bdkeras.networks.inference import Runner
from bdkeras.novelty.adaptation import Views
from bdkeras.novelty.space import summaries_of
from bdkeras.settings.data import WEAK_VIEW_SETTINGS, AugmentSettings
from bdkeras.settings.schema import Settings
from bdscreen.common import console


def second_views(run: Runner, store: Store, dataset: Dataset, keys: Keys, settings: Settings) -> Views:
    """Return the views of `frozen.views` images: the pool's first, and labelled ones if the pool has too few.

    A view follows from its image's content and the `augment` settings, so it is cached like any image.
    """
    image_keys = dataset.labeled_keys + dataset.pool_keys
    chosen = np.sort(np.roll(np.arange(len(image_keys)), -len(dataset.labeled_keys))[: settings.frozen.views])
    augment = AugmentSettings(**settings.augment.model_dump(include=WEAK_VIEW_SETTINGS))
    recipe = augment.model_dump_json(include=WEAK_VIEW_SETTINGS).encode()
    view_key = {image_keys[image]: key_of(image_keys[image] + recipe) for image in chosen}

    forget_misread(store, ((view_key[key], path) for path, key in keys.items() if key in view_key))
    lacking = set(store.lacking(view_key.values()))
    if missing := [key for key in view_key if view_key[key] in lacking]:
        make_view = PixelViews(augment)
        with console.progress("Encoding second views", len(missing)) as advance:
            data = settings.data
            for batch in read_batches(missing, keys, settings.image_size, data.resize, run.at_once, data.rendering):
                if batch.images:
                    draws = [np.random.default_rng(list(key)).random(make_view.draws_per_image) for key in batch.images]
                    views = make_view("weak", np.stack(list(batch.images.values())), np.array(draws, np.float32))
                    store.add([view_key[key] for key in batch.images], run(np.asarray(views).astype(np.uint8)))
                advance(len(batch.keys))

    # A file that has gone since it was cached has no view.
    viewed = np.array([image for image in chosen if view_key[image_keys[image]] in store], int)
    tokens = store.array()[store.rows_of([view_key[image_keys[image]] for image in viewed])]
    return Views(viewed, summaries_of(tokens, settings.frozen.grid))
