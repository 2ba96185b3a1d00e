"""metrics.jsonl, and the same numbers for TensorBoard."""

import json
from pathlib import Path

from tensorboard.summary import Writer

from bdkeras.runs.folder import RunFolder
from bdscreen.common.console import counted, warn_once
from bdscreen.common.files import write_text, writing_to


def read_metrics(file: Path) -> list[dict[str, float]]:
    """Return the rows of metrics.jsonl, with a warning of damaged lines. A last one that a crash cut off gets none."""
    lines = file.read_bytes().splitlines(keepends=True) if file.exists() else []
    rows = {number: _row(line) for number, line in enumerate(lines, 1) if line.strip()}
    if damaged := [number for number, row in rows.items() if row is None and lines[number - 1].endswith(b"\n")]:
        warn_once(f"left out {counted(len(damaged), 'damaged line')} of {file}, starting with line {damaged[0]:,}.")
    return [row for row in rows.values() if row]


def _row(line: bytes) -> dict[str, float] | None:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        return None
    is_row = isinstance(row, dict) and "step" in row and all(isinstance(value, int | float) for value in row.values())
    return row if is_row else None


class MetricsLog:
    """Appends to a run's log from step `start` on. Later rows are dropped, since those steps will be taken again."""

    def __init__(self, run: RunFolder, start: int) -> None:
        rows = [row for row in read_metrics(run.metrics) if row["step"] <= start]
        self._file = run.metrics
        write_text(self._file, "".join(json.dumps(row) + "\n" for row in rows))
        run.remove_tensorboard_logs()
        self._board_folder = run.tensorboard
        with writing_to(self._board_folder):
            self._board = Writer(str(self._board_folder))
        for row in rows:
            self._plot(row)

    def write(self, step: int, values: dict[str, float]) -> None:
        """Log one row."""
        row = {"step": step, **values}
        with writing_to(self._file), self._file.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")
        self._plot(row)

    def close(self) -> None:
        """Flush TensorBoard's file."""
        with writing_to(self._board_folder):
            self._board.close()

    def _plot(self, row: dict[str, float]) -> None:
        for name, value in row.items():
            if name != "step":
                with writing_to(self._board_folder):
                    self._board.add_scalar(name, value, int(row["step"]))
