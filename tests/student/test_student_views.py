import numpy as np
import pytest

from bdkeras.student.config import ViewConfig
from bdkeras.student.views import Symmetries, is_harmless, trial_rows, view_counts, view_of

IMAGE = np.random.default_rng(0).integers(256, size=(20, 20, 3), dtype=np.uint8)


@pytest.mark.parametrize(("mirrored", "turned", "poses"), [(0, 0, 1), (1, 0, 2), (0, 1, 4), (1, 1, 8)])
def test_the_views_have_each_allowed_pose_once_before_any_repeats(mirrored, turned, poses):
    views = [view_of(ViewConfig(shift=0), Symmetries(mirrored, turned), IMAGE, b"key", n) for n in range(16)]
    assert np.array_equal(views[0], IMAGE)
    assert len({view.tobytes() for view in views[:poses]}) == len({view.tobytes() for view in views}) == poses


def test_a_shifted_view_follows_from_the_image_s_key_and_its_number():
    first, again, other = (view_of(ViewConfig(), Symmetries(False, False), IMAGE, b"key", n) for n in (1, 1, 2))
    assert first.shape == IMAGE.shape and np.array_equal(first, again) and not np.array_equal(first, other)


@pytest.mark.parametrize(("labeled", "pool"), [(2, 0), (60, 100), (60, 2000), (60, 10_000), (50_000, 0), (9000, 9000)])
def test_the_views_are_bounded_however_many_images_there_are(labeled, pool):
    counts = view_counts(ViewConfig(), labeled, labeled + pool)
    assert counts.min() >= 1 and counts[0] > 1 and (not pool or counts[labeled] > 1)
    assert np.sum(counts > 1) == min(3000, labeled + pool) and counts[counts > 1].sum() <= 7000


def test_a_change_that_turns_one_class_into_another_is_not_harmless():
    labels = np.repeat([0, 1, 2, 3], 5)
    vectors = 10 * np.eye(4)[labels] + np.random.default_rng(0).normal(size=(20, 4))
    rows = trial_rows(ViewConfig(), labels)
    assert is_harmless(ViewConfig(), vectors, labels, rows, vectors[rows] + 0.1)
    assert not is_harmless(ViewConfig(), vectors, labels, rows, vectors[rows][:, [1, 0, 2, 3]])


def test_the_trial_takes_the_classes_in_turn_and_none_with_one_label():
    labels = np.array([0] * 50 + [1] + [2] * 3)
    assert labels[trial_rows(ViewConfig(), labels)].tolist() == [0, 2] * 3 + [0] * 26
