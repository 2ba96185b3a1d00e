"""Fitting the features to a task, on made-up summaries whose truth is known."""

import keras
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from bdkeras.networks.adapted import AdaptedFeatures, adapted_heads
from bdkeras.novelty import folds
from bdkeras.novelty.adaptation import Adaptation, Views, adapt
from bdkeras.novelty.calibration import calibrated
from bdkeras.novelty.familiarity import fit_familiarity
from bdkeras.novelty.findings import novel_image_findings
from bdkeras.novelty.guard import fit_guard
from bdkeras.novelty.neighbors import unit_length
from bdkeras.novelty.seeding import seed_pool
from bdkeras.novelty.share import NovelShare
from bdkeras.novelty.space import summaries_of
from bdkeras.reports.headline import headline_lines
from bdkeras.reports.model_text import _finding_lines
from bdkeras.settings.training import FrozenSettings
from bdscreen.model.metadata import Metadata

WIDTH = 32
CENTERS = np.random.default_rng(0).normal(size=(80, 6, WIDTH))
LAST, EARLY, ALL = [0, 1], [2, 3], range(6)
NO_VIEWS = Views(np.arange(0), np.zeros((0, 6, WIDTH), "f"))


def summaries(clusters, telling=ALL, noise=1.0, seed=1):
    """Only the `telling` summaries depend on the cluster."""
    signal = CENTERS[clusters] * np.isin(np.arange(6), telling)[:, None]
    return (signal + np.random.default_rng(seed).normal(0, noise, signal.shape)).astype("f")


def task(known, novel, labels_each=8, pool_each=60):
    labels = np.repeat(np.arange(known), labels_each)
    return labels, np.concatenate([labels, np.tile(np.arange(known + novel), pool_each)])


@pytest.mark.parametrize(("telling", "block"), [(EARLY, 0), (LAST, 2)])
def test_the_mix_goes_to_the_blocks_that_tell_the_classes_apart(telling, block):
    labels, clusters = task(4, 2)
    shares = adapt(summaries(clusters, telling), labels, 4, NO_VIEWS).block_shares
    assert shares.sum() == pytest.approx(1) and shares[block] > 0.5


def test_whitening_shrinks_what_varies_within_every_class():
    labels, clusters = task(4, 2)
    lighting = np.random.default_rng(2).normal(0, 3, (len(clusters), 1, 1)) * CENTERS[-1]
    images = summaries(clusters, noise=0.5) + lighting.astype("f")

    def nearest_mean_accuracy(vectors):
        means = unit_length(np.stack([vectors[: len(labels)][labels == label].mean(axis=0) for label in range(4)]))
        return np.mean(((vectors @ means.T).argmax(axis=1) == clusters)[clusters < 4])

    assert nearest_mean_accuracy(images.reshape(len(images), -1)) < 0.85
    assert nearest_mean_accuracy(adapt(images, labels, 4, NO_VIEWS).space(images)) > 0.97


def test_the_space_ignores_what_a_second_view_changes():
    labels, clusters = task(4, 0)
    images = summaries(clusters)
    changed = images + (images[:, :, :1] * np.eye(WIDTH)[0] * -2).astype("f")  # One channel changes its sign.

    def distance(views):
        space = adapt(images, labels, 4, views).space
        return np.linalg.norm(space(images) - space(changed), axis=1).mean()

    assert distance(Views(np.arange(100), changed[:100])) < 0.8 * distance(NO_VIEWS)


def test_views_follow_their_images_into_a_fold():
    views = Views(np.array([1, 4, 6]), np.array([10, 40, 60])).among(np.array([0, 4, 5, 6]))
    assert (views.images.tolist(), views.summaries.tolist()) == ([1, 3], [40, 60])


@pytest.mark.parametrize(("known", "novel", "pool_each"), [(3, 2, 100), (3, 0, 100), (40, 40, 12)], ids=str)
def test_seeds_name_the_known_and_reject_the_rest(known, novel, pool_each):
    labels, clusters = task(known, novel, 10, pool_each)
    seeds = adapt(summaries(clusters), labels, known, NO_VIEWS).seeds
    wanted = np.eye(known + novel)[clusters, :known]
    assert np.mean((seeds.targets.round() == wanted).all(axis=1)) > 0.9
    np.testing.assert_array_equal(seeds.targets[: len(labels)], wanted[: len(labels)])
    assert seeds.novel_share.median == pytest.approx(novel / (known + novel), abs=0.1)


