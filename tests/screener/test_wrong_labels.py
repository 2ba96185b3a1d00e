import numpy as np
import pytest

from bdkeras.screener.wrong_labels import trusted_labels
from made_up_features import CONFIG, tokens_of, training_set


def left_out(clusters, labels, **more):
    data = training_set(tokens_of(clusters), labels, **more)
    return np.flatnonzero(~trusted_labels(CONFIG, data)).tolist()


def mislabeled(wrong, each=12):
    """Return three clusters, and labels by which the first `wrong` images of the first are of the second class."""
    clusters = np.repeat(np.arange(3), each)
    return clusters, np.where(np.arange(len(clusters)) < wrong, 1, clusters)


@pytest.mark.parametrize("wrong", [0, 1, 4])
def test_wrong_labels_are_left_out_even_if_they_share_a_mistake(wrong):
    assert left_out(*mislabeled(wrong)) == list(range(wrong))


def test_a_confirmed_label_is_kept():
    assert left_out(*mislabeled(2), confirmed=np.array([0])) == [1]


def test_a_part_keeps_its_confirmed_labels():
    data = training_set(np.arange(6), [0, 1, 1, 0], confirmed=np.array([1, 3]))
    assert data.part(np.array([0, 2, 3]), np.arange(2)).confirmed.tolist() == [2]


def test_a_few_labels_do_not_overrule_one_another():
    assert left_out(*mislabeled(1, each=4)) == []


def test_a_class_s_rare_second_look_is_kept():
    clusters = np.repeat([0, 1, 2, 3], [12, 12, 12, 2])
    assert left_out(clusters, clusters % 3) == []


def test_classes_that_the_features_cannot_tell_apart_keep_their_labels():
    assert left_out(np.zeros(40, int), np.arange(40) % 2) == []


def test_copies_of_a_wrong_label_go_with_it():
    clusters, labels = mislabeled(1)
    images = [0, 0, *range(len(labels))]
    data = training_set(tokens_of(clusters)[images], labels[images])
    assert np.flatnonzero(~trusted_labels(CONFIG, data)).tolist() == [0, 1, 2]
