"""Check that a `gpu` folder's wheel is its parent's with the `gpu` extra, and has one onnxruntime on each platform.

python .ci/check_gpu_wheel.py PARENT.whl GPU.whl
"""

import sys
import zipfile
from importlib.metadata import Distribution, distributions

from packaging.requirements import Requirement

PLATFORMS = [("linux", "x86_64"), ("linux", "aarch64"), ("darwin", "arm64"), ("darwin", "x86_64"), ("win32", "AMD64")]


def installs(package: Distribution, extra: str, system: str, machine: str) -> set[str]:
    """Return the names of what a package requires on a platform, with one extra."""
    environment = {"extra": extra, "sys_platform": system, "platform_machine": machine}
    requirements = map(Requirement, package.requires or [])
    return {one.name for one in requirements if not one.marker or one.marker.evaluate(environment)}


def main(*wheels: str) -> None:
    """Compare the two wheels' files, commands and requirements."""
    files = [set(zipfile.ZipFile(wheel).namelist()) for wheel in wheels]
    assert files[0] == files[1], files[0] ^ files[1]
    [parent], [gpu] = (distributions(path=[wheel]) for wheel in wheels)
    assert parent.read_text("entry_points.txt") == gpu.read_text("entry_points.txt")
    for platform in PLATFORMS:
        expected = installs(parent, "gpu", *platform)
        if "onnxruntime-gpu" in expected:
            expected.remove("onnxruntime")
        assert installs(gpu, "", *platform) == expected, platform


if __name__ == "__main__":
    main(*sys.argv[1:])