@pytest.mark.parametrize(
    ("labels", "pool", "noise"),
    [([0, 1], [], 1), ([0, 1], [0], 1), ([0, 1, 1], [0, 1, 4] * 20, 1), ([0, 0, 1, 1], [0, 1] * 20, 0)],
)
def test_the_smallest_and_dullest_inputs_give_finite_results(labels, pool, noise):
    images = summaries(labels + pool, noise=noise)
    adaptation = Adaptation.from_arrays(adapt(images, np.array(labels), 2, NO_VIEWS).as_arrays())
    places, targets = adaptation.space(images), adaptation.seeds.targets
    assert np.isfinite(fit_familiarity(places, targets).penalty(places)).all()
    assert targets.argmax(axis=1)[: len(labels) + 1].tolist() == (labels + pool)[: len(labels) + 1]


def test_classes_with_one_label_are_not_seeded_as_novel_beside_one_with_many():
    labels = np.array([0] * 50 + [1, 2, 3, 4])
    clusters = np.concatenate([labels, np.tile(np.arange(5), 60)])
    places = unit_length(summaries(clusters, noise=1.5).reshape(len(clusters), -1))
    assert np.mean(seed_pool(places, labels, 5).targets.sum(axis=1) > 0.5) > 0.8


def test_a_pool_too_small_to_judge_keeps_the_images_that_score_as_the_labels_do():
    labels = np.repeat(np.arange(4), 10)
    clusters = np.concatenate([labels, np.tile(np.arange(4), 4)])
    places = unit_length(summaries(clusters, noise=5).reshape(len(clusters), -1))
    seeds = seed_pool(places, labels, 4)
    assert np.mean(seeds.targets[len(labels) :].sum(axis=1) > 0.5) > 0.8
    assert (seeds.novel_share.low, seeds.novel_share.high) == (0, 1)


def test_the_layers_repeat_the_arrays():
    labels, clusters = task(3, 2)
    tokens = np.random.default_rng(3).normal(size=(len(clusters), 9, WIDTH)).astype("f")
    tokens[:, [0, 1, 5, 6, 7, 8]] += summaries(clusters)
    read = summaries_of(tokens, grid=2)
    adaptation = adapt(read, labels, 3, NO_VIEWS)
    places, last_block = adaptation.space(read), unit_length(tokens[:, 0])
    features = AdaptedFeatures(FrozenSettings(grid=2), adaptation.space, places[: len(labels)].mean(axis=0))
    guard = fit_guard(last_block[clusters < 3], len(labels), -last_block[:2])
    familiarity = fit_familiarity(places, adaptation.seeds.targets)

    given = keras.Input((5, WIDTH))
    passing_on = keras.Model(given, {"features": given * 1, "novelty": given[:, 0, 0] * 0})
    outputs = adapted_heads(tokens.shape[1:], features, passing_on, (guard, familiarity))(tokens)
    expected = features.of_rows(tokens, np.arange(len(tokens)), places)
    np.testing.assert_allclose(outputs["features"], expected, atol=5e-3)
    np.testing.assert_allclose(outputs["novelty"], guard.penalty(last_block) + familiarity.penalty(places), atol=5e-3)
    # The heads read features that are centred on the labelled images alone.
    assert np.abs(expected[: len(labels), 0].astype("f").mean(axis=0)).max() < 0.01
    assert roc_auc_score(clusters >= 3, familiarity.penalty(places)) > 0.99


@pytest.mark.parametrize(("share", "gap"), [(0.1, 5), (0.4, 5), (0.4, 2), (0.8, 3)])
def test_the_ranges_of_the_novel_share_and_of_what_is_caught_hold(share, gap):
    held = []
    for seed in range(60):
        generator = np.random.default_rng(seed)
        novel = np.arange(400) < 400 * share
        pool = generator.normal(size=400) + gap * novel
        curves = NovelShare(generator.normal(size=60), pool)
        truths = {curves.of_pool(): share, curves.caught_by(1.5): np.mean(pool[novel] > 1.5)}
        held.append([estimate.low - 0.01 <= truth <= estimate.high + 0.01 for estimate, truth in truths.items()])
    assert np.mean(held, axis=0).min() >= 0.75


@pytest.mark.parametrize(
    ("labels", "novel", "share", "caught"),
    [
        (200, 0.4, "(90% range: ", "of the kinds that are among"),
        (200, 0, "perhaps none, and at most", "cannot be told"),
    ],
)
def test_the_share_is_stated_as_a_range_and_never_as_zero(labels, novel, share, caught):
    generator = np.random.default_rng(1)
    pool = generator.normal(size=500) + 6 * (np.arange(500) < 500 * novel)
    findings = novel_image_findings(generator.normal(size=labels), pool, threshold=2)
    findings["cross_validation"] = {"images": 9, "accuracy": 1, "probe_accuracy": 1, "suspect_labels": []}
    lines = dict(_finding_lines(findings))
    model = {"threshold": 2, "calibration": {"source": "cross-validation"}, "provenance": {"training": "frozen"}}
    lines |= headline_lines(model | {"findings": findings})
    assert share in lines["Novel among the unlabelled"] and caught in lines["Novel images missed"]
    assert lines["Estimated accuracy"].startswith("anywhere from 70% to 100% (95% range), judged by only 9 labels")


