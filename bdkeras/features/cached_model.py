"""Running an exported model on image files, with the frozen backbone's part taken from the feature cache."""

import math
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cache

import numpy as np
import onnx
import onnx.utils

from bdkeras.backbones.onnx_graph import IMAGE, TOKENS
from bdkeras.data.cache import patch_store_beside, store_of, using_cache
from bdkeras.data.dataset import IMAGES_PER_WRITE, Keys
from bdkeras.data.results import Results, classify_stored
from bdkeras.data.store import Store
from bdkeras.features.cache import FeatureCache
from bdkeras.patches import patch_width
from bdkeras.runs.folder import run_of
from bdscreen.common import console
from bdscreen.common.parallel import batched, map_ahead
from bdscreen.model.file import ANOMALY_MAP, ModelFile, Outputs
from bdscreen.model.sessions import CUDA, open_session


def outputs_for(model: ModelFile, keys: Keys, doing: str) -> Results:
    """Yield the model's `outputs_shown` for each of some files, or why it cannot be read.

    The model of a frozen run needs no TensorFlow to use the cache, and adds what that lacks. Any other is run whole.
    Only the first kind adds `whole_image`, the encoder's own token for the image. `doing` names the progress bar.
    """
    with using_cache() if model.metadata.provenance.get("training") == "frozen" else nullcontext():
        if cut := _cut_at_the_tokens(model):
            yield from _through_cache(model, *cut, keys)
            return
    yield from console.tracked(doing, len(keys), model.run_files(keys, model.outputs_shown))


def _cut_at_the_tokens(model: ModelFile) -> tuple[onnx.utils.Extractor, FeatureCache] | None:
    """Return the model's graph, ready to be cut in two, and the cache of its encoder; or None."""
    metadata, run = model.metadata, run_of(model)
    provenance = metadata.provenance
    record = run.read_record() if run else None
    if not record or provenance.get("training") != "frozen" or "reduced" in provenance:
        return None
    whole = onnx.load(model.path)
    values = [*whole.graph.value_info, *whole.graph.output]
    shapes = {value.name: [size.dim_value for size in value.type.tensor_type.shape.dim[1:]] for value in values}
    if TOKENS in shapes:
        (count, width), patch_count = shapes[TOKENS], math.prod(shapes.get(ANOMALY_MAP, [0]))
        encoder = provenance["backbone_digest"], metadata.resize, metadata.image_size, record.request["frozen.grid"]
        with suppress(OSError):  # Scoring needs no writable cache.
            store = store_of(*encoder, (count - patch_count, width), metadata.rendering)
            patch_store = patch_store_beside(store, patch_count, patch_width(width)) if patch_count else None
            graph = onnx.utils.Extractor(whole)
            return graph, replace(cache_of(model, graph, store), patch_store=patch_store)
    return None


def _through_cache(model: ModelFile, graph: onnx.utils.Extractor, features: FeatureCache, keys: Keys) -> Results:
    reasons, names = features.add_files(keys), model.outputs_shown
    heads = open_session(graph.extract_model([TOKENS], list(names)).SerializeToString())

    def run_heads(tokens: np.ndarray) -> Outputs:
        outputs = dict(zip(names, heads.run(None, {TOKENS: tokens.astype(np.float32)}), strict=True))
        return outputs | {"whole_image": tokens[:, 0].copy()}

    at_once = model.batch_size if model.has_map else IMAGES_PER_WRITE  # Each patch is compared with the whole bank.
    return classify_stored(run_heads, at_once, keys, features, reasons, keys)


def cache_of(model: ModelFile, graph: onnx.utils.Extractor, store: Store) -> FeatureCache:
    """Return the cache that the model's own encoder fills. That is loaded only if an image is missing."""
    on_gpu, metadata = model.provider == CUDA, model.metadata
    session = cache(lambda: open_session(graph.extract_model([IMAGE], [TOKENS]).SerializeToString(), on_gpu))

    def encode(images: np.ndarray) -> np.ndarray:
        encoder = session()
        parts = map_ahead(lambda part: encoder.run(None, {IMAGE: np.stack(part)})[0], batched(images, model.batch_size))
        return np.concatenate(list(parts))

    return FeatureCache(store, encode, IMAGES_PER_WRITE, metadata.image_size, metadata.resize, metadata.rendering)
