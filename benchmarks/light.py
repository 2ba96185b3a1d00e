"""The light profile beside the standard one, on the tasks of screening.py: python benchmarks/light.py TASKS OUT

Finished cases are skipped, so it can be stopped and started again. The standard fits come first, so the light
ones find the teacher's features in the cache.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from screening import results_of
from screening_tasks import POOLS

Result = dict[str, Any]
DEFAULT_POOLS = ["balanced", "lopsided", "clean"]


def mean(results: list[Result], figure: Callable[[Result], float]) -> float:
    return 100 * float(np.mean([figure(result) for result in results]))


def cases(results: list[Result], pool: str, task: str = "mean") -> list[Result]:
    return [result for result in results if result["pool"] == pool and task in (result["task"], "mean")]


def beside(standard: list[Result], light: list[Result], name: str) -> str:
    own, other = (mean(results, lambda result: result["bdkeras"][name]) for results in (light, standard))
    return f"{own:.1f} ({own - other:+.1f})".replace("-", "−")


def agreement(result: Result) -> float:
    counts = result["findings"]["student"]["agreement"]
    return counts["same_answer"] / counts["images"]


def print_tables(standard: list[Result], light: list[Result], pools: list[str]) -> None:
    print("Overall accuracy / AUROC of light, each with its difference from standard's\n")
    print(f"| Task | {' | '.join(pools)} |\n|---|{'---|' * len(pools)}")
    for task in [*sorted({result["task"] for result in light}), "mean"]:
        cells = []
        for pool in pools:
            base, own = (cases(results, pool, task) for results in (standard, light))
            cells.append(f"{beside(base, own, 'overall_accuracy')} / {beside(base, own, 'auroc')}")
        print(f"| {task} | {' | '.join(cells)} |")

    print("\n| Pool | Known flagged | Noise, blanks, other tasks' images flagged | Same answer | Longest fit |")
    print("|---|---|---|---|---|")
    for pool in pools:
        base, own = cases(standard, pool), cases(light, pool)
        flagged = [f"{np.mean([r['extra'][kind] for r in own]):.1%}" for kind in ("noise", "blank", "foreign")]
        same = [agreement(result) for result in own]
        print(
            f"| {pool} | {beside(base, own, 'false_flag_rate')} | {', '.join(flagged)} | "
            f"{min(same):.0%} to {max(same):.0%} | {max(result['seconds'] for result in own):.0f} s |"
        )


def main(tasks: Path, out: Path, pool: list[str] | None) -> None:
    pools = pool or DEFAULT_POOLS
    standard, light = (
        results_of(tasks.absolute(), out.absolute() / profile, pools, {"profile": profile})
        for profile in ("standard", "light")
    )
    print_tables(standard, light, pools)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--pool", action="append", choices=POOLS, help=f"by default {', '.join(DEFAULT_POOLS)}")
    main(**vars(parser.parse_args()))
