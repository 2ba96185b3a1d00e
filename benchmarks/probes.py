"""Labels-only baselines on the same frozen features: what a user could put together in an afternoon."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from sklearn.covariance import LedoitWolf
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold

from bdkeras.evaluation.metrics import open_set_metrics
from bdkeras.vectors import unit_length

Rule = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def probabilities(train: np.ndarray, labels: np.ndarray, test: np.ndarray) -> np.ndarray:
    return LogisticRegression(C=100, max_iter=1000).fit(train, labels).predict_proba(test)


def top_probability(train: np.ndarray, labels: np.ndarray, test: np.ndarray) -> np.ndarray:
    return 1 - probabilities(train, labels, test).max(axis=1)


def nearest_label(train: np.ndarray, labels: np.ndarray, test: np.ndarray) -> np.ndarray:
    return 1 - (test @ train.T).max(axis=1)


def mahalanobis(train: np.ndarray, labels: np.ndarray, test: np.ndarray) -> np.ndarray:
    means = {label: train[labels == label].mean(axis=0) for label in np.unique(labels)}
    precision = LedoitWolf(assume_centered=True).fit(train - [means[label] for label in labels]).precision_
    return np.min([np.sum((test - mean) @ precision * (test - mean), axis=1) for mean in means.values()], axis=0)


def probe_figures(
    train: np.ndarray, labels: np.ndarray, test: np.ndarray, truth: np.ndarray, class_names: list[str]
) -> dict[str, Mapping[str, Any]]:
    """ "plain" flags by top probability, cross-validated to keep 90%.

    "best" takes each figure from whichever of four rules does best on the test images, which flatters it.
    """
    train, test = unit_length(train), unit_length(test)
    scores = probabilities(train, labels, test)
    folds = list(StratifiedKFold(max(2, min(5, np.bincount(labels).min()))).split(train, labels))

    def figures(rule: Rule, keep: float) -> Mapping[str, Any]:
        held_out = np.concatenate([rule(train[kept], labels[kept], train[held]) for kept, held in folds])
        return open_set_metrics(truth, scores, rule(train, labels, test), np.quantile(held_out, keep), class_names)

    rules = [(top_probability, 0.9), (top_probability, 0.95), (nearest_label, 0.9), (mahalanobis, 0.9)]
    results = [figures(rule, keep) for rule, keep in rules]
    best = {name: max(result[name] for result in results) for name in ("inlier_accuracy", "overall_accuracy", "auroc")}
    return {"plain": results[0], "best": best}
