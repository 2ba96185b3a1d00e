"""Running an exported model on image files, with the frozen backbone's part taken from the feature cache."""

from contextlib import nullcontext, suppress
from functools import cache

import numpy as np
import onnx
import onnx.utils

from bdkeras.backbones.onnx_graph import IMAGE, TOKENS
from bdkeras.data.cache import store_of, using_cache
from bdkeras.data.dataset import IMAGES_PER_WRITE, Keys
from bdkeras.data.results import Results, classify_stored
from bdkeras.data.store import Store
from bdkeras.features.cache import FeatureCache
from bdkeras.runs.folder import run_of
from bdscreen.common import console
from bdscreen.common.parallel import batched, map_ahead
from bdscreen.model.file import OUTPUTS, ModelFile, Outputs
from bdscreen.model.sessions import CUDA, open_session


def outputs_for(model: ModelFile, keys: Keys, doing: str) -> Results:
    """Yield the model's OUTPUTS for each of some files, or why it cannot be read. `doing` names the progress bar.

    The model of a frozen run needs no TensorFlow to use the cache, and adds what that lacks. Any other is run whole.
    Only the first kind adds `whole_image`, the encoder's own token for the image.
    """
    with using_cache() if model.metadata.provenance.get("training") == "frozen" else nullcontext():
        if cut := _cut_at_the_tokens(model):
            yield from _through_cache(model, *cut, keys)
            return
    yield from console.tracked(doing, len(keys), model.run_files(keys, OUTPUTS))


def _cut_at_the_tokens(model: ModelFile) -> tuple[onnx.utils.Extractor, Store] | None:
    """Return the model's graph, ready to be cut in two, and the store of its encoder's tokens; or None."""
    metadata, run = model.metadata, run_of(model)
    provenance = metadata.provenance
    record = run.read_record() if run else None
    if not record or provenance.get("training") != "frozen" or "reduced" in provenance:
        return None
    graph = onnx.load(model.path)
    tokens = next((value for value in graph.graph.value_info if value.name == TOKENS), None)
    if tokens is not None:
        shape = tuple(size.dim_value for size in tokens.type.tensor_type.shape.dim[1:])
        grid = record.request["frozen.grid"]
        with suppress(OSError):  # Scoring needs no writable cache.
            store = store_of(
                provenance["backbone_digest"], metadata.resize, metadata.image_size, grid, shape, metadata.rendering
            )
            return onnx.utils.Extractor(graph), store
    return None


def _through_cache(model: ModelFile, graph: onnx.utils.Extractor, store: Store, keys: Keys) -> Results:
    reasons = cache_of(model, graph, store).add_files(keys)
    heads = open_session(graph.extract_model([TOKENS], list(OUTPUTS)).SerializeToString())

    def run_heads(tokens: np.ndarray) -> Outputs:
        outputs = dict(zip(OUTPUTS, heads.run(None, {TOKENS: tokens.astype(np.float32)}), strict=True))
        return outputs | {"whole_image": tokens[:, 0].copy()}

    return classify_stored(run_heads, IMAGES_PER_WRITE, keys, store, reasons, keys)


def cache_of(model: ModelFile, graph: onnx.utils.Extractor, store: Store) -> FeatureCache:
    """Return the cache that the model's own encoder fills. That is loaded only if an image is missing."""
    on_gpu, metadata = model.provider == CUDA, model.metadata
    session = cache(lambda: open_session(graph.extract_model([IMAGE], [TOKENS]).SerializeToString(), on_gpu))

    def encode(images: np.ndarray) -> np.ndarray:
        encoder = session()
        parts = map_ahead(lambda part: encoder.run(None, {IMAGE: np.stack(part)})[0], batched(images, model.batch_size))
        return np.concatenate(list(parts))

    return FeatureCache(store, encode, IMAGES_PER_WRITE, metadata.image_size, metadata.resize, metadata.rendering)
