"""Joining labelled and unlabelled batches into the one input that `fit` takes."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

import keras
import numpy as np

from bdscreen.common.errors import UsageError


def paired(labeled: Iterable[Any], pool: Iterable[Any]) -> Iterable[tuple[Any, Any]]:
    """Return endless pairs of a labelled and an unlabelled batch. Each source starts again when it runs out.

    Args:
        labeled: Batches `(x, y)`, where y holds class numbers from 0.
        pool: Batches `x`; or `(index, x)` for a method that keeps a record of each example.

    Two `tf.data.Dataset`s give a `tf.data.Dataset`. Either source may also be a `keras.utils.PyDataset`, a list of
    batches or an endless generator.
    """
    for name, source in {"labeled": labeled, "pool": pool}.items():
        if not isinstance(source, Iterable | keras.utils.PyDataset) or _is_array_or_arrays(source):
            raise UsageError(
                f"paired takes batches, and `{name}` is a {type(source).__name__}. Arrays become batches by "
                "tf.data.Dataset.from_tensor_slices(...).shuffle(...).batch(...)."
            )
    if _is_tf_dataset(labeled) and _is_tf_dataset(pool):
        return sys.modules["tensorflow"].data.Dataset.zip(labeled.repeat(), pool.repeat())  # type: ignore[attr-defined]
    return _Pairs(labeled, pool)


def repeated(source: Any, name: str) -> Iterator[Any]:
    """Yield a source's batches without end."""
    while True:
        is_empty = True
        for batch in _one_pass(source):
            is_empty = False
            yield batch
        if is_empty:
            raise UsageError(f"{name} gives no batch. It is empty, or it is a generator that has run out.")


class _Pairs:
    """The pairs of any two sources. Unlike a generator, it can serve several calls of `fit`."""

    def __init__(self, labeled: Iterable[Any], pool: Iterable[Any]) -> None:
        self._labeled = labeled
        self._pool = pool

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return zip(repeated(self._labeled, "The labelled data"), repeated(self._pool, "The pool"), strict=True)


def _one_pass(source: Any) -> Iterator[Any]:
    if isinstance(source, keras.utils.PyDataset):
        source.on_epoch_begin()
        yield from source
        source.on_epoch_end()  # This is where such a data set shuffles.
    else:
        yield from source


def _is_tf_dataset(source: Any) -> bool:
    # On JAX, TensorFlow may not be installed.
    return "tensorflow" in sys.modules and isinstance(source, sys.modules["tensorflow"].data.Dataset)


def _is_array_or_arrays(source: Any) -> bool:
    """Tell whether this is x or (x, y) itself. Iterating over either would give examples, and not batches."""
    return isinstance(source, np.ndarray | tuple | dict) or keras.ops.is_tensor(source)
