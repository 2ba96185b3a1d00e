"""`Predictor`: a model that stays loaded, for programs that have their images at hand."""

from collections.abc import Iterable, Sequence
from itertools import chain, islice

from bdscreen.common.files import StrPath
from bdscreen.common.parallel import THREADS, batched, map_ahead
from bdscreen.images.in_memory import Readable
from bdscreen.inputs.handed import Handed, each_of
from bdscreen.model.file import ModelFile, Results
from bdscreen.model.referral import referred_classes
from bdscreen.model.sessions import Device
from bdscreen.model.thresholds import choose_threshold
from bdscreen.outputs.rows import Scored, scored_row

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
        self._refer = referred_classes(refer, metadata.class_names)

    def predict(self, images: Handed | Iterable[Handed]) -> list[Scored]:
        """Return a `Prediction` for each image, in order, with every class's score in its `scores`.

        An image that cannot be read gets an error row. A value that is no image raises a UsageError.

        Args:
            images: One image, or any number. Each is a path, a file's bytes, a file opened in binary mode, a PIL image,
                or a uint8 array that is (H, W), RGB or RGBA. An array of four dimensions is a stack of images.
        """
        metadata = self._model.metadata
        batches = batched(each_of(images), self._model.batch_size)
        first = list(islice(batches, 2))
        if len(first) < 2:  # Threads would only add to the time.
            results: Iterable[Results[Readable]] = map(self._screen, first)
        else:
            results = map_ahead(self._screen, chain(first, batches), 2 * THREADS)
        return [scored_row(*result, metadata, self.threshold, self._refer) for batch in results for result in batch]

    def _screen(self, images: Sequence[Readable]) -> Results[Readable]:
        return self._model.screen(images, ["scores", "novelty"])
