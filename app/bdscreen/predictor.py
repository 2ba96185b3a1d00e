"""`Predictor`: a model that stays loaded, for programs that have their images at hand."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain, islice
from typing import Literal, overload

import numpy as np

from bdscreen.common.console import warn_unreadable
from bdscreen.common.files import StrPath
from bdscreen.common.parallel import THREADS, batched, map_ahead
from bdscreen.common.urls import public
from bdscreen.images.in_memory import Readable
from bdscreen.images.reading import Unreadable
from bdscreen.inputs.handed import Handed, each_of
from bdscreen.model.file import ModelFile, Outputs
from bdscreen.model.sessions import Device
from bdscreen.model.thresholds import choose_threshold, referred_classes
from bdscreen.outputs.rows import MAP_OUTPUTS, Mapped, Scored, scored_row, with_map

__all__ = ["Predictor"]


class Predictor:
    """Classifies images as `predict` does, with a model that is loaded once. Any number of threads may share one.

    Args:
        model: A run folder or an ONNX file.
        keep_known, threshold, catch_novel, refer, device: As in `predict`.

    Attributes:
        model_id: The `model` of its rows.
        class_names: The known classes.
        threshold: The novelty above which it flags an image.
        has_map: Whether the model has a local score, so that `predict` can give maps.
    """

    def __init__(
        self,
        model: StrPath,
        *,
        keep_known: float | None = None,
        threshold: float | None = None,
        catch_novel: float | None = None,
        refer: str | Iterable[str] = (),
        device: Device = "auto",
    ) -> None:
        self._model = ModelFile(model, device)
        self._model.pad_only_if_needed()
        metadata = self._model.metadata
        self.model_id = metadata.model_id
        self.class_names = list(metadata.class_names)
        self.threshold = choose_threshold(metadata, threshold, keep_known, catch_novel)
        self.has_map = self._model.has_map
        self._refer = referred_classes(refer, metadata.class_names)

    @overload
    def predict(self, images: Handed | Iterable[Handed], *, maps: Literal[True]) -> list[Mapped]: ...

    @overload
    def predict(self, images: Handed | Iterable[Handed], *, maps: bool = False) -> list[Scored]: ...

    def predict(self, images: Handed | Iterable[Handed], *, maps: bool = False) -> list[Scored] | list[Mapped]:
        """Return a `Prediction` for each image, in order, with every class's score in its `scores`.

        An image that cannot be read gets an error row. A value that is no image raises a UsageError.

        Args:
            images: One image, or any number. Each is a path, a file's bytes, a file opened in binary mode, a PIL image,
                or a uint8 array that is (H, W), RGB or RGBA. An array of four dimensions is a stack of images.
            maps: Give each row an `anomaly_map`, which shows where its image is strange. A model that has no local
                score raises a UsageError.
        """
        metadata = self._model.metadata
        row_for = partial(scored_row, metadata=metadata, threshold=self.threshold, refer=self._refer)
        if not maps:
            return [row_for(*result) for result in self._screen(images, ["scores", "novelty"])]
        self._model.require_map()
        results = self._screen(images, ["scores", "novelty", *MAP_OUTPUTS])
        return [with_map(row_for(image, outputs), outputs, metadata) for image, outputs in results]

    def embed(self, images: Handed | Iterable[Handed]) -> np.ndarray:
        """Return the images' embeddings, float32 (N, D), as `predict --embeddings` writes them.

        It takes what `predict` takes. An image that cannot be read gets a row of NaN, and is named in a warning.
        """
        width = self._model.embedding_width
        rows, unreadable = [], {}
        for image, outputs in self._screen(images, ["embedding", "novelty"]):
            if isinstance(outputs, Unreadable):
                unreadable[public(str(image))] = outputs.reason
                rows.append(np.full(width, np.nan))
            else:
                rows.append(outputs["embedding"])
        warn_unreadable(unreadable)
        return np.array(rows, np.float32).reshape(len(rows), width)

    def _screen(
        self, images: Handed | Iterable[Handed], names: Sequence[str]
    ) -> Iterable[tuple[Readable, Outputs | Unreadable]]:
        screen = partial(self._model.screen, names=names)
        batches = batched(each_of(images), self._model.batch_size)
        first = list(islice(batches, 2))
        if len(first) < 2:  # Threads would only add to the time.
            return chain.from_iterable(map(screen, first))
        return chain.from_iterable(map_ahead(screen, chain(first, batches), 2 * THREADS))
