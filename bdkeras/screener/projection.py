"""Fitting the projection: weigh the backbone's blocks, keep the principal components, and whiten within classes."""

from dataclasses import dataclass

import numpy as np

from bdkeras.data.training_set import TrainingSet
from bdkeras.features.tokens import pooled_features
from bdkeras.screener.components import Standardizer, neighbor_scatter, principal_axes, scatter
from bdkeras.screener.config import ProjectionConfig, ScreenerConfig
from bdkeras.screener.layer_weights import choose_layer_weights
from bdkeras.screener.pseudo_labels import PseudoLabels, pseudo_label_pool, seems_known
from bdkeras.vectors import clusters, sums_by, unit_length, whitening


@dataclass(frozen=True)
class Projection:
    """The numbers that take an image's pooled features to its embedding. The `AdaptedTokens` layer applies them.

    Attributes:
        mean, scale: Those of the `Standardizer`, which comes first.
        matrix: (2 × blocks × e, D). It weighs the blocks, keeps their principal components and whitens those.
        offset: (D,), the training images' mean after that, which is subtracted.
        layer_weights: The weights that are in the matrix, for the run's report.
    """

    mean: np.ndarray
    scale: np.ndarray
    matrix: np.ndarray
    offset: np.ndarray
    layer_weights: np.ndarray


def fit_projection(config: ScreenerConfig, data: TrainingSet) -> tuple[Projection, PseudoLabels]:
    """Return the projection for some distinct images, and their pool's pseudo-labels. Each improves the other."""
    own = config.projection
    pooled = pooled_features(data.tokens, config.grid)
    _, vector_count, width = pooled.shape
    standardizer = Standardizer.of(pooled, own)
    joined = standardizer(pooled)
    del pooled
    weights = choose_layer_weights(config, joined, data.labels, blocks=vector_count // 2)
    axes = principal_axes(joined, weights, min(own.dimensions, width), own)
    offset = joined.mean(axis=0) @ axes
    vectors = unit_length(joined @ axes - offset)
    del joined

    # What differs between an image and its second view says nothing about its class.
    between_views: np.ndarray | float = 0.0
    if data.views:
        viewed = standardizer(pooled_features(np.stack(list(data.views.values())), config.grid))
        between_views = own.view_weight * scatter(unit_length(viewed @ axes - offset) - vectors[list(data.views)])

    # First whiten among neighbours, for want of classes.
    embeddings = unit_length(vectors @ whitening(neighbor_scatter(vectors, own) + between_views, own.shrinkage))
    groups = _groups(own, embeddings, data, pseudo_label_pool(config.pseudo_labels, embeddings, data))

    # Then whiten within the pseudo-labelled classes, and label the pool again.
    means = sums_by(groups, vectors) / np.bincount(groups)[:, None].astype(np.float32)
    white = whitening(scatter(vectors - means[groups]) + between_views, own.shrinkage)
    pseudo_labels = pseudo_label_pool(config.pseudo_labels, unit_length(vectors @ white), data)
    return Projection(standardizer.mean, standardizer.scale, axes @ white, offset @ white, weights), pseudo_labels


def _groups(config: ProjectionConfig, embeddings: np.ndarray, data: TrainingSet, pool: PseudoLabels) -> np.ndarray:
    """Number each image by its class, or, if it seems novel, by its cluster among those that do."""
    targets = pool.after(data.labels)
    groups, novel = targets.argmax(axis=1), ~seems_known(targets)
    if novel.any():
        count = int(np.clip(round(novel.sum() / config.novel_cluster_size), 1, config.most_novel_clusters))
        groups[novel] = data.num_classes + clusters(embeddings[novel], count)
    return groups
