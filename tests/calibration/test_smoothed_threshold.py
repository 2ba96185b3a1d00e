import numpy as np
import pytest
from scipy import stats

from bdkeras.calibration.threshold import smoothed_sample
from bdscreen.model.thresholds import threshold_keeping


def flagged_shares(shape, count, smooth):
    samples = shape.rvs(size=(min(300, 40_000 // count), count), random_state=0)
    return shape.sf([threshold_keeping(0.95, smooth(sample)) for sample in samples])


@pytest.mark.parametrize("shape", [stats.norm(), stats.gamma(8), stats.t(5)], ids=["normal", "skewed", "heavy"])
@pytest.mark.parametrize("count", [20, 50, 400])
def test_the_threshold_meets_its_aim_on_average_and_strays_no_more_than_a_plain_quantile(shape, count):
    smoothed, plain = (flagged_shares(shape, count, smooth) for smooth in (smoothed_sample, np.sort))
    assert 0.04 < smoothed.mean() < 0.07 and smoothed.std() < plain.std() * 1.02


def test_one_wild_label_moves_the_threshold_little():
    sample = stats.norm.ppf(np.arange(1, 51) / 51)
    usual, wild = (threshold_keeping(0.95, smoothed_sample(np.append(sample, last))) for last in (2.5, 500))
    assert usual == pytest.approx(wild, abs=0.1)


@pytest.mark.parametrize("sample", [[3.0], [2.0] * 50, [1.0, 4.0]])
def test_the_smallest_and_dullest_samples_stay_finite_and_as_many(sample):
    smoothed = smoothed_sample(np.array(sample))
    assert len(smoothed) == len(sample) and smoothed.mean() == pytest.approx(np.mean(sample), abs=0.01)
