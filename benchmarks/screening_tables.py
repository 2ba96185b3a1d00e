"""The tables of docs/research/results.md, from the cases that screening.py has run."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.stats import beta, betabinom
from screening_tasks import LAID_OUT

Result = dict[str, Any]
Groups = dict[str, list[Result]]

HEADLINE = ("inlier_accuracy", "overall_accuracy", "auroc")
USUAL = (*LAID_OUT, "none")


def print_tables(results: list[Result]) -> None:
    usual = [result for result in results if result["pool"] in USUAL]
    # Only tasks that have every kind of pool count in a comparison of pools.
    compared = [result for result in results if result["main"]]
    kinds = grouped([result for result in compared if result["pool"] in USUAL], "pool")
    tasks = grouped([result for group in kinds.values() for result in group], "task")
    table(["Task", *kinds], tasks | {"mean": [result for group in tasks.values() for result in group]}, pools_row)
    figures = ["Inlier / overall / AUROC", "Main class: accuracy / AUROC", "Novel flagged", "Known flagged"]
    table(["Pool", *figures, "Most of a pool's known flagged", "Novel share: true / estimated"], kinds, pool_row)
    first_draws = grouped([result for result in compared if result["case"].endswith("-0")], "pool")
    table(["Pool, first draw", *figures, "Most flagged", "Novel share"], first_draws, pool_row)

    balanced = [result for result in results if result["pool"] == "balanced"]
    headings = ["Task", "Best-of-four probe", "bdkeras", "Novel flagged", "Known flagged", "Noise / blank / foreign"]
    table(headings, grouped(balanced, "task") | {"mean": balanced}, task_row)
    ranges = ["Known flagged", "From 2 to 9", "Its range holds", "The novel share's holds", "The caught share's holds"]
    table(["Pool", *ranges, "Noise / blank / foreign"], grouped(results, "pool") | {"the usual five": usual}, range_row)


def grouped(results: list[Result], key: str) -> Groups:
    groups = defaultdict(list)
    for result in results:
        groups[result[key]].append(result)
    return dict(groups)


def table(headings: list[str], groups: Groups, row: Callable[[list[Result]], list[str]]) -> None:
    print("\n|", " | ".join(headings), "|\n" + "|---" * len(headings) + "|")
    for name, group in groups.items():
        if group:
            print("|", " | ".join([name, *row(group)]), "|")


def means(results: Iterable[Result], part: str, *names: str) -> str:
    values = np.mean([[result[part][name] for name in names] for result in results], axis=0)
    return " / ".join(f"{100 * value:.1f}" for value in values)


def flagged(group: list[Result]) -> list[str]:
    return [means(group, "bdkeras", name) for name in ("novel_recall", "false_flag_rate")]


def foreign(group: list[Result]) -> str:
    return means(group, "extra", "noise", "blank", "foreign")


def pools_row(group: list[Result]) -> list[str]:
    return [means(part, "bdkeras", "inlier_accuracy", "auroc") for part in grouped(group, "pool").values()]


def task_row(group: list[Result]) -> list[str]:
    return [means(group, "best", *HEADLINE), means(group, "bdkeras", *HEADLINE), *flagged(group), foreign(group)]


def pool_row(group: list[Result]) -> list[str]:
    stated = [result for result in group if result["findings"].get("novel_share") is not None]
    of_pools = [result["extra"]["pool_flagged"] for result in group if result["pool"] != "none"]
    return [
        means(group, "bdkeras", *HEADLINE),
        means(group, "main", "inlier_accuracy", "auroc"),
        *flagged(group),
        f"{100 * max(of_pools):.1f}" if of_pools else "",
        f"{means(stated, 'extra', 'true')} / {means(stated, 'findings', 'novel_share')}" if stated else "",
    ]


def range_row(group: list[Result]) -> list[str]:
    def holds(key: str, truth: Callable[[Result], float]) -> list[bool]:
        stated = [result for result in group if result["findings"].get(key)]
        # `fit` words a lower bound under half a percent as "perhaps none".
        return [result["findings"][key][0] - 0.005 <= truth(result) <= result["findings"][key][1] for result in stated]

    checks = (
        [0.02 <= result["bdkeras"]["false_flag_rate"] <= 0.09 for result in group],
        [threshold_holds(result) for result in group if result["calibration"]["keep_known_range"][0]],
        holds("novel_share_range", lambda result: result["extra"]["true"]),
        holds("novel_caught_range", lambda result: result["bdkeras"]["novel_recall"]),
    )
    counts = [f"{sum(held)} of {len(held)}" if held else "" for held in checks]
    return [means(group, "bdkeras", "false_flag_rate"), *counts, foreign(group)]


def threshold_holds(result: Result) -> bool:
    """Tell whether the known test images kept are within the stated 90% range, widened for their own number."""
    calibration, tested = result["calibration"], result["bdkeras"]["known_images"]
    kept, lowest = calibration["keep_known"], calibration["keep_known_range"][0]
    size = brentq(lambda size: beta.ppf(0.05, kept * size, (1 - kept) * size) - lowest, 5, 1e5)
    low, high = betabinom.ppf([0.05, 0.95], tested, kept * size, (1 - kept) * size)
    return bool(low <= round(tested * (1 - result["bdkeras"]["false_flag_rate"])) <= high)
