"""report.html: one self-contained page about a run."""

import base64
import io
from collections.abc import Mapping
from typing import Any

from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from bdkeras.reports.text import model_lines
from bdkeras.run_folder import RunFolder
from bdkeras.training.metrics_log import read_metrics
from bdscreen.files import write_text


def write_run_report(run: RunFolder, description: Mapping[str, Any]) -> None:
    templates = Environment(loader=PackageLoader("bdkeras.reports", "."), autoescape=True)
    page = templates.get_template("run_report.html").render(
        title=run.path.resolve().name, lines=model_lines(description), charts=_charts(read_metrics(run.metrics))
    )
    write_text(run.report, page)


def _charts(rows: list[dict[str, float]]) -> dict[str, str]:
    names = [
        name for name in dict.fromkeys(name for row in rows for name in row) if name not in ("step", "learning_rate")
    ]
    accepted = [name for name in names if "accepted" in name]
    test = [name for name in names if name.startswith("test_")]
    groups = {
        "Losses": [name for name in names if name not in accepted + test],
        "Pseudo-labels accepted": accepted,
        "Test figures": test,
    }
    return {title: _chart(rows, members, title != "Losses") for title, members in groups.items() if members}


def _chart(rows: list[dict[str, float]], names: list[str], shares: bool) -> str:
    """The curves as an SVG data address."""
    figure = Figure(figsize=(8, 3), layout="constrained")
    axes = figure.subplots()
    for name in names:
        points = [(row["step"], row[name]) for row in rows if name in row]
        axes.plot(*zip(*points, strict=True), label=name.replace("_", " "), marker="." if len(points) < 10 else "")
    axes.set_xlabel("step")
    axes.set_ylim(0, 1.02 if shares else None)
    if shares:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False)
    picture = io.BytesIO()
    figure.savefig(picture, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()
