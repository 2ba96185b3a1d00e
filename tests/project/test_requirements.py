"""What the two packages ask pip for. `.ci/installs` installs and uses them at both ends of these ranges."""

import json
import re
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

import bdscreen
from places import ROOT

README = (ROOT / "README.md").read_text(encoding="utf-8")
MAIN, APP = (
    tomllib.loads((folder / "pyproject.toml").read_text("utf-8"))["project"] for folder in (ROOT, ROOT / "app")
)


def requirements(project):
    extras = (group for name, group in project["optional-dependencies"].items() if name != "dev")
    return [Requirement(line) for group in (project["dependencies"], *extras) for line in group]


def test_bdkeras_requires_all_that_the_app_within_it_does():
    uncapped = {line.split(",<")[0] for line in MAIN["dependencies"]}  # The caps are for TensorFlow's sake.
    assert set(APP["dependencies"]) - set(MAIN["dependencies"]) - uncapped == set()


@pytest.mark.parametrize("extra", APP["optional-dependencies"])
def test_the_app_s_extras_have_the_versions_and_markers_of_bdkeras(extra):
    in_bdkeras = MAIN["dependencies"] + MAIN["optional-dependencies"].get(extra, [])
    assert set(APP["optional-dependencies"][extra]) - set(in_bdkeras) == set()


@pytest.mark.parametrize(
    "failing",
    ["numpy 2.0.0", "numpy 2.6.0", "onnx 1.20.1", "pillow 12.3.0", "pydicom 3.0.0", "ray 2.50.1", "starlette 1.6.0"],
)
def test_versions_that_are_known_to_fail_are_ruled_out(failing):
    name, version = failing.split()
    assert {version in one.specifier for one in requirements(MAIN) if one.name == name} == {False}


@pytest.mark.parametrize(
    ("system", "machine", "has_wheels"),
    [("linux", "x86_64", True), ("win32", "AMD64", True), ("linux", "aarch64", False), ("darwin", "x86_64", False)],
)
def test_onnxruntime_gpu_is_required_only_where_it_has_wheels(system, machine, has_wheels):
    [requirement] = (one for one in requirements(APP) if one.name == "onnxruntime-gpu")
    assert requirement.marker.evaluate({"sys_platform": system, "platform_machine": machine}) == has_wheels


def test_the_readme_names_the_platforms_and_the_pythons_that_pip_accepts():
    assert all(name in README for name in ("Linux", "aarch64", "Apple silicon", "Intel Mac", "Windows"))
    oldest, newest = map(int, re.search(r"Python 3\.(\d+) to 3\.(\d+)", README).groups())
    accepted = [minor for minor in range(30) if f"3.{minor}" in SpecifierSet(MAIN["requires-python"])]
    assert accepted == list(range(oldest, newest + 1))


def test_the_lock_file_is_within_the_stated_versions():
    lines = (ROOT / "requirements.lock").read_text(encoding="utf-8").splitlines()
    locked = [line.split(" ;")[0].split("==") for line in lines if not line.startswith("#")]
    for one in requirements(MAIN):
        versions = [version for name, version in locked if name == canonicalize_name(one.name)]
        assert versions or one.name == "onnxruntime-gpu", one
        assert all(version in one.specifier for version in versions), one


def test_ci_pins_every_requirement_at_the_lowest_version_that_it_allows():
    printed = subprocess.check_output([sys.executable, ROOT / ".ci" / "floors.py"], text=True)
    floors = {
        f"{one.name}=={end.version}" for one in requirements(MAIN) for end in one.specifier if end.operator == ">="
    }
    assert set(printed.split()) == floors


def test_the_version_is_above_those_of_the_earlier_releases():
    records = [json.loads(file.read_text()) for file in ROOT.glob("tests/released/*/frozen/run.json")]
    earlier = [Version(record["metadata"]["provenance"]["bdkeras"]) for record in records]
    assert Version(bdscreen.__version__) > max(earlier)
