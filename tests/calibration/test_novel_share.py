import numpy as np
import pytest

from bdkeras.calibration.config import NovelShareConfig
from bdkeras.calibration.novel_share import NovelShare


@pytest.mark.parametrize(("share", "gap"), [(0.03, 3), (0.1, 5), (0.4, 5), (0.4, 2), (0.8, 3)])
def test_the_ranges_of_the_novel_share_and_of_what_is_caught_hold(share, gap):
    held = []
    for seed in range(60):
        generator = np.random.default_rng(seed)
        novel = np.arange(400) < 400 * share
        pool = generator.normal(size=400) + gap * novel
        curves = NovelShare.of(NovelShareConfig(), generator.normal(size=60), pool)
        truths = {curves.of_pool(): share, curves.caught_by(1.5): np.mean(pool[novel] > 1.5)}
        held.append([estimate.low - 0.01 <= truth <= estimate.high + 0.01 for estimate, truth in truths.items()])
    assert np.mean(held, axis=0).min() >= 0.87


def test_weak_evidence_gives_a_small_share_and_a_wide_range():
    generator = np.random.default_rng(0)
    shares = [
        NovelShare.of(NovelShareConfig(), *np.split(generator.normal(size=510), [10])).of_pool() for _ in range(40)
    ]
    assert np.median([share.median for share in shares]) < 0.06 and np.median([share.high for share in shares]) > 0.3
    assert np.mean([share.low < 0.01 for share in shares]) > 0.9
