"""report.html: one self-contained page about a run."""

from pathlib import Path
from typing import NamedTuple

from matplotlib.ticker import PercentFormatter

from bdkeras.reports.charts import chart_address, new_chart
from bdkeras.reports.headline import headline_lines
from bdkeras.reports.model_text import model_lines
from bdkeras.reports.next_commands import next_fit, next_steps
from bdkeras.runs.description import Description
from bdkeras.runs.folder import RunFolder
from bdkeras.runs.groups import NO_GROUP, read_groups
from bdkeras.runs.metrics_log import read_metrics
from bdscreen.model.examples import examples_in
from bdscreen.model.metadata import Metadata
from bdscreen.report.deck import LABELS_FILE, Deck, Judge, Shown
from bdscreen.report.page import write_page

SUSPECTS_SHOWN = 100
# A curve with fewer points gets a dot at each, since a single point draws no line.
FEW_POINTS = 10
LOSS = "How far the model's answers are from those that it is taught. It should fall, and then level off."
ACCEPTED = "The share of the model's answers for unlabelled images that were sure enough to be trained on."
TEST = "Measured during training. They had no say in which model was kept."
TEST_CURVES = {
    "test_inlier_accuracy": "known images given the right class",
    "test_balanced_accuracy": "the same, averaged over classes",
    "test_overall_accuracy": "overall accuracy",
    "test_auroc": "novel images ranked above known",
}


class _Chart(NamedTuple):
    title: str
    explanation: str
    address: str


def write_run_report(run: RunFolder, description: Description, metadata: Metadata, path: Path | None = None) -> None:
    """Write the run's report.html: how good it is, the labels to check, the pool's groups, and then the details.

    With `path`, the page is written there for now.
    """
    deck = Deck(run.report, Judge(metadata, metadata.threshold, examples_in(run.path, metadata.model_id)))
    findings = description["findings"]
    validation = findings.get("cross_validation")
    suspects = [
        Shown(row["path"], note=f"labelled {row['label']}, but looks like {row['closest_class']}", label=row["label"])
        for row in (validation["suspect_labels"][:SUSPECTS_SHOWN] if validation else [])
    ]
    groups = {
        # `calibrate` may have raised the threshold since they were grouped.
        number: deck.cards([Shown(*image) for image in images if image[1]["novelty"] > metadata.threshold])
        for number, images in read_groups(run).items()
    }
    write_page(
        path or run.report,
        "bdkeras.reports",
        "run_report.html",
        name=run.path.resolve().name,
        headline=headline_lines(description),
        next_steps=next_steps(run, description),
        next_fit=next_fit([], [Path(LABELS_FILE)], run, {}),
        suspects=deck.cards(suspects),
        ungrouped=groups.pop(NO_GROUP, []),
        groups={number: cards for number, cards in groups.items() if cards},
        groups_file=run.groups.name,
        lines=model_lines(description),
        charts=_charts(read_metrics(run.metrics)),
        data=deck.data(),  # Last, once all the cards are made.
    )


def _charts(rows: list[dict[str, float]]) -> list[_Chart]:
    """Return the charts that need no knowledge of the method. TensorBoard has every term of the loss."""
    logged = {name for row in rows for name in row}
    wanted = [
        ("Training error", LOSS, {"loss": "training error"}),
        ("Unlabelled images put to use", ACCEPTED, {"accepted": "answers trained on"}),
        ("Results on the test images", TEST, TEST_CURVES),
    ]
    charts = []
    for title, explanation, curves in wanted:
        if names := {name: label for name, label in curves.items() if name in logged}:
            charts.append(_Chart(title, explanation, _curves(rows, names, shares="loss" not in names)))
    return charts


def _curves(rows: list[dict[str, float]], names: dict[str, str], shares: bool) -> str:
    """Plot the named values against the step, each under its label, and return the chart as a data URL."""
    figure, axes = new_chart(10, 3)
    for name, label in names.items():
        steps = [row["step"] for row in rows if name in row]
        values = [row[name] for row in rows if name in row]
        axes.plot(steps, values, label=label, marker="." if len(steps) < FEW_POINTS else "")
    axes.set_xlabel("step")
    lowest = min(row[name] for row in rows for name in names if name in row)
    axes.set_ylim(bottom=0 if lowest >= 0 else None, top=1.02 if shares else None)  # FreeMatch has a negative loss.
    if shares:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside right upper", frameon=False)
    return chart_address(figure)
