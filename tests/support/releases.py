"""What each release stored in tests/released/, in a folder named after its commit."""

import json
import shutil

from places import RELEASED

RELEASES = ["f52c1f0", "1ec7158"]


def stored(release, name):
    return json.loads((RELEASED / release / f"{name}.json").read_text())


def stored_runs(release):
    """What the release said of its runs, but with an unknown novel share as None, as the changelog says."""
    runs = stored(release, "runs")
    for run in runs.values():
        findings = run["info"].get("findings", {})
        if findings.get("novel_share") == 0:
            findings |= {"novel_share": None, "novel_share_range": None}
    return runs


def work_in_a_copy(release, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED / release, tmp_path / release))