def test_labels_that_were_chosen_as_typical_do_not_make_the_pool_look_novel():
    labels, pool = np.tile(np.arange(4), 12), np.tile(np.arange(4), 100)
    fair = np.arange(48) < 16
    typical = summaries(labels[16:], noise=1.5)
    images = np.concatenate([summaries(labels[:16], noise=5, seed=2), typical, summaries(pool, noise=5, seed=3)])
    places = unit_length(images.reshape(len(images), -1))
    misled, honest = (1 - seed_pool(places, labels, 4, mask).targets[48:].sum(axis=1).mean() for mask in (None, fair))
    assert honest < 0.15 and misled > honest + 0.1


def test_novel_examples_seed_their_kind_as_novel():
    """So few novel images make no excess, and lie so close to class 0 that only the examples can set them apart."""
    labels, pool = np.repeat(np.arange(3), 4), np.tile(np.arange(3), 100)
    novel = 0.75 * summaries(np.zeros(36, int), seed=2) + 0.5 * summaries(np.full(36, 9), noise=3, seed=3)
    images = np.concatenate([summaries(labels, noise=3), novel, summaries(pool, noise=3, seed=4)])
    places = unit_length(images.reshape(len(images), -1))
    without, given = (seed_pool(places, labels, 3, None, count).targets.sum(axis=1) for count in (0, 6))
    assert not given[12:18].any() and given[18:48].mean() < 0.3 < 0.5 < without[18:48].mean()
    assert given[48:][pool > 0].mean() > 0.7


def test_each_novel_example_is_held_out_once_and_every_fold_keeps_some():
    made = folds.with_pool_held_out([folds.Fold(np.arange(1), np.arange(1, 3), np.arange(4, 50))] * 5, 50, 7)
    assert sorted(index for fold in made for index in fold.held_out_pool if index < 7) == list(range(7))
    assert all({*fold.pool, *fold.held_out_pool} >= set(range(7)) and fold.pool[0] < 7 for fold in made)
    assert not any(np.intersect1d(fold.pool, fold.held_out_pool).size for fold in made)


def test_frames_of_a_video_count_once_and_a_uniform_class_stays_whole():
    generator = np.random.default_rng(0)
    distinct = unit_length(summaries(np.arange(60) % 3)[:, 0])
    frames = unit_length(np.repeat(distinct[[0, 40]], 40, axis=0) + generator.normal(0, 0.02, (80, WIDTH)))
    labels = np.arange(30) % 3
    assert folds.distinct_pool(np.concatenate([distinct, frames]), labels).tolist() == list(range(30))
    twins = np.concatenate([distinct[:30], distinct, frames])
    assert folds.distinct_pool(twins, np.tile(labels, 2)).tolist() == list(range(30))
    uniform = unit_length(summaries(np.arange(90) % 3, noise=0.1)[:, 0])
    assert len(folds.distinct_pool(uniform, labels)) > 55


def test_a_class_with_many_labels_stands_in_for_those_with_one_and_does_not_fill_the_sample():
    labels = np.array([0] * 51 + [1, 2, 3, 4, 5])
    groups = np.arange(len(labels))
    made = folds.with_stand_ins(folds.make_folds(np.eye(56), labels, np.zeros((0, 56)), groups, 5), labels)
    assert folds.never_held_out(made, labels).tolist() == [1, 2, 3, 4, 5]
    assert sorted(np.bincount(labels[fold.labeled])[0] for fold in made) == [1, 1, 1, 1, 41]
    assert 20 <= sum(len(folds.calibration_sample(fold, labels, groups)) for fold in made) <= 25


def test_a_threshold_that_saw_no_image_of_some_classes_states_no_range():
    metadata = Metadata("m", ["a", "b"], 8, "stretch", 0.0, {"source": "method", "rule": ""}, {})
    calibration = calibrated(metadata, np.arange(40.0), 0.95, "cross-validation", unseen_classes=1).calibration
    assert "no range can be given" in calibration["rule"] and calibration["keep_known_range"] == [0, 1]


def test_each_held_out_pool_image_is_in_one_fold_and_not_in_its_training():
    made = folds.with_pool_held_out([folds.Fold(np.arange(1), np.arange(1, 3), np.arange(900))] * 5, 900)
    assert sorted(np.concatenate([fold.held_out_pool for fold in made])) == list(range(600))
    assert all(len(fold.pool) == 780 and not set(fold.pool) & set(fold.held_out_pool) for fold in made)
