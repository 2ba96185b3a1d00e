"""A run's images: identified by content, decoded once, and laid out as streams."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bdkeras.data.listing import Listing
from bdkeras.data.schedule import Stream
from bdkeras.data.store import Store, content_key
from bdkeras.metrics import class_numbers
from bdscreen import console
from bdscreen.errors import Error
from bdscreen.parallel import batched, map_ahead
from bdscreen.reading import ResizeRule, Unreadable, read_image

Keys = dict[Path, bytes]

IMAGES_PER_WRITE = 64


@dataclass(frozen=True)
class Dataset:
    """`inputs` is the store's array, and the streams hold rows of it."""

    inputs: np.ndarray
    class_names: list[str]
    labeled: Stream
    unlabeled: Stream

    @property
    def class_counts(self) -> np.ndarray:
        return np.bincount(self.labeled.columns["label"], minlength=len(self.class_names))

    def streams(self, pool_includes_labeled: bool) -> dict[str, Stream]:
        pool = self.unlabeled.rows
        if pool_includes_labeled or not len(pool):
            pool = np.concatenate([pool, self.labeled.rows])
        return {"labeled": self.labeled, "unlabeled": Stream(pool)}


def identify(listing: Listing) -> Keys:
    """Hash every training file."""
    paths = list(dict.fromkeys([*(path for path, _ in listing.labeled), *listing.unlabeled]))
    keys: Keys = {}
    with console.progress("Checking files", len(paths)) as advance:
        for batch in map_ahead(lambda batch: {path: content_key(path) for path in batch}, batched(paths, 64)):
            keys |= batch
            advance(len(batch))
    return keys


def fingerprint(listing: Listing, keys: Keys, unreadable: Iterable[str]) -> str:
    """The same for the same images and labels, whatever they are called. `unreadable` keys, in hex, do not count."""
    skipped = set(map(bytes.fromhex, unreadable))
    digest = hashlib.sha256()
    labeled = {keys[path] + ascii(label).encode() for path, label in listing.labeled if keys[path] not in skipped}
    for entry in [*sorted(labeled), b"pool", *sorted({keys[path] for path in listing.unlabeled} - skipped)]:
        digest.update(entry)
    return digest.hexdigest()


def decode(keys: Keys, store: Store, size: int, resize: ResizeRule) -> dict[Path, str]:
    """Add the images that the store lacks. Returns the reason for each file that cannot be read."""
    missing = {key: path for path, key in keys.items() if key not in store}
    reasons: dict[bytes, str] = {}
    images = map_ahead(lambda path: read_image(path, size, resize), missing.values())
    with console.progress("Reading images", len(missing)) as advance:
        for batch in batched(zip(missing, images, strict=True), IMAGES_PER_WRITE):
            reasons |= {key: image.reason for key, image in batch if isinstance(image, Unreadable)}
            if readable := {key: image for key, image in batch if not isinstance(image, Unreadable)}:
                store.add(list(readable), np.stack(list(readable.values())))
            advance(len(batch))
    return {path: reasons[key] for path, key in keys.items() if key in reasons}


def assemble(listing: Listing, keys: Keys, store: Store) -> Dataset:
    """Copies of an image count once. The order goes by content, so renaming files does not change a run."""
    class_names = listing.class_names
    labeled: dict[bytes, tuple[Path, str]] = {}
    for path, label in listing.labeled:
        if keys[path] in store:
            first_path, first_label = labeled.setdefault(keys[path], (path, label))
            if first_label != label:
                copy = "" if first_path == path else f" (as its copy {path})"
                raise Error(f"{first_path} is labelled both '{first_label}' and '{label}'{copy}. Keep one label.")
    present = {label for _, label in labeled.values()}
    for name in class_names:
        if name not in present:
            raise Error(f"The class '{name}' has no readable image.")
    labeled_keys = sorted(labeled)
    labels = class_numbers([labeled[key][1] for key in labeled_keys], class_names)
    pool_keys = sorted({keys[path] for path in listing.unlabeled if keys[path] in store} - labeled.keys())
    return Dataset(
        store.array(),
        class_names,
        labeled=Stream(store.rows_of(labeled_keys), {"label": labels}),
        unlabeled=Stream(store.rows_of(pool_keys)),
    )
