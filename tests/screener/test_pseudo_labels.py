import numpy as np
import pytest

from bdkeras.screener.projection import fit_projection
from bdkeras.screener.pseudo_labels import pseudo_label_pool, seems_known
from bdkeras.vectors import unit_length
from made_up_features import CONFIG, task, tokens_of, training_set


def pseudo_labels(images, labels, **more):
    embeddings = unit_length(images.reshape(len(images), -1))
    return pseudo_label_pool(CONFIG.pseudo_labels, embeddings, training_set(images, labels, **more))


@pytest.mark.parametrize(("known", "novel", "pool_each"), [(3, 2, 100), (3, 0, 100), (40, 40, 12)], ids=str)
def test_they_name_the_known_and_reject_the_rest(known, novel, pool_each):
    labels, clusters = task(known, novel, 10, pool_each)
    _, pool = fit_projection(CONFIG, training_set(tokens_of(clusters), labels))
    targets, wanted = pool.after(labels), np.eye(known + novel)[clusters, :known]
    assert np.mean((targets.round() == wanted).all(axis=1)) > 0.9
    np.testing.assert_array_equal(targets[: len(labels)], wanted[: len(labels)])
    assert pool.novel_share.median == pytest.approx(novel / (known + novel), abs=0.1)


def test_no_part_of_a_very_tight_class_is_taken_for_novel():
    labels, clusters = task(4, 2, 10, 90)
    for seed in range(8):
        targets = pseudo_labels(tokens_of(clusters, noise=0.2, seed=seed), labels).targets
        assert seems_known(targets)[clusters[40:] < 4].all() and np.mean(seems_known(targets)[clusters[40:] >= 4]) < 0.2


def test_classes_with_one_label_are_not_taken_for_novel_beside_one_with_many():
    labels = np.array([0] * 50 + [1, 2, 3, 4])
    clusters = np.concatenate([labels, np.tile(np.arange(5), 60)])
    assert np.mean(seems_known(pseudo_labels(tokens_of(clusters, noise=1.5), labels).targets)) > 0.8


def test_a_pool_too_small_to_judge_keeps_the_images_that_score_as_the_labels_do():
    labels, clusters = task(4, 0, 10, 4)
    pool = pseudo_labels(tokens_of(clusters, noise=5), labels)
    assert np.mean(seems_known(pool.targets)) > 0.8 and pool.novel_share is None


def test_labels_that_were_chosen_as_typical_do_not_make_the_pool_look_novel():
    labels, pool = np.tile(np.arange(4), 12), np.tile(np.arange(4), 100)
    typical = tokens_of(labels[16:], noise=1.5)
    images = np.concatenate([tokens_of(labels[:16], noise=5, seed=2), typical, tokens_of(pool, noise=5, seed=3)])
    misled, honest = (
        1 - pseudo_labels(images, labels, picked=picked).targets.sum(axis=1).mean()
        for picked in ("given", ["given"] * 16 + ["chosen"] * 32)
    )
    assert honest < 0.15 and misled > honest + 0.1


def test_novel_examples_mark_their_kind_as_novel():
    """So few novel images make no excess, and lie so close to class 0 that only the examples can set them apart."""
    labels, pool = np.repeat(np.arange(3), 4), np.tile(np.arange(3), 100)
    novel = 0.75 * tokens_of(np.zeros(36, int), seed=2) + 0.5 * tokens_of(np.full(36, 9), noise=3, seed=3)
    images = np.concatenate([tokens_of(labels, noise=3), novel, tokens_of(pool, noise=3, seed=4)])
    without, given = (pseudo_labels(images, labels, novel_count=count).targets.sum(axis=1) for count in (0, 6))
    assert not given[:6].any() and given[6:36].mean() < 0.3 < 0.5 < without[6:36].mean()
    assert given[36:][pool > 0].mean() > 0.7
