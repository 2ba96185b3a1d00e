"""Checkpoints: arrays by name, written atomically and checked when read.

A checkpoint is an .npz file of `count`, the arrays `arr_0`, `arr_1` and so on, and their `names`. Version 0.1.0 wrote
no names.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from bdscreen.common.console import warn
from bdscreen.common.errors import Error
from bdscreen.common.files import replacing

KEPT = 2
NAME = f"step-{'[0-9]' * 9}"

Arrays = dict[str, np.ndarray]


class Checkpoints:
    """The checkpoints of one run."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def save(self, step: int, arrays: Arrays) -> None:
        """Write a checkpoint, and remove all but the newest two."""
        with replacing(self.folder / f"step-{step:09d}.npz") as temporary:
            np.savez(temporary, *arrays.values(), count=len(arrays), names=list(arrays))
        for old in self._newest_first()[KEPT:]:
            old.unlink()

    def load_newest(self) -> tuple[int, Arrays] | None:
        """Return the step and the arrays of the newest whole checkpoint. A damaged one is set aside, not deleted.

        Arrays that have no names are called "0", "1" and so on.
        """
        paths = self._newest_first()
        for path in paths:
            try:
                return _step_of(path), _read(path)
            except (PermissionError, MemoryError):
                raise
            except Exception:  # A damaged archive raises many kinds.
                fallback = "starting again from step 0" if path == paths[-1] else "falling back to the one before"
                warn(f"the checkpoint {path} is cut off or damaged; {fallback}.")
                path.replace(path.with_suffix(".damaged"))
        return None

    def newest_step(self) -> int:
        """Return the step of the newest checkpoint, or 0 if there is none."""
        return max(map(_step_of, self._newest_first()), default=0)

    def remove_all(self) -> None:
        """Remove the checkpoints, damaged ones too, and nothing else in their folder."""
        for file in (*self._newest_first(), *self.folder.glob(f"{NAME}.damaged")):
            file.unlink()

    def matched(self, arrays: Arrays, shapes: Mapping[str, tuple[int, ...]]) -> Arrays:
        """Return an array for each of the variables that `shapes` names, or raise an Error that says what differs."""
        if all(name.isdecimal() for name in arrays):
            if len(arrays) != len(shapes):
                raise self._mismatch(f"it has {len(arrays)} arrays, and the model has {len(shapes)} variables")
            arrays = dict(zip(shapes, arrays.values(), strict=True))
        if missing := [name for name in shapes if name not in arrays]:
            raise self._mismatch(f"it has no {missing[0]}")
        for name, array in arrays.items():
            if name not in shapes:
                raise self._mismatch(f"it has {name}, which the model lacks")
            if array.shape != shapes[name]:
                raise self._mismatch(f"its {name} has the shape {array.shape}, and the model's has {shapes[name]}")
        return arrays

    def _mismatch(self, difference: str) -> Error:
        return Error(
            f"The checkpoint in {self.folder} is of another model: {difference}. Resume with the backbone and the "
            "plugin that the run began with, or choose another --out."
        )

    def _newest_first(self) -> list[Path]:
        return sorted(self.folder.glob(f"{NAME}.npz"), reverse=True)


def _read(path: Path) -> Arrays:
    with path.open("rb") as file, np.load(file) as archive:
        names = archive["names"] if "names" in archive else range(archive["count"])
        return {str(name): archive[f"arr_{index}"] for index, name in enumerate(names)}


def _step_of(path: Path) -> int:
    return int(path.stem.removeprefix("step-"))
