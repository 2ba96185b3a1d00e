"""What `update` says of the new run, in plain words."""

from bdkeras.evaluation.comparison import Comparison
from bdkeras.reports.comparison_text import comparison_lines
from bdkeras.reports.headline import headline_lines
from bdkeras.reports.text import GAP, Lines, command
from bdkeras.runs.description import Description
from bdkeras.runs.folder import RunFolder
from bdscreen.common.files import StrPath


def update_lines(description: Description, comparison: Comparison, old: StrPath, new: StrPath) -> Lines:
    """Return the verdict on the two runs, what matters most of the new one, and how the nightly job goes on."""
    nightly = command(
        "predict", new, "FOLDER", "--out", "rows.csv", "--resume", "--review", "review.csv", "--top", "20"
    )
    return [
        *comparison_lines(comparison, str(old), str(new)),
        GAP,
        *headline_lines(description),
        ("Next, to go on screening", nightly),
        ("", "it keeps the earlier model's rows; without --resume, it screens everything again"),
        ("The page", str(RunFolder(new).report)),
        ("All the details", command("info", new)),
    ]
