"""Filling a store of features. Files and decoded images all go through `FeatureCache.fill`."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

import numpy as np

from bdkeras.data.dataset import Keys, ReadBatch, read_batches
from bdkeras.data.store import Store
from bdkeras.patches import as_bytes, with_patches
from bdscreen.common import console
from bdscreen.common.parallel import batched
from bdscreen.images.reading import Pixels, ResizeRule
from bdscreen.images.rendering import Rendering

BATCHES_TO_TIME = 3

# Takes the number of images to encode, and the seconds that they will take.
Forecast = Callable[[int, float], None]


@dataclass(frozen=True)
class FeatureCache:
    """A store, with the encoder whose tokens it holds and the way in which that reads images.

    Attributes:
        encode: Takes up to `at_once` images, (N, size, size, 3) in uint8, to their tokens.
        patch_store: Under a local score, the store of the patches, which `encode` gives after the tokens.
    """

    store: Store
    encode: Callable[[Pixels], np.ndarray]
    at_once: int
    size: int
    resize: ResizeRule
    rendering: Rendering
    patch_store: Store | None = None

    def __contains__(self, key: bytes) -> bool:
        return all(key in store for store in self._stores)

    def __getitem__(self, key: bytes) -> np.ndarray:
        """Return what `encode` gave for an image."""
        return with_patches(self.store[key], self.patch_store[key]) if self.patch_store else self.store[key]

    @property
    def _stores(self) -> list[Store]:
        """The stores, in the order in which they are written."""
        return [self.store, self.patch_store] if self.patch_store else [self.store]

    def _lacking(self, keys: Iterable[bytes]) -> list[bytes]:
        wanted = list(dict.fromkeys(keys))
        missing = {key for store in self._stores for key in store.lacking(wanted)}
        return [key for key in wanted if key in missing]

    def tokens_of(self, keys: Sequence[bytes]) -> np.ndarray:
        """Return the stored tokens of some images."""
        return self.store.array()[self.store.rows_of(keys)]

    def patches_of(self, keys: Sequence[bytes]) -> np.ndarray:
        """Return their stored patches."""
        assert self.patch_store
        return np.stack([self.patch_store[key] for key in keys])

    def read(self, wanted: list[bytes], files: Keys) -> Iterator[ReadBatch]:
        """Decode some of the files, as the encoder takes them."""
        return read_batches(wanted, files, self.size, self.resize, self.at_once, self.rendering)

    def add_files(
        self,
        files: Keys,
        first: Collection[bytes] = (),
        deadline: float | None = None,
        forecast: Forecast | None = None,
    ) -> dict[Path, str]:
        """Add the files that the store lacks, and return the reason for each that cannot be read.

        After the `first` images, it stops at the `deadline`. The others go in the order of their hashes, so any part
        of them is a fair sample.
        """
        needed = set(first)

        def in_time(wanted: list[bytes]) -> Iterator[ReadBatch]:
            for batch in self.read(wanted, files):
                if deadline and monotonic() > deadline and needed.isdisjoint(batch.keys):
                    return
                needed.update(batch.keys)
                yield batch

        reasons = self.fill([*first, *sorted(files.values())], in_time, "Encoding", forecast)
        return {path: reasons[path] for path in files if path in reasons}

    def add_images(self, keys: Iterable[bytes], pixels_of: Callable[[bytes], Pixels], doing: str = "Encoding") -> None:
        """Add the images that the store lacks, of some that are decoded already."""

        def batches(wanted: list[bytes]) -> Iterator[ReadBatch]:
            for batch in batched(wanted, self.at_once):
                yield ReadBatch(batch, {key: pixels_of(key) for key in batch}, {})

        self.fill(keys, batches, doing)

    def fill(
        self,
        keys: Iterable[bytes],
        read: Callable[[list[bytes]], Iterator[ReadBatch]],
        doing: str,
        forecast: Forecast | None = None,
    ) -> dict[Path, str]:
        """Encode and store what `read` gives for the keys that the store lacks. Return the unreadable files.

        Commands that run at the same time share the work batch by batch, and none waits for another.
        """
        if not (missing := self._lacking(keys)):
            return {}
        reasons: dict[Path, str] = {}
        reached: list[bytes] = []
        # The clock and the progress after each batch that was encoded here.
        marks: list[tuple[float, int]] = []
        with console.progress(doing, len(missing)) as advance:
            for batch in read(missing):
                reasons |= batch.unreadable
                reached += batch.images
                if own := self._stores[-1].claim(batch.images):
                    self._add(batch, own)
                    marks.append((monotonic(), len(reached)))
                    if forecast and len(marks) == 1 + BATCHES_TO_TIME:
                        # The first batch pays for tracing, so the timing starts at its end.
                        (began, before), (now, done) = marks[0], marks[-1]
                        forecast(len(missing), (now - began) / (done - before) * len(missing))
                advance(len(batch.keys))
            # Each other command, alive or not, owes at most one batch. To encode it costs no more than to wait for it.
            for batch in read(self._lacking(reached)):
                reasons |= batch.unreadable
                if batch.images:
                    self._add(batch, list(batch.images))
        return reasons

    def images_per_second(self) -> float:
        """Time the encoder on one batch, after another that pays for tracing."""
        images = np.zeros((self.at_once, self.size, self.size, 3), np.uint8)
        self.encode(images)
        began = monotonic()
        self.encode(images)
        return len(images) / max(monotonic() - began, 1e-3)

    def _add(self, batch: ReadBatch, keys: list[bytes]) -> None:
        encoded, count = self.encode(np.stack([batch.images[key] for key in keys])), self.store.shape[0]
        self.store.add(keys, encoded[:, :count])
        if self.patch_store:
            self.patch_store.add(keys, as_bytes(encoded[:, count:]))


def say_forecast(count: int, seconds: float) -> None:
    """Say how long the encoding will take."""
    console.say(f"Encoding {console.counted(count, 'new image')} will take about {console.duration(seconds)}.")
