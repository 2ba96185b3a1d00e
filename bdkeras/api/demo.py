"""`bdkeras demo`."""

from pathlib import Path

from bdkeras.api.evaluate import evaluate
from bdkeras.api.export import export
from bdkeras.api.fit import fit
from bdkeras.data.digits import write_digits
from bdkeras.reports.text import command
from bdkeras.runs.findings import Evaluation
from bdscreen import predict
from bdscreen.common.console import say
from bdscreen.common.errors import UsageError
from bdscreen.common.files import StrPath, writing_to

MARKER = ".bdkeras-demo"


class DemoResult(Evaluation):
    """The demo's figures, and the shell lines that would do the same."""

    commands: list[str]


def demo(directory: StrPath = "bdkeras-demo", *, overwrite: bool = False) -> DemoResult:
    """Train, export, screen and evaluate on handwritten digits, with no download.

    Returns the result of `evaluate` on held-out digits, with the equivalent shell lines under "commands". With
    `overwrite`, an earlier demo in the folder is trained again, and its outputs are replaced.
    """
    folder = Path(directory)
    if folder.exists() and not (folder / MARKER).exists() and (folder.is_file() or any(folder.iterdir())):
        raise UsageError(f"{folder} holds other files. Give the demo a new or empty folder.")
    say(f"Writing handwritten digits to {folder}: 0 to 5 are known, with 10 labels each, and 6 to 9 are novel.")
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / MARKER).touch()
        write_digits(folder)
    labeled, unlabeled, test, run, rows = (
        folder / name for name in ("labeled", "unlabeled", "test", "run", "predictions.csv")
    )
    commands: list[str] = []

    def announce(*words: StrPath) -> None:
        commands.append(command(*words))
        say(f"\n$ {commands[-1]}")

    announce("fit", "digits", "--labeled", labeled, "--unlabeled", unlabeled, "--out", run)
    fit("digits", labeled=labeled, unlabeled=unlabeled, out=run, overwrite=overwrite)
    announce("export", run, "--format", "savedmodel")
    export(run, format="savedmodel", overwrite=overwrite)
    announce("predict", run / "model.onnx", unlabeled, "--out", rows)
    say(str(predict(run / "model.onnx", unlabeled, out=rows, overwrite=overwrite)))
    announce("evaluate", run, test)
    return {**evaluate(run, test), "commands": commands}
