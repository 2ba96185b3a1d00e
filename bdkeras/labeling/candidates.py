"""Sifting a pool that is too large to pick from, as picking compares every image with every other.

The candidates are a fair sample, and the images of the whole pool that stand out. One that stands out represents
itself alone, and the sample's other images share the remainder, so a weighted sum estimates the whole pool's.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from time import monotonic
from typing import Self

import numpy as np

from bdkeras.data.dataset import Keys
from bdkeras.data.labels import NONE_OF_THESE
from bdkeras.labeling.picking import unlikeness
from bdkeras.vectors import ROWS_AT_ONCE, unit_length
from bdscreen.common import console
from bdscreen.common.parallel import batched
from bdscreen.images.reading import Unreadable
from bdscreen.model.file import OUTPUTS, ModelFile, Outputs

# The strangest images are this share of the sample's size, and so are those nearest to a tie between two classes.
STANDING_OUT = 0.1
BATCHES_TO_TIME = 32


@dataclass(frozen=True)
class Strangeness:
    """Measures how far images are above the threshold, less so as they resemble a strange image that has a label.

    Without that, one common kind of junk would take all the places in every round.
    """

    threshold: float
    center: np.ndarray
    explained: np.ndarray

    @classmethod
    def of(cls, threshold: float, results: Mapping[Path, Outputs], labels: Mapping[Path, str]) -> Self:
        """Return the measure for a pool, given the outputs for a sample of it and for the images with `labels`."""
        embeddings = _stacked(list(results.values()), "embedding")
        is_explained = [
            path in labels and (labels[path] == NONE_OF_THESE or float(outputs["novelty"]) > threshold)
            for path, outputs in results.items()
        ]
        center = embeddings.mean(axis=0)
        return cls(threshold, center, unit_length(embeddings[is_explained] - center))

    def __call__(self, outputs: Sequence[Outputs]) -> np.ndarray:
        """Return each image's strangeness, which is negative if it is not flagged."""
        excess = _stacked(outputs, "novelty") - self.threshold
        vectors = unit_length(_stacked(outputs, "embedding") - self.center)
        return np.where(excess > 0, excess * unlikeness(vectors, self.explained), excess)


def say_time_to_rank(model: ModelFile, rest: Sequence[Path]) -> None:
    """Say how long the images beyond the sample will take, by timing the first few."""
    list(model.run_files(rest[: model.batch_size], OUTPUTS))  # The first batch pays for the model's start.
    began = monotonic()
    timed = list(model.run_files(rest[: BATCHES_TO_TIME * model.batch_size], OUTPUTS))
    seconds = (monotonic() - began) / len(timed) * len(rest)
    console.say(
        f"Ranking the {console.counted(len(rest), 'image')} beyond the random sample will take about "
        f"{console.duration(seconds)}. For a quicker answer, give only a part of the pool."
    )


def candidates(
    model: ModelFile, sample: Mapping[Path, Outputs], rest: Keys, strangeness: Strangeness
) -> dict[Path, float]:
    """Return the `sample` and those of the `rest` that stand out, with the number of images that each represents.

    Only two numbers are kept of each image. The cache is left out, as a million images would fill a disk.
    """
    paths: list[Path] = []
    ranks = []
    for batch in batched(chain(sample.items(), _outputs_of(model, rest)), ROWS_AT_ONCE):
        paths += [path for path, _ in batch]
        outputs = [each for _, each in batch]
        ranks.append(np.stack([strangeness(outputs), _closeness_to_a_tie(_stacked(outputs, "scores"))]))
    if not paths:
        return {}
    criteria = np.hstack(ranks)[: 2 if len(model.metadata.class_names) > 1 else 1]
    stands_out = np.zeros(len(paths), bool)
    # Among equals the last are taken, which leaves the sample as large as it can be.
    stands_out[np.argsort(criteria, kind="stable")[:, -max(1, round(STANDING_OUT * len(sample))) :]] = True
    ordinary = ~stands_out & (np.arange(len(paths)) < len(sample))
    weight = float((~stands_out).sum() / max(1, ordinary.sum()))
    return {paths[row]: weight if ordinary[row] else 1.0 for row in np.flatnonzero(ordinary | stands_out)}


def _outputs_of(model: ModelFile, files: Keys) -> Iterator[tuple[Path, Outputs]]:
    """Yield the outputs for the files that can be read, and then warn of the others."""
    reasons = {}
    for path, outputs in console.tracked("Ranking", len(files), model.run_files(files, OUTPUTS)):
        if isinstance(outputs, Unreadable):
            reasons[path] = outputs.reason
        else:
            yield path, outputs
    console.warn_unreadable(reasons)


def _closeness_to_a_tie(scores: np.ndarray) -> np.ndarray:
    return -np.ptp(np.sort(scores, axis=1)[:, -2:], axis=1)


def _stacked(outputs: Sequence[Outputs], name: str) -> np.ndarray:
    return np.stack([each[name] for each in outputs]).astype(np.float32)
