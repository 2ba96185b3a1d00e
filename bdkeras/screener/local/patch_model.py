"""The part of the local score that reads patches: a bank of good ones, and a query for each known type of defect."""

from collections.abc import Sequence
from dataclasses import dataclass

import keras
import numpy as np

from bdkeras import layers
from bdkeras.runtime import Tensor, Tensors
from bdkeras.screener.local.bank import fit_bank
from bdkeras.screener.local.config import DefectConfig, LocalConfig
from bdkeras.vectors import TINY, unit_length

PATCHES_AT_ONCE = 1024
ATTENTION_ROUNDS = 3

# A `PatchModel`'s outputs by name.
Spots = dict[str, np.ndarray]


@dataclass(frozen=True)
class PatchModel:
    """Takes patches, (N, P, e), to `distances`; with types of defect, also to `evidence` and `unexplained`."""

    bank: layers.PatchBank
    attention: layers.DefectAttention | None

    def __call__(self, patches: Tensor) -> Tensors:
        """Apply the layers."""
        distances, whitened = self.bank(patches)
        if self.attention is None:
            return {"distances": distances}
        evidence, unexplained = self.attention(distances, whitened)
        return {"distances": distances, "evidence": evidence, "unexplained": unexplained}

    def measure(self, patches: np.ndarray) -> Spots:
        """Return the outputs for one or more images' cached patches."""
        return _in_batches(self, patches)


def fit_patch_model(
    config: LocalConfig, good: np.ndarray, defective: Sequence[np.ndarray] = (), named: int = 0
) -> PatchModel:
    """Fit it to the patches of good images, and to those of some images of each type of defect.

    Only the first so many types are `named`, and account for a strange spot.
    """
    bank = fit_bank(config.bank, good)
    if not defective:
        return PatchModel(bank, None)
    queries, matches = zip(*(_query(config.defects, *_in_batches(bank, each)) for each in defective), strict=True)
    attention = layers.DefectAttention(len(defective), named, config.defects.sharpness)
    attention.build(good.shape[:2], good.shape)
    attention.set_weights([np.stack(queries, axis=1), 1 / np.array(matches)])
    return PatchModel(bank, attention)


def _query(config: DefectConfig, distances: np.ndarray, whitened: np.ndarray) -> tuple[np.ndarray, float]:
    """Return a type's query and its product with its spots' directions, given what the bank makes of its images.

    No label says where the defect is. So the query starts as the mean of each image's strangest patches, and then
    becomes the mean of those that it attends to, which are strange in the way that the images share.
    """
    logits = distances
    for _ in range(ATTENTION_ROUNDS):
        attended = np.argsort(-logits, axis=1)[:, : config.spots]
        spots = np.take_along_axis(whitened, attended[:, :, None], axis=1).reshape(-1, whitened.shape[-1])
        query = unit_length(spots.mean(axis=0)) / (np.median(distances) + TINY)
        logits = distances * (whitened @ query)
    return query, float(np.median(unit_length(spots) @ query)) + TINY


def _in_batches(model: PatchModel | keras.Layer, patches: np.ndarray) -> Tensor:
    """Run layers as they are. They are a few large products, so tracing them would cost more than it saves."""
    at_once = max(1, PATCHES_AT_ONCE // patches.shape[1])
    batches = (patches[start : start + at_once].astype(np.float32) for start in range(0, len(patches), at_once))
    parts = [keras.tree.map_structure(np.asarray, model(batch)) for batch in batches]
    return keras.tree.map_structure(lambda *outputs: np.concatenate(outputs), *parts)
