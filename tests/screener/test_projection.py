import numpy as np
import pytest

from bdkeras.screener.components import Standardizer
from bdkeras.screener.layer_weights import block_shares
from bdkeras.screener.projection import fit_projection
from bdkeras.vectors import unit_length
from made_up_features import CENTERS, CONFIG, WIDTH, task, tokens_of, training_set


def embedded(projection, tokens):
    return unit_length(Standardizer(projection.mean, projection.scale)(tokens) @ projection.matrix - projection.offset)


@pytest.mark.parametrize(("telling", "block"), [([2, 3], 0), ([0, 1], 2)])
def test_the_weight_goes_to_the_blocks_that_tell_the_classes_apart(telling, block):
    labels, clusters = task(4, 2)
    projection, _ = fit_projection(CONFIG, training_set(tokens_of(clusters, telling), labels))
    shares = block_shares(projection.layer_weights)
    assert shares.sum() == pytest.approx(1) and shares[block] > 0.5


def test_whitening_shrinks_what_varies_within_every_class():
    labels, clusters = task(4, 2)
    lighting = np.random.default_rng(2).normal(0, 3, (len(clusters), 1, 1)) * CENTERS[-1]
    images = tokens_of(clusters, noise=0.5) + lighting.astype("f")

    def nearest_mean_accuracy(vectors):
        means = unit_length(np.stack([vectors[: len(labels)][labels == label].mean(axis=0) for label in range(4)]))
        return np.mean(((vectors @ means.T).argmax(axis=1) == clusters)[clusters < 4])

    projection, _ = fit_projection(CONFIG, training_set(images, labels))
    assert nearest_mean_accuracy(images.reshape(len(images), -1)) < 0.85
    assert nearest_mean_accuracy(embedded(projection, images)) > 0.97


def test_the_projection_ignores_what_a_second_view_changes():
    labels, clusters = task(4, 0)
    images = tokens_of(clusters)
    changed = images + (images[:, :, :1] * np.eye(WIDTH)[0] * -2).astype("f")  # One channel changes its sign.

    def distance(views):
        projection, _ = fit_projection(CONFIG, training_set(images, labels, views=views))
        return np.linalg.norm(embedded(projection, images) - embedded(projection, changed), axis=1).mean()

    assert distance(dict(enumerate(changed[:100]))) < 0.8 * distance({})


def test_views_and_novel_examples_follow_their_images_into_a_part():
    data = training_set(np.arange(8), [0, 1, 1], novel_count=2, views={1: 10, 4: 40, 6: 60})
    part = data.part(np.array([0, 2]), np.array([1, 2, 3]))
    assert (part.tokens.tolist(), part.views, part.novel_count) == ([0, 2, 4, 5, 6], {2: 40, 4: 60}, 1)
