"""`bdscreen` beside the PyTorch script, as whole commands: python benchmarks/screen_speed.py RUN IMAGES WORK

RUN has the default backbone, and `bdkeras export RUN --precision int8` has been run. The peer needs its weights cached.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from predict_cost import PHOTOS, jpeg, made, twelve_megapixels
from row_timing import timed

REPEATS = 2
# The rate is taken after the peer's first batch, so that it leaves out the start.
ROWS_OF_THE_START = 8


def main(run: Path, images: Path, work: Path, peer_python: str) -> None:
    folders = {
        "12-megapixel": made(work / "photos", images, PHOTOS, twelve_megapixels)[0].parent,
        "as given": made(work / "as-given", images, 2 * PHOTOS, jpeg)[0].parent,
    }
    commands: dict[str, list[str | Path]] = {
        "PyTorch": [peer_python, Path(__file__).with_name("torch_screen_peer.py")],
        "fp32": [sys.executable, "-m", "bdscreen", run / "model.onnx"],
        "int8": [sys.executable, "-m", "bdscreen", run / "model-int8.onnx"],
    }
    for kind, folder in folders.items():
        figures = np.mean(
            [[timed([*command, folder], ROWS_OF_THE_START) for command in commands.values()] for _ in range(REPEATS)],
            axis=0,
        )
        for name, (first, rate, _) in zip(commands, figures, strict=True):
            print(
                f"{kind}, {name}: {rate:.1f} images/s ({rate / figures[0, 1]:.2f}x), "
                f"first row in {first:.1f} s ({figures[0, 0] / first:.1f}x sooner)"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("run", "images", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument(
        "--peer-python", default=sys.executable, help="a Python that has PyTorch, transformers and Pillow"
    )
    main(**vars(parser.parse_args()))
