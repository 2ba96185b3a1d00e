"""Pack the GPU check, with its images and wheels, for a Linux machine that has JAX and PyTorch but no network.

python benchmarks/pack_gpu_check.py TASK OUT [--python-version 3.12]

TASK has labeled/, unlabeled/ and test/. For the paper's figures to apply, it is CIFAR-10 6/4 with 25 labels a class.
"""

import argparse
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LARGEST_BYTES = 60 * 2**20
PARTS = ("labeled", "unlabeled", "test")
SOURCES = ("bdkeras", "app/bdscreen", "configs")
SCRIPTS = ("gpu_check.py", "gpu_check_tasks.py", "train_speed.py", "torch_train_peer.py")
# What training imports, less JAX's own needs: NumPy, SciPy and ml_dtypes. Nothing is exported or plotted there.
WHEELS = (
    *("keras", "absl-py", "h5py", "namex", "optree", "packaging", "typing-extensions"),
    *("rich", "markdown-it-py", "mdurl", "pygments"),
    *("pydantic", "pydantic-core", "annotated-types", "typing-inspection"),
    *("beautifulsoup4", "soupsieve"),
    *("filelock", "pi-heif", "pillow", "platformdirs", "protobuf", "pyyaml", "safetensors", "tensorboard"),
)
RUN_SH = """#!/bin/sh
# Runs the next piece of the GPU check; --help has the options. Set PYTHON if JAX is not in python3.
exec "${PYTHON:-python3}" "$(dirname "$0")/code/gpu_check.py" "$@"
"""


def pack(task: Path, out: Path, python_version: str, machine: str) -> int:
    """Fill the folder `out`, and return its size in bytes."""
    for source in SOURCES:
        shutil.copytree(ROOT / source, out / "code" / Path(source).name, ignore=shutil.ignore_patterns("__pycache__"))
    for script in SCRIPTS:
        shutil.copy(ROOT / "benchmarks" / script, out / "code")
    (out / "run.sh").write_text(RUN_SH, newline="\n")
    (out / "run.sh").chmod(0o755)

    platforms = [f"--platform=manylinux{tag}_{machine}" for tag in ("2014", "_2_17", "_2_27", "_2_28")]
    download = ["download", "--quiet", "--no-deps", "--only-binary=:all:", f"--python-version={python_version}"]
    download += [*platforms, f"--constraint={ROOT / 'requirements.lock'}", f"--dest={out / 'wheels'}", *WHEELS]
    if subprocess.call([sys.executable, "-m", "pip", *download]):
        sys.exit("The wheels could not be downloaded; pip's message is above.")

    # Small JPEG files share most of their bytes, their headers, so one solid archive is a third of their size.
    with tarfile.open(out / "images.tar.xz", "w:xz", format=tarfile.GNU_FORMAT, dereference=True) as archive:
        for part in PARTS:
            archive.add(task / part, part)
    return sum(file.stat().st_size for file in out.rglob("*") if file.is_file())


def main(task: Path, out: Path, python_version: str, machine: str) -> None:
    if missing := [part for part in PARTS if not (task / part).is_dir()]:
        sys.exit(f"{task} has no {missing[0]}/ folder.")
    if out.exists():
        sys.exit(f"{out} exists already. Name a new folder.")
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent) as temporary:
        size = pack(task, Path(temporary, "pack"), python_version, machine)
        if size > LARGEST_BYTES:
            sys.exit(f"The pack would take {size / 2**20:.1f} MiB, and may take 60. Give fewer or smaller images.")
        Path(temporary, "pack").rename(out)
    print(f"Wrote {out} ({size / 2**20:.1f} MiB). Copy it to the GPU's machine, and run its run.sh there.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", type=Path, help="a folder with labeled/, unlabeled/ and test/")
    parser.add_argument("out", type=Path, help="the folder to write")
    parser.add_argument("--python-version", default="3.12", help="that of the GPU's machine")
    parser.add_argument("--machine", default="x86_64", choices=["x86_64", "aarch64"], help="its processor")
    main(**vars(parser.parse_args()))
