"""Where the masks of test images are kept: in ground_truth/ or masks/ beside the test folder, by class."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

MASK_FOLDERS = ("ground_truth", "masks")


def in_mask_folders(paths: Iterable[Path]) -> list[Path]:
    """Return the files that are masks by their place alone, whatever they show."""

    @cache
    def holds_masks(folder: Path) -> bool:
        return any(
            each.parent.name in MASK_FOLDERS and (each.parent.parent / "test" / each.name).is_dir()
            for each in (folder.absolute(), *folder.absolute().parents)
        )

    return [path for path in paths if holds_masks(path.parent)]
