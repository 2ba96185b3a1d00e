import numpy as np
import pytest

from bdkeras.screener.projection import fit_projection
from made_up_features import CONFIG, task, tokens_of, training_set


def pseudo_labels(images, labels, **more):
    return fit_projection(CONFIG, training_set(images, labels, **more))[1]


def chance_known(images, labels, **more):
    return pseudo_labels(images, labels, **more).targets.sum(axis=1)


@pytest.mark.parametrize(("known", "novel", "pool_each"), [(3, 2, 100), (3, 0, 100), (40, 40, 12)], ids=str)
def test_they_name_the_known_and_reject_the_rest(known, novel, pool_each):
    labels, clusters = task(known, novel, 10, pool_each)
    targets = pseudo_labels(tokens_of(clusters), labels).after(labels)
    wanted = np.eye(known + novel)[clusters, :known]
    assert np.mean((targets.round() == wanted).all(axis=1)) > 0.9
    np.testing.assert_array_equal(targets[: len(labels)], wanted[: len(labels)])


def test_no_part_of_a_very_tight_class_is_taken_for_novel():
    labels, clusters = task(4, 2, 10, 90)
    for seed in range(8):
        known = chance_known(tokens_of(clusters, noise=0.2, seed=seed), labels) > 0.5
        assert known[clusters[40:] < 4].all() and np.mean(known[clusters[40:] >= 4]) < 0.2


@pytest.mark.parametrize("known", [2, 5])
def test_a_class_that_fills_the_pool_is_known_and_the_few_novel_images_join_no_class(known):
    labels = np.repeat(np.arange(known), 10)
    pool = np.random.default_rng(0).permutation([0] * 450 + list(np.arange(35) % (known - 1) + 1) + [8, 9] * 7)
    for seed in range(1, 6):
        judged = pseudo_labels(tokens_of([*labels, *pool], noise=2, seed=seed), labels)
        assert np.mean(judged.targets[pool == 0, 0] > 0.9) > 0.97
        assert judged.members[pool == 0].mean() > 0.65 and judged.members[pool >= known].sum() <= 2


def test_a_class_with_few_labels_does_not_take_the_whole_pool():
    labels, pool = np.repeat(np.arange(4), [10, 2, 3, 4]), np.tile(np.arange(4), 80)
    for seed in range(1, 8):
        targets = pseudo_labels(tokens_of([*labels, *pool], noise=5, seed=seed), labels).targets
        assert np.bincount(targets.argmax(axis=1)).max() < 0.6 * len(pool)


def test_a_class_so_wide_that_all_is_typical_of_it_takes_in_no_novel_images(monkeypatch):
    monkeypatch.setattr("bdkeras.screener.pseudo_labels._typical", lambda *given: np.ones_like(given[-1], bool))
    labels, pool = np.repeat(np.arange(4), 5), np.array([0, 1, 2, 3] * 50 + [8, 9] * 3)
    images = tokens_of([*labels, *pool], noise=1.5)
    images[-6:] += 0.2 * tokens_of([0] * 6, noise=0)
    members = pseudo_labels(images, labels).members
    assert members[:-6].mean() > 0.8 and not members[-6:].any()


def test_many_labels_that_miss_an_eighth_of_a_crowded_class_do_not_make_it_novel():
    labels, pool = np.repeat([0, 1, 2], [60, 10, 10]), np.repeat([0, 0, 1, 2], [60, 400, 20, 20])
    images = tokens_of([*labels, *pool])
    images[80:140] += 0.7 * tokens_of(np.full(60, 9), noise=0)
    assert chance_known(images, labels).min() > 0.9


def test_classes_with_one_label_are_not_taken_for_novel_beside_one_with_many():
    labels = np.array([0] * 50 + [1, 2, 3, 4])
    clusters = np.concatenate([labels, np.tile(np.arange(5), 60)])
    assert np.mean(chance_known(tokens_of(clusters, noise=1.5), labels) > 0.5) > 0.95


def test_a_pool_too_small_to_judge_is_taken_as_known():
    labels, clusters = task(4, 0, 10, 1)
    assert chance_known(tokens_of(clusters, noise=5), labels) == pytest.approx(1)


def test_labels_that_were_chosen_as_typical_do_not_make_the_pool_look_novel():
    labels, pool = np.tile(np.arange(4), 12), np.tile(np.arange(4), 100)
    typical = tokens_of(labels[16:], noise=1.5)
    images = np.concatenate([tokens_of(labels[:16], noise=5, seed=2), typical, tokens_of(pool, noise=5, seed=3)])
    misled, honest = (
        1 - chance_known(images, labels, picked=picked).mean() for picked in ("given", ["given"] * 16 + ["chosen"] * 32)
    )
    assert honest < 0.15 and misled > honest + 0.1


def test_novel_examples_mark_their_kind_as_novel():
    """So few novel images make no excess, and lie so close to class 0 that only the examples can set them apart."""
    labels, pool = np.repeat(np.arange(3), 4), np.tile(np.arange(3), 100)
    novel = 0.75 * tokens_of(np.zeros(36, int), seed=2) + 0.5 * tokens_of(np.full(36, 9), noise=3, seed=3)
    images = np.concatenate([tokens_of(labels, noise=3), novel, tokens_of(pool, noise=3, seed=4)])
    without, given = (chance_known(images, labels, novel_count=count) for count in (0, 6))
    assert not given[:6].any() and given[6:36].mean() < 0.3 < 0.5 < without[6:36].mean()
    assert given[36:][pool > 0].mean() > 0.7
