"""The student's linear map, on made-up features whose views differ in one direction."""

import numpy as np
import pytest

from bdkeras.student.config import RegressionConfig
from bdkeras.student.regression import ANCHOR, Blocks, Regressor

COUNT, WIDTH, VIEWS, TOKEN = 40, 60, 4, 16
GENERATOR = np.random.default_rng(0)
TARGETS = GENERATOR.normal(size=(COUNT, 3)).astype(np.float32)
POSE, UNSEEN = np.eye(WIDTH, dtype=np.float32)[-2:]
MIXING = np.pad(GENERATOR.normal(size=(3, WIDTH - 2)), ((0, 0), (0, 2))).astype(np.float32)
OWNERS = np.repeat(np.arange(COUNT), VIEWS)
FEATURES = (TARGETS @ MIXING)[OWNERS] + 5 * GENERATOR.normal(size=(len(OWNERS), 1)).astype(np.float32) * POSE
FEATURES += GENERATOR.normal(0, 0.05, FEATURES.shape).astype(np.float32)
FOREIGN = 3 + GENERATOR.normal(0, 0.05, (4, WIDTH)).astype(np.float32)
ALL = np.arange(COUNT)


def regressor(features=FEATURES, owners=OWNERS):
    return Regressor.of(RegressionConfig(), features, owners, Blocks([20, 40]), 10)


def test_it_predicts_the_targets_of_new_images_in_any_pose():
    new = np.random.default_rng(1).normal(size=(9, 3))
    np.testing.assert_allclose(regressor().predictor(TARGETS, 0.01)(new @ MIXING + 5 * POSE), new, atol=0.1)


def test_a_token_ignores_the_pose_and_not_a_direction_that_no_image_had():
    to_tokens, tokens = regressor().tokens(ALL, TARGETS, FOREIGN, TOKEN)
    assert tokens.shape == (COUNT, TOKEN) and np.all(tokens[:, 0] == ANCHOR)
    posed, strange = (
        np.linalg.norm(to_tokens(FEATURES[0] + 5 * way) - to_tokens(FEATURES[0])) for way in (POSE, UNSEEN)
    )
    assert strange > 10 * posed


def test_foreign_images_lie_far_off_in_a_channel_in_which_the_others_do_not_differ():
    to_tokens, tokens = regressor().tokens(ALL, TARGETS, FOREIGN[:3], TOKEN)
    assert to_tokens(FOREIGN[3])[1] > 2.5 and np.abs(tokens[:, 1]).max() < 0.3


def test_an_image_s_own_token_does_not_know_its_target():
    """Were the targets noise, a prediction that had seen them would still follow them."""
    generator = np.random.default_rng(2)
    features = generator.normal(size=(COUNT, 400))[OWNERS] + generator.normal(0, 0.1, (len(OWNERS), 400))
    sides = np.repeat([[-1.0], [1.0]], COUNT // 2, axis=0).astype(np.float32)
    own = Regressor.of(RegressionConfig(), features.astype(np.float32), OWNERS, Blocks([400]), 10)
    to_tokens, tokens = own.tokens(ALL, sides, generator.normal(size=(2, 400)), TOKEN)

    def follows(vectors):
        return abs(np.corrcoef(vectors[:, 2], sides[:, 0])[0, 1])

    assert follows(tokens) < 0.5 < 0.9 < follows(to_tokens(features[::VIEWS]))


def test_a_fold_s_map_owes_nothing_to_the_images_that_it_leaves_out():
    changed = (
        FEATURES + np.random.default_rng(3).normal(size=FEATURES.shape).astype(np.float32) * (OWNERS >= 30)[:, None]
    )
    first, second = (regressor(each).tokens(ALL[:30], TARGETS[:30], FOREIGN, TOKEN)[0] for each in (FEATURES, changed))
    distances = [np.linalg.norm(each(FEATURES) - each(FEATURES[0]), axis=1) for each in (first, second)]
    assert distances[0] == pytest.approx(distances[1], abs=0.02)


def test_an_image_with_one_view_gets_the_token_of_a_new_one():
    owners, targets = np.append(OWNERS, COUNT), np.vstack([TARGETS, [[99, 99, 99]]])
    to_tokens, tokens = regressor(np.vstack([FEATURES, FEATURES[:1]]), owners).tokens(
        np.unique(owners), targets, FOREIGN, TOKEN
    )
    np.testing.assert_allclose(tokens[-1], to_tokens(FEATURES[0]), atol=1e-3)
    np.testing.assert_allclose(tokens[:-1, :4], regressor().tokens(ALL, TARGETS, FOREIGN, TOKEN)[1][:, :4], atol=1e-3)


@pytest.mark.parametrize("features", [FEATURES[:4], FEATURES[:8], np.ones((8, WIDTH), np.float32)])
def test_one_or_two_images_give_tokens_of_an_ordinary_size(features):
    rows = ALL[: len(features) // VIEWS]
    to_tokens, tokens = regressor(features, OWNERS[: len(features)]).tokens(rows, TARGETS[rows], FOREIGN, TOKEN)
    assert np.abs(tokens).max() < 100 and np.abs(to_tokens(features)).max() < 100
