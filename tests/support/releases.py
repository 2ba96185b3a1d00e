"""What each release stored in tests/released/, in a folder named after its commit."""

import json
import shutil

from places import RELEASED

RELEASES = ["f52c1f0", "1ec7158"]


def stored(release, name):
    return json.loads((RELEASED / release / f"{name}.json").read_text())


def work_in_a_copy(release, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED / release, tmp_path / release))
