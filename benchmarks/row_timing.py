"""Timing a command that prints a heading and then a row for each image. Needs Linux or macOS, for the memory."""

import os
import subprocess
import sys
from pathlib import Path
from time import perf_counter


def timed(command: list[str | Path], rows_of_the_start: int) -> tuple[float, float, int]:
    """Return the seconds to the first row, the rows a second after the start, and the peak memory in bytes."""
    began = perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as job:
        assert job.stdout
        times = [perf_counter() for _ in job.stdout][1:]
        _, status, usage = os.wait4(job.pid, 0)
    if status:
        sys.exit(f"This failed: {' '.join(map(str, command))}")
    rate = (len(times) - rows_of_the_start) / (times[-1] - times[rows_of_the_start - 1])
    return times[0] - began, rate, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
