"""Batches as a pure function of (seed, step): resuming is exact, and replicas need no generator of their own."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

Batch = dict[str, Any]


@dataclass(frozen=True)
class Stream:
    """A set of images to draw from: their rows in the store, and any values that travel with each."""

    rows: np.ndarray
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True)
class View:
    """One augmented copy of a stream's batch; `kind` is "weak" or "strong"."""

    stream: str
    kind: str


@dataclass(frozen=True)
class Schedule:
    inputs: np.ndarray
    streams: Mapping[str, Stream]
    batch_sizes: Mapping[str, int]
    views: Mapping[str, View]
    draws_per_image: int
    seed: int

    def batch(self, step: int) -> Batch:
        """Per stream, its `input` and columns; per view, uniform `draws` (N, draws_per_image) and `noise` (N)."""
        batch: Batch = {"streams": {}, "draws": {}, "noise": {}}
        for name in dict.fromkeys(view.stream for view in self.views.values()):
            stream, chosen = self.streams[name], self._chosen(name, step)
            columns = {column: values[chosen] for column, values in stream.columns.items()}
            batch["streams"][name] = {"input": np.asarray(self.inputs[stream.rows[chosen]]), **columns}
        for name, view in self.views.items():
            shape = (self.batch_sizes[view.stream], 1 + self.draws_per_image)
            uniform = _generator(self.seed, f"view {name}", step).random(shape, dtype=np.float32)
            batch["noise"][name], batch["draws"][name] = uniform[:, 0], uniform[:, 1:]
        return batch

    def _chosen(self, name: str, step: int) -> np.ndarray:
        """Each stream is an endless run of shuffled passes, so all its images are seen equally often."""
        size, count = self.batch_sizes[name], len(self.streams[name].rows)
        passes, places = np.divmod(np.arange(step * size, (step + 1) * size), count)
        return np.concatenate(
            [_shuffled(self.seed, name, int(number), count)[places[passes == number]] for number in np.unique(passes)]
        )


def _generator(seed: int, purpose: str, number: int) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), number])


@lru_cache(maxsize=64)
def _shuffled(seed: int, stream: str, number: int, count: int) -> np.ndarray:
    return _generator(seed, f"stream {stream}", number).permutation(count)
