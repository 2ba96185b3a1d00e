"""`--resume`: checking that an earlier job's rows can be continued, and counting them."""

import os
from collections.abc import Iterable
from pathlib import Path

from bdscreen.errors import Error
from bdscreen.inputs.path_set import FileSet
from bdscreen.outputs.rows import Prediction, Scored, with_referral
from bdscreen.outputs.summary import Screening, count_row
from bdscreen.storage import is_url

# Rows hold the novelty to six decimals.
ROUNDING = 1e-6


def take_over(earlier: Iterable[Prediction], model_id: str, scores: bool, result: Screening, seen: FileSet) -> None:
    """Count an earlier job's rows in `result`, and add their files to `seen` so that they are not screened again.

    Raises an Error if this job would not have written those rows.
    """
    reachable = False
    for row in earlier:
        _check(row, model_id, scores, result)
        count_row(result, row, resumed=True)
        seen.add(row.path)
        reachable = reachable or _is_reachable(row.path)
    if result.resumed and not reachable:
        raise Error("Cannot resume: the rows' paths lead nowhere from here. Use the same working directory as before.")


def _check(row: Prediction, model_id: str, scores: bool, result: Screening) -> None:
    if row.model != model_id:
        raise Error(f"Cannot resume: the rows were written by another model, {row.model}. Choose another --out.")
    margin = (row.novelty or 0) - result.threshold
    if row.is_novel is not None and row.is_novel != (margin > 0) and abs(margin) > ROUNDING:
        raise Error("Cannot resume: the rows were flagged at another threshold. Use that one, or another --out.")
    if row != with_referral(row, result.refer):
        raise Error("Cannot resume: the rows were written with --refer set otherwise. Use that, or another --out.")
    if isinstance(row, Scored) != scores:
        raise Error("Cannot resume: the rows were written with --scores set otherwise. Use that, or another --out.")
    if not (row.is_novel or row.label is None or row.label in result.known):
        raise Error(f"Cannot resume: the rows have been edited, for the model has no class '{row.label}'.")


def _is_reachable(path: str) -> bool:
    # Its folder is enough, as screened files may have been cleared away.
    return is_url(path) or Path(path).is_absolute() or os.path.lexists(os.path.dirname(path) or path)  # noqa: PTH120
