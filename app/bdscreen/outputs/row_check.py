"""Whether a job may go on from an earlier job's rows, and the columns that hold the rows of both."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import PurePath
from typing import NoReturn

from bdscreen.common.errors import Error
from bdscreen.common.urls import is_url
from bdscreen.model.metadata import Metadata
from bdscreen.outputs.rows import Columns, Framed, Prediction, Referral, Scored, is_a_guess, with_frame, with_referral

# Rows hold the novelty to six decimals.
ROUNDING = 1e-6


class RowCheck:
    """Accepts the rows that this job would have written, and those of the models that `update` made its model from.

    Attributes:
        columns: The job's, with the scores of any class that only an earlier model had.
        needs_conforming: Whether `conformed` changes any of the rows that were checked.
    """

    def __init__(self, metadata: Metadata, threshold: float, refer: list[str], columns: Columns) -> None:
        self.model_id = metadata.model_id
        self.columns = columns
        self.needs_conforming = False
        self._is_ancestor = cache(metadata.descends_from)
        self._classes = {*metadata.class_names, None}
        self._threshold = threshold
        self._refer = refer

    def checked(self, earlier: Iterable[Prediction]) -> Iterator[Prediction]:
        """Yield an earlier job's rows, and raise an Error if this job cannot go on from them."""
        is_reachable = None
        for row in earlier:
            self._check(row)
            is_reachable = is_reachable or _is_reachable(row.path)
            yield row
        if is_reachable is False:
            raise Error(
                "Cannot resume: the rows' paths lead nowhere from here. Use the same working directory as before."
            )

    def conformed(self, row: Prediction) -> Prediction:
        """Return a row with this job's fields. A job may add `--every`, and an update may bring a class to refer."""
        if self.columns.has_frames and not isinstance(row, Framed):
            row = with_frame(row)
        return row if isinstance(row, Referral) == self.columns.refers else with_referral(row, self._refer)

    def _check(self, row: Prediction) -> None:
        is_own = row.model == self.model_id
        if is_own:
            self._check_own(row)
        elif self._is_ancestor(row.model):
            self._make_room_for(row)
        else:
            raise Error(f"Cannot resume: the rows were written by another model, {row.model}. Choose another --out.")
        if isinstance(row, Scored) != bool(self.columns.scored):
            _set_otherwise("--scores")
        if isinstance(row, Framed) and not self.columns.has_frames:
            raise Error("Cannot resume: the rows were written with --every. Use that again, or another --out.")
        self.needs_conforming |= self.columns.has_frames and not isinstance(row, Framed)
        if not is_a_guess(row) or (is_own and row.closest_class not in self._classes):
            raise Error(
                f"Cannot resume: the row of {row.path} has been edited, and its label would be lost. "
                "Choose another --out."
            )

    def _check_own(self, row: Prediction) -> None:
        margin = (row.novelty or 0) - self._threshold
        if row.is_novel is not None and row.is_novel != (margin > 0) and abs(margin) > ROUNDING:
            raise Error("Cannot resume: the rows were flagged at another threshold. Use that one, or another --out.")
        if (self._refer or isinstance(row, Referral)) and row != with_referral(row, self._refer):
            _set_otherwise("--refer")

    def _make_room_for(self, row: Prediction) -> None:
        self.needs_conforming |= isinstance(row, Referral) != self.columns.refers
        if self.columns.scored and isinstance(row, Scored) and row.scores:
            scored = tuple(dict.fromkeys([*self.columns.scored, *row.scores]))
            if scored != self.columns.scored:
                self.columns = replace(self.columns, scored=scored)


def _set_otherwise(option: str) -> NoReturn:
    raise Error(f"Cannot resume: the rows were written with {option} set otherwise. Use that, or another --out.")


def _is_reachable(path: str) -> bool:
    # Its first folder is enough, as screened files and each day's folder may have been cleared away.
    parts = PurePath(path).parts
    return is_url(path) or len(parts) < 2 or os.path.lexists(parts[0])
