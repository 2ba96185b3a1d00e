"""The first half of the default estimator: all that is worked out before any head is trained."""

from dataclasses import dataclass

import numpy as np

from bdkeras.calibration.duplicates import distinct_labeled
from bdkeras.data.training_set import TrainingSet
from bdkeras.devices.cluster import current_cluster
from bdkeras.screener.config import ScreenerConfig
from bdkeras.screener.projection import Judge, Projection, fit_projection
from bdkeras.screener.pseudo_labels import PseudoLabels, pseudo_label_pool
from bdkeras.screener.wrong_labels import trusted_labels


@dataclass(frozen=True)
class Survey:
    """What a training set's features say. `trusted` marks the labels to train on."""

    trusted: np.ndarray
    projection: Projection
    pseudo_labels: PseudoLabels


def survey_of(config: ScreenerConfig, data: TrainingSet, judge_pool: Judge = pseudo_label_pool) -> Survey:
    """Leave out the labels that look wrong, and fit the projection and the pool's pseudo-labels to the rest."""
    trusted = current_cluster().arrays_from_chief({"trusted": trusted_labels(config, data)})["trusted"]
    return _survey(config, data, trusted, judge_pool)


def projected_anew(config: ScreenerConfig, data: TrainingSet, earlier: Survey) -> Survey:
    """Return an earlier survey of the same images, with the projection fitted to their new features."""
    return _survey(config, data, earlier.trusted, lambda *_: earlier.pseudo_labels)


def _survey(config: ScreenerConfig, data: TrainingSet, trusted: np.ndarray, judge_pool: Judge) -> Survey:
    rows = np.flatnonzero(trusted)
    distinct = rows[distinct_labeled(config.duplicates, data.part(rows, np.arange(0)))]
    projection, pseudo_labels = fit_projection(config, data.part(distinct, np.arange(len(data.pool))), judge_pool)
    # Another machine's rounding could turn the axes, and the workers share the heads.
    from_chief = current_cluster().arrays_from_chief
    return Survey(trusted, Projection(**from_chief(vars(projection))), PseudoLabels(**from_chief(vars(pseudo_labels))))
