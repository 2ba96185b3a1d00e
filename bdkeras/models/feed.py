"""From a caller's pairs of batches to the batches that the training step reads."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, count
from typing import Any

import keras
import numpy as np

from bdkeras.data.batches import Batch, BatchDrawer, Sampling, stream_sizes
from bdscreen.common.errors import UsageError

# About this many labelled examples are kept for class-balanced batches.
KEPT_FOR_BALANCE = 1024
HOW_TO_PAIR = "Give fit(paired(labeled, pool)), where `labeled` has batches (x, y) and `pool` has batches x."

# A stream's `input` and its columns, each with a row for every example. The input may be a dict or a tuple of arrays.
Examples = dict[str, Any]


@dataclass(frozen=True)
class Pair:
    """One checked pair of batches."""

    labeled: Examples
    pool: Examples


def read_pair(element: Any, num_classes: int, pool_size: int | None) -> Pair:
    """Check one element of what `fit` was given, and return it as NumPy arrays."""
    try:
        labeled_batch, pool = _as_pair(element)
        inputs, labels = _as_pair(labeled_batch)
    except ValueError:
        raise UsageError(f"fit takes pairs of a labelled and an unlabelled batch. {HOW_TO_PAIR}") from None
    labeled = {"input": _as_arrays(inputs), "label": _class_numbers(np.asarray(labels), num_classes)}
    unlabeled = {"input": _as_arrays(pool)} if pool_size is None else _indexed(pool, pool_size)

    if example_shapes(labeled["input"]) != example_shapes(unlabeled["input"]):
        raise UsageError(
            f"A labelled example has the shape {example_shapes(labeled['input'])}, and a pool example has "
            f"{example_shapes(unlabeled['input'])}. {HOW_TO_PAIR}"
        )
    for name, examples in {"labelled": labeled, "pool": unlabeled}.items():
        lengths = {array.shape[:1] for array in keras.tree.flatten(examples)}
        if len(lengths) > 1 or lengths & {(), (0,)}:
            raise UsageError(f"The parts of a {name} batch are empty or differ in length. Has it been batched?")
    return Pair(labeled, unlabeled)


def example_shapes(inputs: Any) -> Any:
    """Return the shape of one example, in the structure of the inputs."""
    return keras.tree.map_structure(lambda array: tuple(array.shape[1:]), inputs)


class Feed:
    """Yields each step's batch, cut into one share for each replica along a new first axis.

    The step needs batches of one size, which is that of the first pair, rounded up to suit the replicas.

    Attributes:
        layout: The batches' sizes and shapes, as a text to compare with another feed's.
        failure: What the caller's data raised, if anything. TensorFlow would hide it in an error of its own.
    """

    def __init__(
        self, first: Pair, rest: Iterator[Pair], streams: Mapping[str, Sampling], drawer: BatchDrawer, replicas: int
    ) -> None:
        self._pairs = chain([first], rest)
        self._shapes = example_shapes(first.labeled["input"])
        self._streams = streams
        self._drawer = drawer
        self._replicas = replicas
        self._sizes = stream_sizes(streams, _length(first.labeled), _length(first.pool), replicas)
        self.layout = repr((self._sizes, self._shapes))
        self._latest: dict[str, Examples] = {}
        self._by_class: dict[int, deque[Examples]] = defaultdict(deque)
        self._balanced_turns = count()
        self.failure: Exception | None = None

    def batches(self, first_step: int) -> Iterator[tuple[Batch]]:
        """Yield the batches without end, each in the tuple that Keras asks of a generator."""
        try:
            for step, pair in enumerate(self._pairs, first_step):
                self._require_like_the_first(pair)
                streams = {name: self._stream(name, pair) for name in self._drawer.stream_names}
                yield (self._dealt(self._drawer.with_draws(streams, self._sizes, step)),)
        except Exception as error:
            self.failure = error
            raise

    def _require_like_the_first(self, pair: Pair) -> None:
        if (shapes := example_shapes(pair.labeled["input"])) != self._shapes:
            raise UsageError(
                f"The examples' shape changed from {self._shapes} to {shapes}. Pad or resize them all to one shape."
            )
        for name, examples in {"labeled": pair.labeled, "unlabeled": pair.pool}.items():
            if _length(examples) > self._sizes[name]:
                raise UsageError(
                    f"A batch of {_length(examples)} examples came after a first one of at most {self._sizes[name]}. "
                    "The first batch sets the size, so it must be a full one."
                )

    def _stream(self, name: str, pair: Pair) -> Examples:
        if self._streams[name].balanced:
            return self._balanced(pair.labeled, self._sizes[name])
        # A short batch, as at the end of a pass over the data, is topped up with the examples just before it.
        new = pair.labeled if self._streams[name].source == "labeled" else pair.pool
        examples = _joined([new, self._latest[name]]) if name in self._latest else new
        self._latest[name] = _rows(examples, np.arange(self._sizes[name]) % _length(examples))
        return self._latest[name]

    def _balanced(self, labeled: Examples, size: int) -> Examples:
        """Take the classes in turn, and from each the latest labelled examples in turn."""
        for row, label in enumerate(labeled["label"].tolist()):
            kept = self._by_class[label]
            kept.appendleft(_rows(labeled, np.array([row])))
            if len(kept) > max(1, KEPT_FOR_BALANCE // len(self._by_class)):
                kept.pop()
        classes = sorted(self._by_class)
        chosen = []
        for _ in range(size):
            kept = self._by_class[classes[next(self._balanced_turns) % len(classes)]]
            chosen.append(kept[0])
            kept.rotate(-1)
        return _joined(chosen)

    def _dealt(self, batch: Batch) -> Batch:
        """Deal the rows like cards, as `bdkeras fit` does, and give every replica the shared values."""
        replicas = range(self._replicas)

        def deal(array: np.ndarray) -> np.ndarray:
            return np.stack([array[first :: self._replicas] if array.ndim else array for first in replicas])

        return keras.tree.map_structure(deal, batch)


def _as_pair(element: Any) -> tuple[Any, Any]:
    if not isinstance(element, tuple | list) or len(element) != 2:
        raise ValueError
    return element[0], element[1]


def _as_arrays(inputs: Any) -> Any:
    def as_array(values: Any) -> np.ndarray:
        array = np.asarray(values)
        return array.astype(np.float32) if array.dtype == np.float64 else array

    return keras.tree.lists_to_tuples(keras.tree.map_structure(as_array, inputs))


def _class_numbers(labels: np.ndarray, num_classes: int) -> np.ndarray:
    if labels.ndim == 0:
        raise UsageError("The labelled data gives single examples. Batch it, as with dataset.batch(32).")
    if labels.shape[1:] not in ((), (1,)):
        raise UsageError(f"Labels should be class numbers, and not one-hot; these have the shape {labels.shape}.")
    wrong = labels[~np.isin(labels, np.arange(num_classes))]
    if wrong.size:
        raise UsageError(
            f"A label is {wrong.flat[0]}, but class_counts has {num_classes} classes, numbered 0 to {num_classes - 1}."
        )
    return labels.reshape(-1).astype(np.int32)


def _indexed(pool: Any, pool_size: int) -> Examples:
    advice = "With pool_size, the pool gives batches (index, x), as from dataset.enumerate().shuffle(...).batch(...)."
    try:
        index, inputs = _as_pair(pool)
    except ValueError:
        raise UsageError(advice) from None
    index = np.asarray(index)
    if index.ndim != 1 or index.dtype.kind not in "iu":
        raise UsageError(advice)
    if index.size and not 0 <= index.min() <= index.max() < pool_size:
        raise UsageError(f"The pool's indices reach from {index.min()} to {index.max()}, and pool_size is {pool_size}.")
    return {"input": _as_arrays(inputs), "index": index.astype(np.int32)}


def _length(examples: Examples) -> int:
    return len(keras.tree.flatten(examples)[0])


def _rows(examples: Examples, rows: np.ndarray) -> Examples:
    return keras.tree.map_structure(lambda array: array[rows], examples)


def _joined(parts: list[Examples]) -> Examples:
    return keras.tree.map_structure(lambda *arrays: np.concatenate(arrays), *parts)
