"""A run's images: identified by content, decoded once, and laid out as streams."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from bdkeras.data.batches import STREAMS, Sampling, Stream
from bdkeras.data.conflicts import require_one_label_each
from bdkeras.data.labels import Picked, with_draws_recognized
from bdkeras.data.listing import Listing, class_numbers
from bdkeras.data.store import Store
from bdscreen.common import console
from bdscreen.common.content import content_key, key_of
from bdscreen.common.errors import Error
from bdscreen.common.parallel import batched, map_ahead
from bdscreen.images.reading import Pixels, ResizeRule, Unreadable, read_image
from bdscreen.images.rendering import AUTOMATIC, Rendering

# Each file's content key: a hash of its bytes.
Keys = dict[Path, bytes]

IMAGES_PER_WRITE = 64
FILES_PER_HASHING_TASK = 64


@dataclass(frozen=True)
class Dataset:
    """A run's labelled and unlabelled images, ready to be drawn in batches.

    `inputs` is the store's array, of pixels or of features, and the streams hold row numbers of it.
    The lists of paths and keys are in the streams' order. The pool starts with `novel_count` examples of "none of
    these". `picked` tells, by their keys, how they and the labelled images were picked, and `checked` which
    of them were confirmed.
    """

    inputs: np.ndarray
    class_names: list[str]
    labeled: Stream
    unlabeled: Stream
    labeled_paths: list[Path] = field(default_factory=list)
    labeled_keys: list[bytes] = field(default_factory=list)
    pool_keys: list[bytes] = field(default_factory=list)
    novel_count: int = 0
    picked: Mapping[bytes, Picked] = field(default_factory=dict)
    checked: frozenset[bytes] = frozenset()

    @property
    def labels_picked(self) -> np.ndarray:
        """How each labelled image was picked."""
        return np.array([self.picked.get(key, "given") for key in self.labeled_keys])

    @property
    def pool_size(self) -> int:
        """The number of pool images that are not examples of "none of these"."""
        return len(self.unlabeled.rows) - self.novel_count

    @property
    def class_counts(self) -> np.ndarray:
        """The number of labelled images in each class."""
        return np.bincount(self.labeled.columns["label"], minlength=len(self.class_names))

    @property
    def all_rows(self) -> np.ndarray:
        """The rows of the labelled images, followed by those of the pool."""
        return np.concatenate([self.labeled.rows, self.unlabeled.rows])

    def streams(self, pool_includes_labeled: bool, declared: Mapping[str, Sampling] = STREAMS) -> dict[str, Stream]:
        """Return the `declared` streams, by name. One of novel examples is left out if there are none.

        The labelled images join the pool if `pool_includes_labeled` is set, or if it would be empty.
        """
        labeled, pool = self.labeled, self.unlabeled
        rows = np.concatenate([pool.rows, labeled.rows])
        sources = {"labeled": labeled, "pool": pool}
        sources["all"] = Stream(rows, {"is_labeled": (np.arange(len(rows)) >= len(pool.rows)).astype(np.float32)})
        if pool_includes_labeled or not len(pool.rows):
            columns = {name: np.concatenate([values, labeled.columns[name]]) for name, values in pool.columns.items()}
            sources["pool"] = Stream(rows, columns)
        if self.novel_count:
            sources["novel"] = Stream(pool.rows[: self.novel_count])

        streams = {}
        for name, sampling in declared.items():
            if source := sources.get(sampling.source):
                index = {"index": np.arange(len(source.rows), dtype=np.int32)} if sampling.indexed else {}
                streams[name] = Stream(source.rows, {**source.columns, **index}, sampling.balanced)
        return streams

    def with_pool(self, limit: int) -> "Dataset":
        """Return the dataset with its first `limit` pool images: a fair sample, as they are ordered by hash."""
        end = self.novel_count + limit
        return replace(self, unlabeled=Stream(self.unlabeled.rows[:end]), pool_keys=self.pool_keys[:end])

    def with_pool_images(self, chosen: np.ndarray) -> "Dataset":
        """Return the dataset with the pool images at these indices, and with every example of "none of these"."""
        chosen = np.union1d(np.arange(self.novel_count), chosen).astype(int)
        keys = [self.pool_keys[index] for index in chosen]
        return replace(self, unlabeled=Stream(self.unlabeled.rows[chosen]), pool_keys=keys)

    def read_from(self, store: Store) -> "Dataset":
        """Return the same images and columns, as another store holds them."""
        require_all_read(store, self.labeled_keys + self.pool_keys)
        labeled = replace(self.labeled, rows=store.rows_of(self.labeled_keys))
        unlabeled = replace(self.unlabeled, rows=store.rows_of(self.pool_keys))
        return replace(self, inputs=store.array(), labeled=labeled, unlabeled=unlabeled)


def require_all_read(store: Store, keys: Iterable[bytes]) -> None:
    """Raise an Error if the store lacks any of the images that an earlier stage of the run has used."""
    if lost := store.lacking(keys):
        raise Error(
            f"{console.counted(len(lost), 'training image')} changed or became unreadable after the run began. "
            "Put back what was there and run the same command again, or add --overwrite to go on without."
        )


def identify(listing: Listing) -> Keys:
    """Return the content key of every labelled and unlabelled file."""
    return content_keys([path for path, _ in listing.answered] + listing.unlabeled)


def content_keys(files: Iterable[Path]) -> Keys:
    """Return the content key of each file, in their order."""

    def keys_of(batch: list[Path]) -> Keys:
        return {path: content_key(path) for path in batch}

    paths = list(dict.fromkeys(files))
    keys: Keys = {}
    with console.progress("Checking files", len(paths)) as advance:
        for batch in map_ahead(keys_of, batched(paths, FILES_PER_HASHING_TASK)):
            keys |= batch
            advance(len(batch))
    return keys


def fingerprint(listing: Listing, keys: Keys, unreadable: Iterable[str]) -> str:
    """Return a hash that is the same for the same images and labels, whatever the files are called.

    The files whose keys, in hex, are in `unreadable` do not count.
    """
    skipped = set(map(bytes.fromhex, unreadable))
    answers = [*listing.answered, *listing.picked.items(), *((path, "checked") for path in listing.checked)]
    labeled = {keys[path] + ascii(label).encode() for path, label in answers if keys[path] not in skipped}
    pool = {keys[path] for path in listing.unlabeled} - skipped
    test = [content_key(path) + ascii(label).encode() for path, label in listing.test + listing.other_test]
    digest = hashlib.sha256()
    for entry in [*sorted(labeled), b"pool", *sorted(pool), *sorted(test)]:
        digest.update(entry)
    return digest.hexdigest()


def content_fingerprint(paths: Iterable[Path]) -> str | None:
    """Return a hash that is the same for the same images, whatever they are called; or None for no images."""
    keys = sorted(map(content_key, paths))
    return hashlib.sha256(b"".join(keys)).hexdigest() if keys else None


@dataclass(frozen=True)
class ReadBatch:
    """Some content keys, the images of those that could be read, and the reason for each file that could not."""

    keys: list[bytes]
    images: dict[bytes, Pixels]
    unreadable: dict[Path, str]


def read_batches(
    wanted: list[bytes], keys: Keys, size: int, resize: ResizeRule, at_once: int, rendering: Rendering = AUTOMATIC
) -> Iterator[ReadBatch]:
    """Yield the images of the `wanted` keys, `at_once` at a time, while the next two batches are decoded.

    Each is decoded from bytes that have its key. If its file has changed or gone, a copy's are tried.
    """
    copies: dict[bytes, list[Path]] = {key: [] for key in wanted}
    for path, key in keys.items():
        if key in copies:
            copies[key].append(path)

    def read(key: bytes) -> tuple[bytes, Pixels | None, dict[Path, str]]:
        reasons: dict[Path, str] = {}
        for path in copies[key]:
            image = read_image(path, size, resize, lambda content: key_of(content) == key, rendering)
            if not isinstance(image, Unreadable):
                return key, image, reasons
            reasons[path] = image.reason
        return key, None, reasons

    for batch in batched(map_ahead(read, wanted, ahead=max(IMAGES_PER_WRITE, 2 * at_once)), at_once):
        yield ReadBatch(
            keys=[key for key, _, _ in batch],
            images={key: image for key, image, _ in batch if image is not None},
            unreadable={path: reason for _, _, reasons in batch for path, reason in reasons.items()},
        )


def decode(
    keys: Keys, store: Store, size: int, resize: ResizeRule, rendering: Rendering = AUTOMATIC
) -> dict[Path, str]:
    """Add the images that the store lacks, and return the reason for each file that cannot be read."""
    missing = store.lacking(keys.values())
    reasons: dict[Path, str] = {}
    with console.progress("Reading images", len(missing)) as advance:
        for batch in read_batches(missing, keys, size, resize, IMAGES_PER_WRITE, rendering):
            reasons |= batch.unreadable
            store.add(list(batch.images), np.array(list(batch.images.values())))
            advance(len(batch.keys))
    return {path: reasons[path] for path in keys if path in reasons}


def is_readable(path: Path, rendering: Rendering = AUTOMATIC) -> bool:
    """Tell whether a file gives pixels."""
    return not isinstance(read_image(path, 1, "stretch", rendering=rendering), Unreadable)


def without_contradictions(listing: Listing, keys: Keys) -> Listing:
    """Leave out, with a warning, the images that are labelled as two classes. CIFAR-100 has some."""
    labels: dict[bytes, set[str]] = defaultdict(set)
    for path, label in listing.labeled:
        labels[keys[path]].add(label)
    dropped = {keys[path] for path, _ in listing.labeled if len(labels[keys[path]]) > 1 and is_readable(path)}
    if dropped:
        pairs = sorted({" and ".join(sorted(labels[key])) for key in dropped})
        console.warn(
            f"left out {console.counted(len(dropped), 'labelled image')} that the data set has under more than one "
            f"class: {'; '.join(pairs[: console.NAMED_AT_MOST])}."
        )
    return replace(listing, labeled=[(path, label) for path, label in listing.labeled if keys[path] not in dropped])


def check_labels(listing: Listing, keys: Keys, rendering: Rendering = AUTOMATIC) -> None:
    """Refuse images with two labels, and a class with no readable image, before any slow work."""
    require_one_label_each(listing.answered, keys.__getitem__, rendering)
    usable: set[str] = set()
    failures: dict[str, str] = {}
    for path, label in listing.labeled:
        if label not in usable:
            if isinstance(image := read_image(path, 1, "stretch", rendering=rendering), Unreadable):
                failures.setdefault(label, f"{path}: {image.reason}")
            else:
                usable.add(label)
    for name in listing.class_names:
        if name not in usable:
            raise Error(f"The class '{name}' has no readable image. The first is {failures[name]}.")


def assemble(listing: Listing, keys: Keys, store: Store) -> Dataset:
    """Return the dataset of a listing's images that are in the store. Copies of an image count once.

    The order goes by content, so renaming files does not change a run.
    """
    entries = sorted((keys[path], path, label) for path, label in listing.labeled if keys[path] in store)
    labeled = {key: (path, label) for key, path, label in entries}
    if emptied := {label for _, label in listing.labeled} - {label for _, _, label in entries}:
        raise Error(f"Every image of the class '{min(emptied)}' changed or became unreadable after the run began.")
    labels = class_numbers([label for _, label in labeled.values()], listing.class_names)
    novel = sorted({keys[path] for path in listing.novel if keys[path] in store})
    whole_pool = {keys[path] for path in listing.unlabeled if keys[path] in store}
    pool_keys = novel + sorted(whole_pool - labeled.keys() - set(novel))
    picked: dict[bytes, Picked] = dict.fromkeys([*labeled, *novel], "given")
    picked |= {keys[path]: how for path, how in listing.picked.items()}
    return Dataset(
        store.array(),
        listing.class_names,
        labeled=Stream(store.rows_of(list(labeled)), {"label": labels}),
        unlabeled=Stream(store.rows_of(pool_keys)),
        labeled_paths=[path for path, _ in labeled.values()],
        labeled_keys=list(labeled),
        pool_keys=pool_keys,
        novel_count=len(novel),
        picked=with_draws_recognized(picked, whole_pool),
        checked=frozenset(keys[path] for path in listing.checked),
    )
