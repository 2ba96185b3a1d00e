"""Plot a benchmark's test figures against the steps, with a line for each run. Its recipe must set train.test_every.

python benchmarks/learning_curves.py PICTURE TABLE...
"""

import argparse
from pathlib import Path

from matplotlib.artist import Artist
from matplotlib.figure import Figure

from bdkeras.bench.cells import METRIC_NAMES
from bdkeras.runs.folder import RunFolder
from bdkeras.runs.metrics_log import read_metrics

METRICS = ("inlier_accuracy", "overall_accuracy", "auroc")


def main(picture: Path, tables: list[Path]) -> None:
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    panels = dict(zip(METRICS, figure.subplots(1, len(METRICS)), strict=True))
    legend: dict[str, Artist] = {}
    methods = [(table, method) for table in tables for method in sorted(table.glob("runs/*/*"))]
    for number, (table, method) in enumerate(methods):
        name = method.name.replace("_", ":") + ("" if table == tables[0] else f", {table.name}")
        for order, run in enumerate(sorted(method.glob("seed-*"))):
            rows = [row for row in read_metrics(RunFolder(run).metrics) if "test_auroc" in row]
            for metric, axes in panels.items():
                points = [row["step"] for row in rows], [100 * row[f"test_{metric}"] for row in rows]
                (line,) = axes.plot(*points, "--" if order else "-", color=f"C{number}")
                legend.setdefault(name, line)
    for metric, axes in panels.items():
        axes.set(title=f"{METRIC_NAMES[metric]} (%)", xlabel="Steps", xlim=(0, axes.dataLim.xmax))
        axes.grid(color="0.92")
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(legend.values(), legend.keys(), loc="outside lower center", ncols=4, frameon=False, fontsize=9)
    figure.savefig(picture, dpi=150)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path)
    parser.add_argument("tables", type=Path, nargs="+", help="each the --out of a `bdkeras benchmark` of one case")
    main(**vars(parser.parse_args()))
