"""Cross-validating any estimator: a function from a training set to a model."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import numpy as np

from bdkeras.calibration.config import FoldConfig
from bdkeras.calibration.folds import Fold, never_held_out
from bdkeras.calibration.held_out import Answers, HeldOut
from bdkeras.data.training_set import TrainingSet
from bdkeras.devices.cluster import current_cluster
from bdkeras.runs.kept_work import keep, kept
from bdscreen.model.file import Outputs


class Model(Protocol):
    """What an estimator returns."""

    def predict(self, tokens: np.ndarray) -> Outputs:
        """Return the images' `scores`, (N, K), and `novelty`, (N)."""


def cross_validate(
    config: FoldConfig,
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
            result = _answers(config, fit(data.part(fold.labeled, fold.pool)), data, fold)
            if file:
                keep(file, result)
        results.append(result)
        advance()
    if not results or not all(np.isfinite(result["novelty"]).all() for result in results):
        return None
    return _joined(results, data, folds)


def on_scale_of(config: FoldConfig, held_out: HeldOut, model: Model, data: TrainingSet) -> HeldOut:
    """Return the folds' answers with their novelty stretched to the scale of the model fitted to all `data`."""
    if not held_out.spread or not (spread := _spread(config, model, data.pool)):
        return held_out
    stretch = spread / held_out.spread
    return held_out.moved(lambda novelty: novelty * stretch)


def _answers(config: FoldConfig, model: Model, data: TrainingSet, fold: Fold) -> dict[str, np.ndarray]:
    outputs = model.predict(np.concatenate([data.tokens[fold.held_out], data.pool[fold.held_out_pool]]))
    spread = _spread(config, model, data.pool[fold.pool[: config.spread_images[1]]])
    return {"scores": outputs["scores"], "novelty": outputs["novelty"], "spread": np.array(spread)}


def _spread(config: FoldConfig, model: Model, own_pool: np.ndarray) -> float:
    """Return the spread of a model's novelty on its own pool, or 0 if the pool is too small to tell it.

    A model that finds more of the pool novel stretches all its scores, those of known images too. Dividing by the
    spread makes the scores of the folds and of the final model comparable.
    """
    fewest, most = config.spread_images
    if len(own_pool) < fewest:
        return 0.0
    novelty = np.minimum(model.predict(own_pool[:most])["novelty"], config.spread_ceiling)
    return float(np.clip(novelty, *np.quantile(novelty, [config.spread_tail, 1 - config.spread_tail])).std())


def _joined(results: list[dict[str, np.ndarray]], data: TrainingSet, folds: list[Fold]) -> HeldOut:
    """Join the folds' answers, with each one's novelty stretched to their mean spread."""
    spreads = np.array([result["spread"] for result in results])
    spread = float(spreads.mean()) if spreads.all() else None
    answers = Answers(
        np.concatenate([images for fold in folds for images in (fold.held_out, fold.held_out_pool)]),
        np.concatenate([result["scores"] for result in results]),
        np.concatenate([result["novelty"] * (spread / result["spread"] if spread else 1) for result in results]),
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
        spread=spread,
    )
