"""Cross-validating any estimator: a function from a training set to a model."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import numpy as np

from bdkeras.calibration.folds import Fold, never_held_out
from bdkeras.calibration.held_out import Answers, HeldOut
from bdkeras.data.training_set import TrainingSet
from bdkeras.devices.cluster import current_cluster
from bdkeras.runs.kept_work import keep, kept
from bdscreen.model.file import Outputs

FEWEST_FOR_SPREAD, MOST_FOR_SPREAD = 50, 2000


class Model(Protocol):
    """What an estimator returns."""

    @property
    def learnt_novel(self) -> bool:
        """Whether it took any of its pool for novel. Models that did not must give novelty on one scale."""

    def predict(self, tokens: np.ndarray) -> Outputs:
        """Return the images' `scores`, (N, K), and `novelty`, (N)."""


def cross_validate(
    fit: Callable[[TrainingSet], Model],
    data: TrainingSet,
    folds: list[Fold],
    memory: Path | None = None,
    advance: Callable[[], None] = lambda: None,
) -> HeldOut | None:
    """Fit a model to each fold, and return their answers; or None if there is no fold, or a training diverged.

    A finished fold is kept in the folder `memory`, which must be of these arguments alone, and calls `advance`.
    """
    results = []
    for number, fold in enumerate(folds):
        file = memory and memory / f"fold-{number}.npz"
        if not (result := current_cluster().arrays_from_chief(kept(file) if file else {})):
            result = _answers(fit(data.part(fold.labeled, fold.pool)), data, fold)
            if file:
                keep(file, result)
        results.append(result)
        advance()
    if not results or not all(np.isfinite(result["novelty"]).all() for result in results):
        return None
    return _joined(results, data, folds)


def on_scale_of(held_out: HeldOut, model: Model, data: TrainingSet) -> HeldOut:
    """Return the folds' answers with their novelty on the scale of the model that was fitted to all `data`.

    A model that finds more of its pool novel stretches all its novelty, that of known images too. So if any of them
    found some, each fold's is stretched about the labels' median until its pool has the spread that this model's has.
    """
    if model.learnt_novel:
        held_out = replace(held_out, learnt_novel=True)
    if not held_out.learnt_novel or not held_out.spreads.all():
        return held_out
    stretches, middle = _spread(model, data.pool) / held_out.spreads, np.median(held_out.labeled.novelty)
    labeled, examples, pool = (
        replace(answers, novelty=middle + (answers.novelty - middle) * stretches[answers.folds])
        for answers in (held_out.labeled, held_out.examples, held_out.pool)
    )
    return replace(held_out, labeled=labeled, examples=examples, pool=pool)


def _answers(model: Model, data: TrainingSet, fold: Fold) -> dict[str, np.ndarray]:
    outputs = model.predict(np.concatenate([data.tokens[fold.held_out], data.pool[fold.held_out_pool]]))
    return {
        "scores": outputs["scores"],
        "novelty": outputs["novelty"],
        "spread": np.array(_spread(model, data.pool[fold.pool[:MOST_FOR_SPREAD]])),
        "learnt_novel": np.array(model.learnt_novel),
    }


def _spread(model: Model, own_pool: np.ndarray) -> float:
    """Return the spread of a model's novelty on its own pool, less the extremes; or 0 if the pool is too small."""
    if len(own_pool) < FEWEST_FOR_SPREAD:
        return 0.0
    novelty = model.predict(own_pool[:MOST_FOR_SPREAD])["novelty"]
    return float(np.clip(novelty, *np.quantile(novelty, [0.02, 0.98])).std())


def _joined(results: list[dict[str, np.ndarray]], data: TrainingSet, folds: list[Fold]) -> HeldOut:
    answers = Answers(
        np.concatenate([images for fold in folds for images in (fold.held_out, fold.held_out_pool)]),
        np.concatenate([result["scores"] for result in results]),
        np.concatenate([result["novelty"] for result in results]),
        np.repeat(np.arange(len(folds)), [len(result["novelty"]) for result in results]),
    )
    counts = [count for fold in folds for count in (len(fold.held_out), len(fold.held_out_pool))]
    is_labeled = np.repeat([True, False] * len(folds), counts)
    labeled, pool = answers.part(is_labeled), answers.part(~is_labeled)
    return HeldOut(
        folds=folds,
        labeled=labeled,
        calibrating=np.concatenate([fold.calibrating for fold in folds]),
        fair=data.fair[labeled.images],
        examples=pool.part(pool.images < data.novel_count),
        pool=pool.part(pool.images >= data.novel_count),
        never_held_out=never_held_out(folds, data.labels, data.picked == "given"),
        spreads=np.array([result["spread"] for result in results]),
        learnt_novel=any(result["learnt_novel"] for result in results),
    )
