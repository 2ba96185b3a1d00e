"""The tables of docs/research/results.md, from the cases that screening.py has run."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from scipy.stats import betabinom

Result = dict[str, Any]

HEADLINE = ("inlier_accuracy", "overall_accuracy", "auroc")


def print_tables(results: list[Result]) -> None:
    standard = [result for result in results if result["pool"] == "standard"]
    tasks = grouped(standard, lambda result: f"{result['task']}, {result['labels']}") | {"mean": standard}
    pools = grouped(results, lambda result: result["pool"])
    if standard:
        table(["Task, labels", "Best-of-four probe", "bdkeras", "Novel flagged", "Known flagged"], tasks, task_row)
        table(["Task, labels", "Flagged: noise / blank frames / another task's images"], tasks, foreign_row)
    table(["Pool", "Runs", "Plain probe", "bdkeras", "Novel share: true / estimated"], pools, pool_row)
    ranges = ["Known flagged", "Its range holds", "The novel share's range holds", "The caught share's range holds"]
    table(["Pool", "Runs", *ranges], pools | {"all": results}, range_row)


def grouped(results: list[Result], name_of: Callable[[Result], str]) -> dict[str, list[Result]]:
    groups = defaultdict(list)
    for result in results:
        groups[name_of(result)].append(result)
    return dict(groups)


def table(headings: list[str], groups: dict[str, list[Result]], row: Callable[[list[Result]], list[str]]) -> None:
    print("\n|", " | ".join(headings), "|\n" + "|---" * len(headings) + "|")
    for name, group in groups.items():
        print("|", " | ".join([name, *row(group)]), "|")


def means(results: Iterable[Result], part: str, *names: str) -> str:
    values = np.mean([[result[part][name] for name in names] for result in results], axis=0)
    return " / ".join(f"{100 * value:.1f}" for value in values)


def task_row(group: list[Result]) -> list[str]:
    flagged = [means(group, "bdkeras", name) for name in ("novel_recall", "false_flag_rate")]
    return [means(group, "best", *HEADLINE), means(group, "bdkeras", *HEADLINE), *flagged]


def foreign_row(group: list[Result]) -> list[str]:
    return [means(group, "extra", "noise", "blank", "foreign")]


def pool_row(group: list[Result]) -> list[str]:
    columns = [means(group, part, *HEADLINE, "false_flag_rate") for part in ("plain", "bdkeras")]
    if any("novel_share" not in result["findings"] for result in group):
        return [str(len(group)), *columns, ""]
    return [str(len(group)), *columns, f"{means(group, 'extra', 'true')} / {means(group, 'findings', 'novel_share')}"]


def range_row(group: list[Result]) -> list[str]:
    def holds(key: str, truth: Callable[[Result], float]) -> list[bool]:
        stated = [result for result in group if key in result["findings"]]
        # `fit` words a lower bound under half a percent as "perhaps none".
        return [result["findings"][key][0] - 0.005 <= truth(result) <= result["findings"][key][1] for result in stated]

    checks = (
        [threshold_holds(result) for result in group],
        holds("novel_share_range", lambda result: result["extra"]["true"]),
        holds("novel_caught_range", lambda result: result["bdkeras"]["novel_recall"]),
    )
    counts = [f"{sum(held)} of {len(held)}" if held else "" for held in checks]
    return [str(len(group)), means(group, "bdkeras", "false_flag_rate"), *counts]


def threshold_holds(result: Result) -> bool:
    """Tell whether the known test images kept are within the stated 90% range, widened for their own number."""
    calibration, tested = result["calibration"], result["bdkeras"]["known_images"]
    count = len(calibration["known_novelty"])
    rank = calibration["keep_known"] * (count + 1)
    low, high = betabinom.ppf([0.05, 0.95], tested, rank, count + 1 - rank)
    return bool(low <= round(tested * (1 - result["bdkeras"]["false_flag_rate"])) <= high)
