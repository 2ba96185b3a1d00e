"""The commands `bdscreen` and `bdscreen-serve`, which are also `bdkeras predict` and `bdkeras serve`."""

import io
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from signal import SIGTERM
from typing import Any

import click

import bdscreen
from bdscreen.common.errors import in_words
from bdscreen.common.files import NO_ROOM
from bdscreen.common.printing import printable
from bdscreen.common.signals import on_signal
from bdscreen.common.storage import UnreachableError

HELP_OPTIONS = {"help_option_names": ["-h", "--help"], "max_content_width": 110}
# Exit statuses.
TOO_MANY_NOVEL = 3
DRIFT = 4
INTERRUPTED = 130
TERMINATED = 143
START_AGAIN = "Run the same command to start again."


class Command(click.Command):
    """A command that ends a foreseeable failure, or Ctrl-C, with a sentence and an exit status.

    `way_on` says how to go on after Ctrl-C or a full disk.
    """

    def __init__(self, *arguments: Any, way_on: str = START_AGAIN, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._way_on = way_on

    def way_on(self, ctx: click.Context) -> str:
        """Return how to go on with these arguments, once the command has been stopped."""
        return self._way_on

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Read the arguments. click's own errors quote them, so those are made `printable` too."""
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            if (shown := printable(error.format_message())) == error.format_message():
                raise
            raise click.UsageError(shown, ctx) from None

    def invoke(self, ctx: click.Context) -> Any:
        """Run the command, and print an Error or an OSError without its traceback."""
        if isinstance(sys.stdout, io.TextIOWrapper):
            # Any file name must be printable whatever the locale, and the CSV writer ends its own lines.
            sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape", newline="")
        # Pillow's remarks name no file, and a file that cannot be read is reported by name anyway.
        warnings.filterwarnings("ignore", module=r"PIL\.")
        with failures_explained(self.way_on(ctx)), on_signal(SIGTERM, _terminate):
            from bdscreen.common.console import no_repeats  # --help must not wait for rich.

            with no_repeats():
                return super().invoke(ctx)


class _Predict(Command):
    def way_on(self, ctx: click.Context) -> str:
        if ctx.params["out"]:
            return "The same command with --resume finishes the job."
        return f"{START_AGAIN} With --out, a stopped job can be resumed."


@contextmanager
def failures_explained(way_on: str = START_AGAIN) -> Iterator[None]:
    """Turn an Error, an OSError or Ctrl-C into a sentence and an exit status."""
    try:
        yield
    except KeyboardInterrupt as stop:
        # Training's own has the step that it saved, and the status of its signal.
        message, status = str(stop) or f"Stopped. {way_on}", getattr(stop, "exit_status", INTERRUPTED)
    except bdscreen.Error as error:
        advice = f" {way_on}" if isinstance(error, UnreachableError) else ""
        message, status = f"Error: {error}{advice}", error.exit_status
    except BrokenPipeError:
        raise  # click ends quietly on this one.
    except OSError as error:
        advice = f" {way_on}" if error.errno in NO_ROOM and way_on != START_AGAIN else ""
        message, status = f"Error: {in_words(error)}{advice}", 1
        _drop_unwritable_output()
    else:
        return
    echo(message, err=True)
    raise click.exceptions.Exit(status)


class _Terminated(KeyboardInterrupt):
    exit_status = TERMINATED


def _terminate() -> None:
    """Stop as Ctrl-C does, so that the command can clear up."""
    raise _Terminated


def echo(text: object, err: bool = False) -> None:
    """Print text that may hold the names of files or classes."""
    click.echo(printable(text), err=err)


def _drop_unwritable_output() -> None:
    """Discard what standard output cannot take, or Python would try again on exit and print a traceback."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


keep_known_option = click.option(
    "--keep-known", type=float, metavar="SHARE", help="Use the threshold that aims to keep this share of known images."
)
threshold_option = click.option(
    "--threshold", type=float, metavar="T", help="Flag images with novelty above T, not the model's own threshold."
)
catch_novel_option = click.option(
    "--catch-novel",
    type=float,
    metavar="SHARE",
    help="Use the threshold that aims to flag this share of novel images, judged by fit's --novel examples.",
)
refer_option = click.option(
    "--refer", multiple=True, metavar="CLASS", help="Send this known class to a person too, like novel. Repeatable."
)
device_option = click.option("--device", type=click.Choice(["auto", "cpu", "gpu"]), default="auto", show_default=True)
report_option = click.option("--report", metavar="FILE.html", help="Also write a page with charts and pictures.")
overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Replace a file of another kind. Never an input, labels or a run's own file."
)


@click.command("predict", cls=_Predict, context_settings=HELP_OPTIONS)
@click.argument("model")
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.option("--out", metavar="FILE", help="A .csv, .jsonl or .parquet file or URL. Otherwise CSV is printed.")
@click.option("--resume", is_flag=True, help="Bring --out up to date: screen only new, changed and unread files.")
@click.option("--scores", is_flag=True, help="Give each row the score of every class.")
@click.option(
    "--review", metavar="FILE.csv", help="List the images that need a person, most urgent first. .json: Label Studio."
)
@click.option("--top", type=int, metavar="N", help="Keep only the first N of that list.")
@click.option("--fill", is_flag=True, help="With --top: give spare places to the images that were nearly flagged.")
@report_option
@click.option("--sort-into", metavar="DIR", help="Link each image into DIR/CLASS or DIR/novel. Originals stay put.")
@click.option("--copy", is_flag=True, help="With --sort-into: make copies, not links.")
@click.option("--embeddings", metavar="FILE.npy", help="Also save each row's embedding.")
@click.option("--maps", metavar="DIR", help="Show where: write a grey PNG of each flagged or defective image.")
@click.option("--every", type=float, metavar="SECONDS", help="Take videos too, and screen a frame this often.")
@keep_known_option
@catch_novel_option
@threshold_option
@refer_option
@click.option("--max-novel-rate", type=float, metavar="R", help="Exit with status 3 if more than this share is novel.")
@click.option("--fail-on-drift", is_flag=True, help="Exit with status 4 if the images have changed since training.")
@device_option
@click.option("--shard", metavar="I/N", help="Screen only the I-th of N parts, for job arrays.")
@click.option("--engine", type=click.Choice(["local", "ray"]), default="local", show_default=True)
@overwrite_option
@click.version_option(bdscreen.__version__)
def main(model: str, inputs: tuple[str, ...], out: str | None, **options: Any) -> None:
    """Classify images, and flag those that belong to none of the classes.

    MODEL is a run folder or an ONNX file. Each INPUT is a folder, an image or video file, a quoted glob such as
    'shots/**/*.jpg', a URL of any of those such as s3://bucket/shots, or - for a list on standard input.
    """
    result = bdscreen.predict(model, inputs, out=out or sys.stdout, **options)
    echo(result, err=True)
    if result.too_many_novel:
        click.echo(f"That is above --max-novel-rate {result.max_novel_rate:g}.", err=True)
    # Drift comes first, as it may be why so many images are flagged.
    if options["fail_on_drift"] and result.drift and result.drift.images_changed:
        raise click.exceptions.Exit(DRIFT)
    if result.too_many_novel:
        raise click.exceptions.Exit(TOO_MANY_NOVEL)


@click.command("serve", cls=Command, context_settings=HELP_OPTIONS)
@click.argument("model")
@click.option("--host", default="127.0.0.1", show_default=True, help="0.0.0.0 lets other machines in.")
@click.option("--port", type=int, default=8000, show_default=True, help="0 takes any free one.")
@click.option("--token", help="Require this bearer token. BDSCREEN_TOKEN does the same, and is not shown by ps.")
@click.option("--max-upload", type=float, default=32, show_default=True, metavar="MB", help="The largest request.")
@click.option(
    "--max-pixels", type=float, default=60, show_default=True, metavar="MILLIONS", help="The largest image to decode."
)
@click.option("--queue", type=int, default=32, show_default=True, help="With this many images in hand, answer 503.")
@click.option(
    "--keep-alive", type=int, default=620, show_default=True, metavar="SECONDS", help="Keep a used connection so long."
)
@click.option(
    "--grace", type=float, default=7, show_default=True, metavar="SECONDS", help="Work on for so long after SIGTERM."
)
@keep_known_option
@catch_novel_option
@threshold_option
@refer_option
@device_option
@click.version_option(bdscreen.__version__)
def serve(model: str, **options: Any) -> None:
    """Answer over HTTP what `predict` would say of each image that is posted.

    MODEL is a run folder or an ONNX file. The page /docs describes the routes, and lets you try them.
    """
    bdscreen.serve(model, **options)
    from bdscreen.server.workers import exit_despite_workers

    exit_despite_workers()
