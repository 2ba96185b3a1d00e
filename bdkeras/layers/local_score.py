"""The layers of the local score: how strange each patch is, which known defect it resembles, and the verdict.

Stored models name these classes, their arguments and their weights, so those names must stay.
"""

import math
from typing import Any

import keras
from keras import ops

from bdkeras.layers.base import FITTED, Layer
from bdkeras.layers.decisions import closest_class
from bdkeras.layers.tokens import unit_length
from bdkeras.patches import patch_width
from bdkeras.runtime import Tensor, Tensors


def peak(distances: Tensor, count: int) -> Tensor:
    """Return the mean of each image's `count` highest values, from (N, P) to (N)."""
    return ops.mean(ops.top_k(distances, count)[0], axis=1)


@keras.saving.register_keras_serializable("bdkeras")
class SplitPatches(Layer):
    """Takes an encoder's output to its first `token_count` tokens, and the patches that follow them."""

    def __init__(self, token_count: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.token_count = token_count

    def call(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        return tokens[:, : self.token_count], tokens[:, self.token_count :, : patch_width(tokens.shape[2])]


@keras.saving.register_keras_serializable("bdkeras")
class PatchBank(Layer):
    """Measures how far each patch, (N, P, e), is from those of good images.

    Returns the distances, (N, P), and the whitened patches, (N, P, e). A distance is the geometric mean of two: that
    to the nearest patch in the bank, and the Mahalanobis distance from all good patches. The first knows the rare
    sights of a good part, and the second that lighting moves a patch more than a small defect does.

    Args:
        size: The number of patches in the bank.
        dimensions: They are kept along this many principal axes, and are taken to be 0 along the others.
    """

    def __init__(self, size: int, dimensions: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.size = size
        self.dimensions = dimensions

    def build(self, input_shape: tuple[int, ...]) -> None:
        width = input_shape[-1]
        self.mean = self.add_weight(name="mean", shape=(width,), **FITTED)
        self.axes = self.add_weight(name="axes", shape=(width, width), **FITTED)
        self.gains = self.add_weight(name="gains", shape=(width,), **FITTED)
        self.bank = self.add_weight(name="bank", shape=(self.dimensions, self.size), **FITTED)
        # Half the squared length of each patch in the bank.
        self.half_squares = self.add_weight(name="half_squares", shape=(self.size,), **FITTED)

    def call(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        _, count, width = patches.shape
        coordinates = ops.matmul(unit_length(ops.reshape(patches, (-1, width))) - self.mean, self.axes)
        nearness = ops.max(ops.matmul(coordinates[:, : self.dimensions], self.bank) - self.half_squares, axis=1)
        to_nearest = ops.sum(coordinates * coordinates, axis=1) - 2 * nearness
        whitened = coordinates * self.gains
        # Nearer than the floor, the difference above is mostly rounding. No defect is so near to the bank.
        product_of_squares = ops.maximum(to_nearest + 1e-3, 0.01) * ops.sum(whitened * whitened, axis=1)
        return ops.reshape(ops.sqrt(ops.sqrt(product_of_squares)), (-1, count)), ops.reshape(
            whitened, (-1, count, width)
        )


@keras.saving.register_keras_serializable("bdkeras")
class DefectAttention(Layer):
    """Label-specific attention over all the patches: each type of defect attends to the spots that speak for it.

    Takes what `PatchBank` returns. A patch's logit for a type is its product with the type's query, times its
    distance. Returns each type's evidence, (N, types), which is the mean of those logits under their own softmax,
    and the distances, (N, P), less the part that the best of the named types accounts for.

    Args:
        types: Their number.
        named: The number of those that are classes. Any other is of the examples of "none of these".
        sharpness: Multiplies the logits in the softmax. They are about 1 at a labelled defect.
    """

    def __init__(self, types: int, named: int, sharpness: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.types = types
        self.named = named
        self.sharpness = sharpness

    def build(self, distances_shape: tuple[int, ...], whitened_shape: tuple[int, ...]) -> None:
        self.queries = self.add_weight(name="queries", shape=(whitened_shape[-1], self.types), **FITTED)
        # Takes a patch's direction times a query to 1 at a typical labelled defect.
        self.match_gains = self.add_weight(name="match_gains", shape=(self.types,), **FITTED)

    def call(self, distances: Tensor, whitened: Tensor) -> tuple[Tensor, Tensor]:
        _, count, width = whitened.shape
        products = ops.reshape(ops.matmul(ops.reshape(whitened, (-1, width)), self.queries), (-1, count, self.types))
        logits = products * distances[:, :, None]
        evidence = ops.sum(ops.softmax(self.sharpness * logits, axis=1) * logits, axis=1)
        if not self.named:
            return evidence, distances
        matches = products / ops.sqrt(ops.sum(whitened * whitened, axis=2, keepdims=True) + 1e-12) * self.match_gains
        best = ops.max(matches[:, :, : self.named], axis=2)
        # A patch that is more like the examples is not explained. A step would fail the export's check near a tie.
        explained = ops.clip(best - 4 * (ops.max(matches, axis=2) - best), 0, 1)
        return evidence, distances * (1 - explained * explained)


@keras.saving.register_keras_serializable("bdkeras")
class LocalDecision(Layer):
    """Joins the whole image's `scores` and `novelty` with its patches' distances, (N, P), and adds `anomaly_map`.

    A distance becomes novelty as slope × (distance − zero), with those of the image's closest class. The novelty is
    that of the `peak`, plus a share of the whole image's if that is given.

    Args:
        top: The number of patches in the peak.
        whole_share: That share.
    """

    def __init__(self, top: int, whole_share: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.top = top
        self.whole_share = whole_share

    def build(self, scores_shape: tuple[int | None, ...]) -> None:
        self.slopes = self.add_weight(name="slopes", shape=scores_shape[-1:], **FITTED)
        self.zeros = self.add_weight(name="zeros", shape=scores_shape[-1:], **FITTED)

    def call(self, scores: Tensor, distances: Tensor, novelty: Tensor | None = None) -> Tensors:
        closest = ops.cast(closest_class(scores), scores.dtype)
        slope, zero = (ops.sum(closest * each, axis=1, keepdims=True) for each in (self.slopes, self.zeros))
        spots, side = slope * (distances - zero), math.isqrt(distances.shape[1])
        local = peak(spots, self.top)
        return {
            "novelty": local if novelty is None else local + self.whole_share * novelty,
            "anomaly_map": ops.reshape(spots, (-1, side, side)),
        }


@keras.saving.register_keras_serializable("bdkeras")
class DefectDecision(Layer):
    """Names a known defect, from each type's evidence, (N, types). Returns all the classes' `scores`, and `novelty`.

    Each type is a yes-or-no problem, and an image is good if every answer is no. Once it is named, its novelty gives
    way to the `unexplained` one, so that a known defect is not also novel. No image passes as good through that.

    Args:
        types: The number of types that have a name. Their evidence comes first.
        good: The good class's place among them.
    """

    def __init__(self, types: int, good: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.types = types
        self.good = good

    def build(self, evidence_shape: tuple[int | None, ...]) -> None:
        self.slopes = self.add_weight(name="slopes", shape=(self.types,), **FITTED)
        self.zeros = self.add_weight(name="zeros", shape=(self.types,), **FITTED)

    def call(self, evidence: Tensor, novelty: Tensor, unexplained: Tensor) -> Tensors:
        logits = self.slopes * (evidence[:, : self.types] - self.zeros)
        best = ops.max(logits, axis=1, keepdims=True)
        # Sigmoids of a plain defect's logits would all round to 1, and tie.
        of_types = ops.sigmoid(best) * ops.exp(logits - best)
        parts = (of_types[:, : self.good], ops.sigmoid(-best), of_types[:, self.good :])
        named = ops.clip(best[:, 0], 0, 1)
        return {
            "scores": ops.concatenate([part for part in parts if part.shape[1]], axis=1),
            "novelty": novelty + named * (unexplained - novelty),
        }


@keras.saving.register_keras_serializable("bdkeras")
class ExamplePenalty(Layer):
    """Adds to the novelty, (N), how far the evidence of the last type is above `zero`, times `slope`.

    That type is the examples of "none of these", which are defects without a name.
    """

    def __init__(self, slope: float, zero: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.slope = slope
        self.zero = zero

    def call(self, evidence: Tensor, novelty: Tensor) -> Tensor:
        return novelty + self.slope * ops.relu(evidence[:, -1] - self.zero)
