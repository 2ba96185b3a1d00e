"""Near-duplicates, folds, and cross-validation of a made-up estimator."""

from types import SimpleNamespace

import numpy as np

from bdkeras.calibration.cross_validation import cross_validate
from bdkeras.calibration.duplicates import distinct_pool
from bdkeras.calibration.folds import make_folds, never_held_out
from bdkeras.vectors import unit_length
from made_up_features import CONFIG, WIDTH, task, tokens_of, training_set


def folds_of(data, count=5):
    return make_folds(CONFIG.folds, CONFIG.duplicates, data, count)


def made_up(labels, pool_size, **more):
    return training_set(tokens_of([*labels, *[0] * pool_size], noise=3), labels, **more)


def test_near_duplicates_share_a_fold_and_leave_the_pool_with_it():
    data = made_up([0] * 6 + [1] * 6 + [2], 9)
    data.tokens[[1, 2, 13 + 4]] = data.tokens[0] + np.array([0.01, -0.01, 0.005])[:, None, None]
    folds = folds_of(data, 3)
    assert sorted(np.concatenate([fold.held_out for fold in folds])) == list(range(12))
    assert sum(fold.calibrating.sum() for fold in folds) == 10
    for fold in folds:
        held = {0, 1, 2} & set(fold.held_out)
        assert len(held) in (0, 3) and (4 in fold.pool) == (not held)
        assert set(data.labels[fold.labeled]) == {0, 1, 2}


def test_frames_of_a_video_count_once_and_a_uniform_class_stays_whole():
    def distinct_of(features, labels):
        return distinct_pool(CONFIG.duplicates, features, labels).tolist()

    distinct, labels = unit_length(tokens_of(np.arange(60) % 3)[:, 0]), np.arange(30) % 3
    frames = np.repeat(distinct[[0, 40]], 40, axis=0) + np.random.default_rng(0).normal(0, 0.02, (80, WIDTH))
    assert distinct_of(np.concatenate([distinct, frames]), labels) == list(range(30))
    assert distinct_of(np.concatenate([distinct[:30], distinct, frames]), np.tile(labels, 2)) == list(range(30))
    assert len(distinct_of(tokens_of(np.arange(90) % 3, noise=0.1)[:, 0], labels)) > 55


def test_each_novel_example_is_held_out_once_and_every_fold_keeps_some():
    folds = folds_of(made_up([0, 1] * 5, 50, novel_count=7))
    assert sorted(index for fold in folds for index in fold.held_out_pool if index < 7) == list(range(7))
    assert all({*fold.pool, *fold.held_out_pool} >= set(range(7)) and fold.pool[0] < 7 for fold in folds)
    assert not any(np.intersect1d(fold.pool, fold.held_out_pool).size for fold in folds)
    # The threshold is set by models that have all the examples, as the final one has.
    assert all(set(fold.pool) >= set(range(7)) for fold in folds if len(fold.held_out))


def test_each_held_out_pool_image_is_in_one_fold_and_not_in_its_training():
    folds = folds_of(made_up([0, 1] * 5, 900))
    assert sorted(np.concatenate([fold.held_out_pool for fold in folds])) == list(range(600))
    assert all(len(fold.pool) == 780 and not set(fold.pool) & set(fold.held_out_pool) for fold in folds)


def test_a_class_with_many_labels_keeps_them_beside_those_with_one_and_does_not_fill_the_sample():
    data = made_up([0] * 51 + [1, 2, 3, 4, 5], 0)
    folds = folds_of(data)
    assert never_held_out(folds, data.labels).tolist() == [1, 2, 3, 4, 5]
    assert sorted(np.bincount(data.labels[fold.labeled])[0] for fold in folds) == [40, 41, 41, 41, 41]
    assert 20 <= sum(fold.calibrating.sum() for fold in folds) <= 25


def model_of(novelty):
    def predict(tokens):
        return {"scores": tokens[:, 0, :2], "novelty": novelty(tokens[:, 0, 0])}

    return SimpleNamespace(predict=predict)


def test_each_answer_is_of_its_image_from_a_model_that_did_not_see_it():
    labels, clusters = task(2, 1)
    data = training_set(tokens_of(clusters), labels, novel_count=3)

    def fit(fold):
        part = data.part(fold.labeled, fold.pool)
        return model_of(lambda values: values + 100 * np.isin(values, part.tokens[:, 0, 0]))

    held_out = cross_validate(fit, data, folds_of(data))
    assert sorted(held_out.labeled.images) == list(range(16)) and sorted(held_out.examples.images) == [0, 1, 2]
    for answers, tokens in ((held_out.labeled, data.tokens), (held_out.pool, data.pool)):
        np.testing.assert_array_equal(answers.scores, tokens[answers.images, 0, :2])
        np.testing.assert_array_equal(answers.novelty, tokens[answers.images, 0, 0])


def test_a_training_that_diverges_gives_no_answers():
    data = made_up([0, 1] * 5, 20)
    assert cross_validate(lambda _: model_of(lambda values: values * np.nan), data, folds_of(data)) is None


def test_a_part_keeps_count_of_its_novel_examples():
    part = training_set(np.arange(8), [0, 1, 1], novel_count=2).part(np.array([0, 2]), np.array([1, 2, 3]))
    assert (part.tokens.tolist(), part.novel_count) == ([0, 2, 4, 5, 6], 1)
