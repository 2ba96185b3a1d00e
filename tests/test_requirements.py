"""What the two packages ask pip for."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def requirements(folder):
    return set(tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8"))["project"]["dependencies"])


def test_bdkeras_requires_all_that_the_app_within_it_does():
    assert requirements(ROOT / "app") - requirements(ROOT) == set()
