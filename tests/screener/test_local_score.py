"""The local score on made-up patches."""

import numpy as np
import pytest

from bdkeras.patches import as_bytes
from bdkeras.screener.local.bank import covering, fit_bank
from bdkeras.screener.local.config import BankConfig, LocalConfig
from bdkeras.screener.local.deciding import good_class_among, is_one_product_each, is_varied, may_be_one_product
from bdkeras.screener.local.fitting import LocalTask, fit_local_score
from bdkeras.screener.local.related import related_folds
from bdkeras.vectors import unit_length

WIDTH, PATCHES = 48, 36
CONFIG = LocalConfig(bank=BankConfig(size=256, dimensions=32))
SIGHTS, DEFECTS = np.split(np.random.default_rng(0).normal(size=(10, WIDTH)), [6])
SPOT = 14


def parts(count, seed, defect=None, noise=0.3):
    """Each patch is one of a few sights, and a defect changes the patch SPOT."""
    generator = np.random.default_rng(seed)
    patches = SIGHTS[generator.integers(6, size=(count, PATCHES))] + generator.normal(0, noise, (count, PATCHES, WIDTH))
    if defect is not None:
        patches[:, SPOT] += DEFECTS[defect]
    return as_bytes(patches)


def fitted(labeled, pool=(), defective=(), checked=(), good=0, examples=()):
    images = np.concatenate([labeled, *pool, *defective, *examples])
    sizes = [len(labeled), sum(map(len, pool)), *map(len, defective), sum(map(len, examples))]
    of_labeled, of_pool, *of_types, of_examples = np.split(np.arange(len(images)), np.cumsum(sizes)[:-1])
    classes = np.where(np.arange(len(images)) < sum(sizes[:2]), 0, -1)
    of_pool = np.random.default_rng(0).permutation(of_pool)
    task = LocalTask(
        images.__getitem__, classes, of_labeled, of_pool, np.array(checked, int), of_types, of_examples, good
    )
    return fit_local_score(CONFIG, task)


def outputs_of(local, patches):
    whole = {"scores": np.ones((len(patches), 1), np.float32), "novelty": np.zeros(len(patches), np.float32)}
    return {name: np.asarray(each) for name, each in local.decide(whole, local.patch_model.measure(patches)).items()}


def test_a_distance_is_the_geometric_mean_of_the_nearest_patch_s_and_the_mahalanobis_one():
    good, new = parts(5, 0), parts(2, 1, defect=0)
    distances, _ = fit_bank(BankConfig(dimensions=WIDTH), good)(new.astype(np.float32))
    bank, vectors = (unit_length(each.reshape(-1, WIDTH).astype(float)) for each in (good, new))
    nearest = np.sum((vectors[:, None] - bank) ** 2, axis=-1).min(axis=1)
    covariance, centered = np.cov(bank.T, bias=True), vectors - bank.mean(axis=0)
    covariance += 0.1 * np.trace(covariance) / WIDTH * np.eye(WIDTH)
    mahalanobis = np.sum(centered @ np.linalg.inv(covariance) * centered, axis=1)
    np.testing.assert_allclose(np.ravel(distances), ((nearest + 1e-3) * mahalanobis) ** 0.25, rtol=1e-3)


def test_rounding_does_not_move_the_distance_of_a_patch_that_is_all_but_in_the_bank():
    good = parts(5, 0).astype(np.float32)
    bank = fit_bank(BankConfig(dimensions=WIDTH), good)
    np.testing.assert_allclose(bank(good)[0], bank(good * 1.37)[0], rtol=5e-6)


def test_the_bank_is_bounded_and_keeps_the_rare_sights():
    vectors = np.random.default_rng(0).normal(size=(3000, 8))
    vectors[-8:] += 20 * np.eye(8)
    kept = covering(vectors, 300)
    assert len(np.unique(kept, axis=0)) == len(kept) == 300 and np.sum(kept.max(axis=1) > 15) == 8


def test_it_finds_a_spot_and_shows_where():
    local = fitted(parts(25, 0))
    good, bad = outputs_of(local, parts(100, 1)), outputs_of(local, parts(20, 2, defect=0))
    assert bad["novelty"].min() > 0 and np.mean(good["novelty"] > 0) < 0.15
    assert bad["anomaly_map"].shape == (20, 6, 6) and set(bad["anomaly_map"].reshape(20, -1).argmax(axis=1)) == {SPOT}
    black, white = local.map_range
    assert white == -black > 0 and np.median(good["anomaly_map"]) == pytest.approx(black, rel=0.15)


