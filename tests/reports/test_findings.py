import numpy as np
import pytest

from bdkeras.calibration.config import NovelShareConfig
from bdkeras.reports.findings import novel_image_findings, pool_findings
from bdkeras.reports.headline import headline_lines
from bdkeras.reports.model_text import _finding_lines
from bdscreen import Screening


@pytest.mark.parametrize(
    ("labels", "novel", "share", "caught"),
    [
        (200, 0.4, "(90% range: ", "of the kinds that are among"),
        (200, 0, "perhaps none, and at most", "unknown"),
    ],
)
def test_the_share_is_stated_as_a_range_and_never_as_zero(labels, novel, share, caught):
    generator = np.random.default_rng(1)
    pool = generator.normal(size=500) + 6 * (np.arange(500) < 500 * novel)
    findings = novel_image_findings(NovelShareConfig(), generator.normal(size=labels), pool, threshold=2)
    findings["cross_validation"] = {"images": 9, "accuracy": 1, "probe_accuracy": 1, "suspect_labels": []}
    lines = dict(_finding_lines(findings))
    model = {"threshold": 2, "calibration": {"source": "cross-validation"}, "provenance": {"training": "frozen"}}
    lines |= headline_lines(model | {"findings": findings})
    assert share in lines["Novel among the unlabelled"] and caught in lines["Novel images missed"]
    assert lines["Estimated accuracy"].startswith("anywhere from 70% to 100% (95% range), judged by only 9 labels")


@pytest.mark.parametrize(
    ("known", "novel", "warning"),
    [([2, 3], 95, "95% of the pool is flagged"), ([95, 5], 9, "'a' takes 95%"), ([60, 9], 31, "")],
)
def test_a_lopsided_pool_gets_a_warning(known, novel, warning):
    warnings = pool_findings(Screening(threshold=0, known=dict(zip("ab", known, strict=True)), novel=novel))["warnings"]
    assert len(warnings) == bool(warning) and warning in "".join(warnings)
