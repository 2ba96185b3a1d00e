from dataclasses import replace

import numpy as np
import pytest

from bdkeras.screener.components import Components
from bdkeras.screener.distances import FLOOR, Gaussians
from bdkeras.screener.layer_weights import block_shares, choose_layer_weights
from made_up_features import CENTERS, CONFIG, task, tokens_of

OWN = CONFIG.distance


def gaussians_of(tokens, labels):
    return Gaussians.of_labels(OWN, Components.of(OWN, tokens, labels, np.ones(6)), labels)


def test_a_member_s_distances_are_those_from_the_gaussians_of_the_others():
    labels = np.array([0] * 12 + [1] * 3 + [2])
    images = Components.of(OWN, tokens_of(labels), labels, np.ones(6))
    gaussians = Gaussians.of_labels(OWN, images, labels)
    assert gaussians.alone.tolist() == [False] * 15 + [True]

    def variance(members):
        parts = (images.coordinates[members & (labels == label)] for label in range(3))
        return sum(len(part) * part.var(axis=0).sum() for part in parts) + np.sum(images.left_out[members] + FLOOR)

    for image in (0, 13):
        others = np.arange(16) != image
        same_ridge = OWN.model_copy(update={"shrinkage": OWN.shrinkage * variance(others | True) / variance(others)})
        refitted = Gaussians.of(same_ridge, images, labels, others)
        np.testing.assert_allclose(gaussians.distances[image], refitted.distances[image], rtol=1e-3)


def test_what_the_components_leave_out_still_counts():
    labels, clusters = task(3, 1, pool_each=10)
    images = Components.of(OWN.model_copy(update={"dimensions": 2}), tokens_of(clusters), labels, np.ones(6))
    whole, cut = (
        Gaussians.of_labels(OWN, each, labels).distances.min(axis=1)
        for each in (images, replace(images, left_out=0 * images.left_out))
    )
    assert whole[clusters == 3].min() > whole[clusters < 3].max() > 2 * cut[clusters < 3].max()


def test_whitening_shrinks_what_varies_within_every_class():
    labels, clusters = task(4, 0)
    lighting = np.random.default_rng(2).normal(0, 3, (len(clusters), 1, 1)) * CENTERS[-1]
    tokens = tokens_of(clusters, noise=0.5) + lighting.astype("f")
    flat = tokens.reshape(len(tokens), -1)
    means = np.stack([flat[:32][labels == label].mean(axis=0) for label in range(4)])
    assert np.mean(np.linalg.norm(flat[:, None] - means, axis=2).argmin(axis=1) == clusters) < 0.85
    assert np.mean(gaussians_of(tokens, labels).distances.argmin(axis=1) == clusters) > 0.97


def test_a_class_with_one_label_lies_as_near_to_its_images_as_one_with_many():
    labels = np.array([0] * 50 + [1, 2])
    clusters = np.concatenate([labels, np.tile(np.arange(3), 50)])
    own = gaussians_of(tokens_of(clusters), labels).distances[np.arange(len(clusters)), clusters][52:].reshape(50, 3)
    assert own.mean(axis=0)[1:] == pytest.approx([own[:, 0].mean()] * 2, rel=0.2)


@pytest.mark.parametrize(("telling", "block"), [([2, 3], 0), ([0, 1], 2)])
def test_the_weight_goes_to_the_blocks_that_tell_the_classes_apart(telling, block):
    labels, _ = task(4, 0)
    shares = block_shares(choose_layer_weights(OWN, tokens_of(labels, telling), labels))
    assert shares.sum() == pytest.approx(1) and shares[block] > 0.5
