"""Entries kept on disk, so that memory does not grow with the number of flagged images."""

import pickle
from collections.abc import Iterator

from bdscreen.inputs.path_set import TemporaryDatabase
from bdscreen.review.ranking import Entry


class RankedStore:
    """Takes entries in any order, and yields them with the most urgent first. Ties keep their order."""

    def __init__(self) -> None:
        self._database = TemporaryDatabase(
            "CREATE TABLE entries (urgency REAL, entry BLOB); CREATE INDEX ranks ON entries (urgency DESC)"
        )

    def add(self, entry: Entry) -> None:
        """Keep a copy of an entry."""
        self._database.run("INSERT INTO entries VALUES (?, ?)", entry.urgency, pickle.dumps(entry))

    def __iter__(self) -> Iterator[Entry]:
        # The database has no name, and only this object writes to it.
        stored = self._database.run("SELECT entry FROM entries ORDER BY urgency DESC, rowid")
        return (pickle.loads(entry) for (entry,) in stored)
