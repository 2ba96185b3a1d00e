"""`evaluate --report`: the figures, the confusion matrix, the ROC curve and the worst mistakes."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.ticker import PercentFormatter
from sklearn.metrics import confusion_matrix, roc_curve

from bdkeras.data.listing import NOVEL_CLASS
from bdkeras.evaluation.metrics import Scored, answered_right, reaching_a_person
from bdkeras.reports.charts import chart_address, new_chart
from bdkeras.reports.evaluation_text import evaluation_lines
from bdkeras.reports.text import percent
from bdkeras.runs.findings import Evaluation
from bdscreen.images.rendering import Rendering
from bdscreen.report.page import write_page
from bdscreen.report.pictures import thumbnail

CLASSES_IN_THE_MATRIX = 30
MISTAKES_OF_A_KIND = 27


def write_evaluation_report(path: Path, scored: Scored, result: Evaluation, rendering: Rendering) -> None:
    """Write one self-contained page about a model's results on test images."""
    closest = scored.scores.argmax(axis=1)
    flagged = scored.novelty.astype(np.float64) > result["threshold"]
    answers = np.where(flagged, NOVEL_CLASS, closest)
    known = scored.truth != NOVEL_CLASS
    refer = [scored.class_names.index(name) for name in result["referral"]["classes"]] if "referral" in result else []
    sent = reaching_a_person(scored.scores, scored.novelty, result["threshold"], refer)
    wrong = ~answered_right(scored.truth, closest, sent, refer)
    mistakes = partial(_mistakes, scored, answers, rendering)
    sections = {
        "Novel images that were missed": mistakes(wrong & ~known, -scored.novelty),
        "Known images that were flagged": mistakes(wrong & known & flagged, scored.novelty),
    }
    if len(scored.class_names) > 1:
        sections["Wrong classes"] = mistakes(wrong & known & ~flagged, scored.scores.max(axis=1))
    write_page(
        path,
        "bdkeras.reports",
        "evaluation_report.html",
        model=result["model"],
        lines=evaluation_lines(result),
        matrix=_confusion_matrix(scored.truth, answers, scored.class_names),
        roc=None if result["auroc"] is None else _roc_chart(scored, result),
        mistakes=sections,
    )


def _mistakes(
    scored: Scored, answers: np.ndarray, rendering: Rendering, wrong: np.ndarray, confidence: np.ndarray
) -> dict[str, Any]:
    """Count the images that `wrong` marks, and make cards of those that the model was surest about."""
    surest_first = np.flatnonzero(wrong)[np.argsort(-confidence[wrong])]
    cards = [_card(scored, index, answers[index], rendering) for index in surest_first[:MISTAKES_OF_A_KIND]]
    return {"total": int(wrong.sum()), "cards": cards}


def _card(scored: Scored, index: int, answer: int, rendering: Rendering) -> dict[str, Any]:
    return {
        "path": scored.paths[index],
        "picture": thumbnail(scored.paths[index], rendering=rendering),
        "truth": scored.labels[index],
        "answer": "flagged" if answer == NOVEL_CLASS else f"said {scored.class_names[answer]}",
    }


def _confusion_matrix(truth: np.ndarray, answers: np.ndarray, class_names: list[str]) -> dict[str, Any]:
    """Count the answers to each true class. The last row and column are for novel.

    Where there are too many classes, those with the fewest mistakes share a row and a column.
    """
    mistaken = (truth != answers) & (truth != NOVEL_CLASS)
    mistakes = np.bincount(truth[mistaken], minlength=len(class_names))
    shown = np.sort(np.argsort(-mistakes, kind="stable")[:CLASSES_IN_THE_MATRIX])
    names = [class_names[number] for number in shown]
    if left_out := len(class_names) - len(shown):
        names.append("(other classes)")

    row_of = np.full(len(class_names) + 1, len(shown))
    row_of[shown] = np.arange(len(shown))
    row_of[NOVEL_CLASS] = len(names)
    rows = confusion_matrix(row_of[truth], row_of[answers], labels=range(len(names) + 1))
    return {"names": names, "rows": rows.tolist(), "left_out": left_out}


def _roc_chart(scored: Scored, result: Evaluation) -> str:
    figure, axes = new_chart(4.2, 4)
    false_flags, recall, _ = roc_curve(scored.truth == NOVEL_CLASS, scored.novelty)
    flagged, novel = scored.novelty.astype(np.float64) > result["threshold"], scored.truth == NOVEL_CLASS
    operating_point = flagged[~novel].mean(), flagged[novel].mean()
    axes.plot([0, 1], [0, 1], ":", color="0.7", label="chance")
    axes.plot(false_flags, recall, color="#2f6fb3", label=f"every threshold (AUROC {percent(result['auroc'])})")
    axes.plot(*operating_point, "o", color="#c2510c", label="threshold used")
    axes.set(xlabel="known images flagged by mistake", ylabel="novel images flagged")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="lower right", frameon=False)
    return chart_address(figure)
