"""Charts for the HTML reports."""

import io

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bdscreen.report.pictures import data_address


def new_chart(width: float, height: float) -> tuple[Figure, Axes]:
    """Return an empty chart in the pages' style. Its size is in inches."""
    figure = Figure(figsize=(width, height), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def chart_address(figure: Figure) -> str:
    """Return a chart as an SVG data URL, for the `src` of an image."""
    picture = io.BytesIO()
    figure.savefig(picture, format="svg", metadata={"Date": None})
    return data_address("image/svg+xml", picture.getvalue())
