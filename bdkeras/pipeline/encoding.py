"""Filling the feature cache."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np

from bdkeras.backbones.pretrained import Pretrained
from bdkeras.data.cache import forget_misread, store_of
from bdkeras.data.dataset import Keys, read_batches
from bdkeras.data.listing import Listing
from bdkeras.data.store import Store, key_of
from bdkeras.networks.inference import Runner
from bdkeras.novelty.guard import junk_images
from bdkeras.settings.schema import Settings
from bdkeras.training.forecast import DAY
from bdscreen.common import console
from bdscreen.common.parallel import batched
from bdscreen.images.reading import Pixels

BATCHES_TO_TIME = 3
LONG_SECONDS = 1800


def feature_store(weights: Pretrained, settings: Settings, encoder: Any) -> Store:
    """Open the cache of this backbone's features, which all runs with the same image size and grid share."""
    return store_of(
        weights.digest,
        settings.data.resize,
        settings.image_size,
        settings.frozen.grid,
        tuple(encoder.output.shape[1:]),
        settings.data.rendering,
    )


def junk_tokens(run: Runner, store: Store) -> np.ndarray:
    """Return the tokens of the distance guard's junk images, which go through the cache like any others."""
    junk = junk_images(run.model.input.shape[1])
    keys = [key_of(image.tobytes()) for image in junk]
    if missing := store.lacking(keys):
        add = partial(_add_encoded, store, run, dict(zip(keys, junk, strict=True)))
        for batch in batched(missing, run.at_once):
            add(store.claim(batch))
        for batch in batched(store.lacking(missing), run.at_once):
            add(batch)
    return store.array()[store.rows_of(keys)]


def images_per_second(run: Runner) -> float:
    """Time the encoder on one batch, after another that pays for tracing."""
    images = np.zeros((run.at_once, *run.model.input.shape[1:]), np.uint8)
    run(images)
    began = monotonic()
    run(images)
    return len(images) / max(monotonic() - began, 1e-3)


def encode(
    run: Runner,
    store: Store,
    listing: Listing,
    keys: Keys,
    settings: Settings,
    deadline: float | None,
) -> dict[Path, str]:
    """Add the images that the store lacks: all the labelled ones, then the pool until `deadline`.

    The pool goes in the order of its hashes, so a part of it is a fair sample. Fits that run at the same time share
    the work batch by batch, and none waits for another. Returns the unreadable files.
    """
    labeled = dict.fromkeys(keys[path] for path, _ in listing.answered)
    forget_misread(store, ((key, path) for path, key in keys.items()))
    missing = store.lacking([*labeled, *sorted(keys[path] for path in listing.unlabeled)])
    size, resize = settings.image_size, settings.data.resize
    read = partial(
        read_batches, keys=keys, size=size, resize=resize, at_once=run.at_once, rendering=settings.data.rendering
    )
    reasons: dict[Path, str] = {}
    reached: list[bytes] = []
    # The clock and the progress after each of the first batches that were encoded here.
    marks: list[tuple[float, int]] = []
    with console.progress("Encoding", len(missing)) as advance:
        for batch in read(missing):
            if deadline and monotonic() > deadline and labeled.keys().isdisjoint(batch.keys):
                break
            reasons |= batch.unreadable
            reached += batch.images
            own = store.claim(batch.images)
            _add_encoded(store, run, batch.images, own)
            advance(len(batch.keys))
            if own and len(marks) <= BATCHES_TO_TIME:
                marks.append((monotonic(), len(reached)))
                if len(marks) > BATCHES_TO_TIME:
                    # The first batch pays for tracing, so the timing starts at its end.
                    (began, before), (now, done) = marks[0], marks[-1]
                    seconds = (now - began) / (done - before) * len(missing)
                    _announce(len(missing), len(set(keys.values())) - len(missing), seconds, deadline)
        # Each other fit, alive or not, owes at most one batch. To encode it here costs no more than to wait for it.
        for batch in read(store.lacking(reached)):
            reasons |= batch.unreadable
            _add_encoded(store, run, batch.images, list(batch.images))
    return {path: reasons[path] for path in keys if path in reasons}


def _add_encoded(store: Store, run: Runner, images: Mapping[bytes, Pixels], keys: list[bytes]) -> None:
    if keys:
        store.add(keys, run(np.stack([images[key] for key in keys])))


def _announce(new: int, cached: int, seconds: float, deadline: float | None) -> None:
    console.say(
        f"Encoding {console.counted(new, 'new image')} will take about {console.duration(seconds)} "
        f"({cached:,} are in the cache already)."
    )
    advice = "To use only the part of the pool that fits, stop and add --time-limit. Nothing is encoded twice."
    if deadline is None and seconds > DAY:
        console.warn(f"that is over a day. {advice}")
    elif deadline is None and seconds > LONG_SECONDS:
        console.say(advice)
