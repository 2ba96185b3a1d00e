"""Running many exported models that share one frozen encoder, with that encoder run once for each image."""

import hashlib
from pathlib import Path

import numpy as np
import onnx
import onnx.utils

from bdkeras.data.cache import store_of
from bdkeras.data.dataset import content_keys
from bdkeras.data.store import Store
from bdkeras.features.cached_model import cache_of
from bdkeras.settings.training import FrozenSettings
from bdscreen.images.reading import Unreadable
from bdscreen.model.file import ModelFile, Outputs
from bdscreen.model.sessions import open_session


class Exported:
    """A run's model.onnx, cut at its `tokens` tensor. What comes out is checked against the uncut file.

    A frozen encoder's tokens are shared with `fit`'s cache, which rounds them to float16.
    """

    def __init__(self, run: Path, memory: Path) -> None:
        self._whole = ModelFile(run)
        self.metadata = self._whole.metadata
        self._graph = extractor = onnx.utils.Extractor(model := onnx.load(self._whole.path))
        encoder = extractor.extract_model(["image"], ["tokens"])
        self._heads = open_session(extractor.extract_model(["tokens"], ["scores", "novelty"]).SerializeToString())
        digest = hashlib.sha256(b"".join(sorted(weights.raw_data for weights in encoder.graph.initializer)))
        tokens = next(value for value in model.graph.value_info if value.name == "tokens")
        shape = tuple(size.dim_value for size in tokens.type.tensor_type.shape.dim[1:])
        metadata = self.metadata
        if metadata.provenance["training"] == "frozen":
            weights, grid = metadata.provenance["backbone_digest"], FrozenSettings().grid
            assert not self._whole.has_map, f"{run} has a local score, which these tasks are not meant to turn on."
            self._store = store_of(weights, metadata.resize, metadata.image_size, grid, shape)
        else:
            self._store = Store(memory / digest.hexdigest()[:16], shape, np.float16)

    def tokens(self, paths: list[Path]) -> np.ndarray:
        keys = content_keys(paths)
        if unreadable := cache_of(self._whole, self._graph, self._store).add_files(keys):
            raise ValueError(f"Benchmark images are unreadable: {unreadable}")
        return np.asarray(self._store.array()[self._store.rows_of([keys[path] for path in paths])], np.float32)

    def run(self, paths: list[Path]) -> tuple[np.ndarray, np.ndarray]:
        """Scores and novelty."""
        scores, novelty = self._heads.run(None, {"tokens": self.tokens(paths)})
        _, uncut = next(self._whole.run_files(paths[:1]))
        np.testing.assert_allclose(novelty[0], _ok(uncut)["novelty"], atol=0.2, rtol=0.01)
        return scores, novelty


def _ok(result: Outputs | Unreadable) -> Outputs:
    if isinstance(result, Unreadable):
        raise ValueError(f"A benchmark image is unreadable: {result.reason}")
    return result
