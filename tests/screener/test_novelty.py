"""The first release's seeding, the guard, folds and findings, on clusters whose truth is known."""

import numpy as np
import pytest
from bdkeras.novelty.first_release_seeding import seed_pool

from bdkeras import layers
from bdkeras.novelty.findings import pool_findings
from bdkeras.novelty.folds import duplicate_groups, make_folds
from bdkeras.novelty.guard import fit_guard
from bdkeras.novelty.neighbors import unit_length
from bdscreen import Screening

CENTERS = np.random.default_rng(0).normal(size=(6, 48))


def draw(clusters, seed=1):
    return unit_length(CENTERS[clusters] + np.random.default_rng(seed).normal(0, 0.7, (len(clusters), 48))).astype("f")


@pytest.mark.parametrize("sizes", [[150, 150, 150, 150, 150], [150, 150, 150], [400, 90, 20, 200]], ids=str)
def test_seeds_name_the_known_and_reject_the_rest(sizes):
    labels, pool = np.repeat(np.arange(3), 10), np.repeat(np.arange(len(sizes)), sizes)
    seeds = seed_pool(draw(np.concatenate([labels, pool])), labels, 3)
    targets = seeds.targets[30:]
    assert seeds.novel_share == pytest.approx(np.mean(pool > 2), abs=0.06)
    for cluster in range(len(sizes)):
        wanted = np.eye(6)[cluster, :3]
        assert np.mean((targets[pool == cluster].round() == wanted).all(axis=1)) > 0.8
    np.testing.assert_array_equal(seeds.targets[:30], np.eye(3)[labels])


@pytest.mark.parametrize(("labels", "pool"), [([0, 1], []), ([0, 1], [0]), ([0, 1, 1], [0, 1, 4] * 20)])
def test_the_smallest_inputs_still_give_seeds_and_a_guard(labels, pool):
    vectors = draw(labels + pool)
    seeds = seed_pool(vectors, np.array(labels), 2)
    assert np.isfinite(seeds.targets).all() and seeds.novel_share == 0
    assert np.isfinite(fit_guard(vectors, 2, draw([5])).penalty(vectors)).all()


def test_near_duplicate_labels_do_not_make_a_clean_pool_look_novel():
    labels = np.repeat(np.arange(3), 4)
    once, pool = draw(labels), draw([0, 1, 2] * 150, seed=2)
    twice = np.concatenate([once, unit_length(once + 0.01), pool])
    assert np.mean(seed_pool(twice, np.tile(labels, 2), 3).targets.sum(axis=1) < 0.5) < 0.15


def test_the_guard_spares_the_known_and_its_layer_agrees():
    guard = fit_guard(draw([0, 1, 2] * 30), 9, draw([5] * 4))
    known, foreign, junk = draw([0, 1, 2] * 100, seed=2), draw([3, 4] * 20), draw([5] * 20, seed=2)
    assert np.mean(guard.penalty(known) > 0.5) < 0.08
    assert np.median(guard.penalty(foreign)) > 3 and np.median(guard.penalty(junk)) > np.max(guard.penalty(foreign))
    layer = layers.DistanceGuard(4, guard.onset, guard.slope, guard.junk_onset, guard.junk_slope)
    layer.build((None, 1, 48))
    layer.set_weights([guard.mean, guard.whitening, guard.junk])
    np.testing.assert_allclose(layer(3 * junk[:, None], np.ones(20, "f")), 1 + guard.penalty(junk), atol=1e-3)


def test_a_class_that_really_is_junk_is_not_penalised_as_such():
    guard = fit_guard(draw([0, 5] * 50), 40, draw([5] * 4, seed=3))
    assert np.median(guard.penalty(draw([5] * 50, seed=2))) == 0


def test_near_duplicates_share_a_fold_and_leave_the_pool_with_it():
    labels = np.array([0] * 6 + [1] * 6 + [2])
    labeled, pool = draw(labels), draw([0, 1, 2], seed=2)
    labeled[1], labeled[2], pool[0] = (unit_length(labeled[0] + shift) for shift in (0.01, -0.01, 0.005))
    folds = make_folds(labeled, labels, pool, duplicate_groups(labeled), 3)
    assert sorted(np.concatenate([fold.held_out for fold in folds])) == list(range(12))
    for fold in folds:
        held = {0, 1, 2} & set(fold.held_out)
        assert len(held) in (0, 3) and (0 in fold.pool) == (not held)
        assert set(labels[fold.labeled]) == {0, 1, 2}


@pytest.mark.parametrize(
    ("known", "novel", "warning"),
    [([2, 3], 95, "95% of the pool is flagged"), ([95, 5], 9, "'a' takes 95%"), ([60, 9], 31, "")],
)
def test_a_lopsided_pool_gets_a_warning(known, novel, warning):
    warnings = pool_findings(Screening(threshold=0, known=dict(zip("ab", known, strict=True)), novel=novel))["warnings"]
    assert len(warnings) == bool(warning) and warning in "".join(warnings)