@pytest.mark.parametrize("defective", [5, 30, 90])
def test_a_dirty_pool_cannot_teach_it_a_defect(defective):
    local = fitted(parts(25, 0), [parts(100 - defective, 1), parts(defective, 2, defect=0)])
    assert outputs_of(local, parts(20, 3, defect=0))["novelty"].min() > 20


@pytest.mark.parametrize("checked", [(), (24,)])
def test_a_good_label_with_a_defect_is_left_out_unless_it_was_checked(checked):
    local = fitted(np.concatenate([parts(24, 0), parts(1, 1, defect=0)]), checked=checked)
    assert local.doubted.tolist() == ([] if checked else [24])
    assert (outputs_of(local, parts(20, 2, defect=0))["novelty"].mean() > 100) == (not checked)


def test_it_names_the_known_types_and_flags_an_unseen_one_even_beside_them():
    local = fitted(parts(15, 0), [parts(60, 1)], [parts(4, 2, defect=0), parts(4, 3, defect=1)], good=1)
    for defect, closest in ((0, 0), (None, 1), (1, 2)):
        outputs = outputs_of(local, parts(20, 4, defect))
        assert np.mean(outputs["scores"].argmax(axis=1) == closest) >= 0.9 and np.mean(outputs["novelty"] > 10) <= 0.1
    both = parts(20, 5, defect=0)
    both[:, 0] = parts(20, 6, defect=2)[:, SPOT]
    for unseen in (parts(20, 7, defect=2), both):
        assert outputs_of(local, unseen)["novelty"].min() > 10


def test_examples_of_a_faint_defect_help_to_catch_it():
    def faint(count, seed):
        return np.rint(0.6 * parts(count, seed) + 0.4 * parts(count, seed, defect=0)).astype(np.int8)

    def caught(local):
        good, bad = (outputs_of(local, patches)["novelty"] for patches in (parts(100, 3), faint(100, 4)))
        return np.mean(bad > np.quantile(good, 0.95))

    assert caught(fitted(parts(25, 0), examples=[faint(10, 1)])) > caught(fitted(parts(25, 0))) + 0.2


def test_the_views_of_one_part_share_a_fold():
    part = np.random.default_rng(0).permutation(np.repeat(np.arange(12), 4))
    views = parts(12, 0)[part] + np.random.default_rng(1).normal(0, 5, (48, PATCHES, WIDTH))
    folds = related_folds(views, np.zeros(48, int))
    assert len(set(folds)) == 5 and all(len(set(folds[part == number])) == 1 for number in range(12))


def test_equal_images_still_lie_in_several_folds():
    assert len(set(related_folds(np.repeat(parts(1, 0), 20, axis=0), np.zeros(20, int)))) > 1


def whole_images(labels, apart, spread):
    generator = np.random.default_rng(0)
    means = generator.normal(size=WIDTH) + apart * generator.normal(size=(3, WIDTH))
    return means[labels] + spread * generator.normal(size=(len(labels), WIDTH))


LABELS = np.repeat([0, 1, 2], 10)


def test_the_good_class_is_the_one_with_no_spot_of_its_own():
    alike, apart = whole_images(LABELS, 0, 0.3), whole_images(LABELS, 0.4, 0.1)
    inspected = np.concatenate([parts(10, 0, defect=0), parts(10, 1), parts(10, 2, defect=1)])
    assert good_class_among(CONFIG, alike, inspected, LABELS, None) == 1
    each_with_a_spot = np.concatenate([parts(10, seed, defect=seed) for seed in range(3)])
    assert good_class_among(CONFIG, alike, each_with_a_spot, LABELS, None) is None
    # A name is enough, unless the whole images tell the classes apart and the spots do not.
    assert good_class_among(CONFIG, apart, inspected, LABELS, 1) == 1
    assert good_class_among(CONFIG, apart, parts(30, 0), LABELS, 1) is None


@pytest.mark.parametrize(
    ("apart", "spread", "one_product", "one_each"),
    [(0.1, 0.3, True, False), (3, 0.3, False, True), (3, 3, False, False)],
)
def test_products_are_told_from_ordinary_classes(apart, spread, one_product, one_each):
    tokens = whole_images(LABELS, apart, spread)
    assert may_be_one_product(CONFIG.deciding, tokens, LABELS) == one_product
    assert is_one_product_each(CONFIG.deciding, tokens, LABELS) == one_each


def test_a_lone_class_of_varied_things_is_no_product():
    assert [is_varied(CONFIG.deciding, whole_images(LABELS * 0, 0, spread)) for spread in (0.5, 2)] == [False, True]
