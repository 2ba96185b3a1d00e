"""The `bdscreen` command, which is also `bdkeras predict`."""

import io
import os
import sys
import warnings
from typing import Any

import click

import bdscreen

HELP_OPTIONS = {"help_option_names": ["-h", "--help"], "max_content_width": 110}
# Exit statuses.
TOO_MANY_NOVEL = 3
INTERRUPTED = 130


class Command(click.Command):
    """A command that ends a foreseeable failure with a sentence and an exit status."""

    def invoke(self, ctx: click.Context) -> Any:
        """Run the command, and print an Error or an OSError without its traceback."""
        if isinstance(sys.stdout, io.TextIOWrapper):
            # Any file name must be printable whatever the locale, and the CSV writer ends its own lines.
            sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape", newline="")
        # Pillow's remarks name no file, and a file that cannot be read is reported by name anyway.
        warnings.filterwarnings("ignore", module=r"PIL\.")
        try:
            return super().invoke(ctx)
        except bdscreen.Error as error:
            message, status = str(error), error.exit_status
        except BrokenPipeError:
            raise  # click ends quietly on this one.
        except OSError as error:
            place = f" ({error.filename})" if error.filename else ""
            message, status = f"{error.strerror or error}{place}.", 1
            _drop_unwritable_output()
        click.echo(f"Error: {message}", err=True)
        raise click.exceptions.Exit(status)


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
report_option = click.option("--report", metavar="FILE.html", help="Also write a page with charts and pictures.")


@click.command("predict", cls=Command, context_settings=HELP_OPTIONS)
@click.argument("model")
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.option("--out", metavar="FILE", help="A .csv, .jsonl or .parquet file. Without it, CSV goes to standard output.")
@click.option("--resume", is_flag=True, help="Keep the rows that are in --out, and screen only the other files.")
@report_option
@click.option("--sort-into", metavar="DIR", help="Link each image into DIR/CLASS or DIR/novel. Originals stay put.")
@click.option("--copy", is_flag=True, help="With --sort-into: make copies, not links.")
@click.option("--embeddings", metavar="FILE.npy", help="Also save each row's embedding.")
@keep_known_option
@catch_novel_option
@threshold_option
@refer_option
@click.option("--max-novel-rate", type=float, metavar="R", help="Exit with status 3 if more than this share is novel.")
@click.option("--device", type=click.Choice(["auto", "cpu", "gpu"]), default="auto", show_default=True)
@click.option("--shard", metavar="I/N", help="Screen only the I-th of N parts, for job arrays.")
@click.option("--engine", type=click.Choice(["local", "ray"]), default="local", show_default=True)
@click.version_option(bdscreen.__version__)
def main(model: str, inputs: tuple[str, ...], out: str | None, **options: Any) -> None:
    """Classify images, and flag those that belong to none of the classes.

    MODEL is a run folder or an ONNX file. Each INPUT is a folder, an image file, a quoted glob such as
    'shots/**/*.jpg', or - for a list of paths on standard input.
    """
    try:
        result = bdscreen.predict(model, inputs, out=out or sys.stdout, **options)
    except KeyboardInterrupt:
        advice = " The same command with --resume finishes the job." if out else ""
        click.echo(f"Stopped.{advice}", err=True)
        raise click.exceptions.Exit(INTERRUPTED) from None
    click.echo(result, err=True)
    if result.too_many_novel:
        click.echo(f"That is above --max-novel-rate {result.max_novel_rate:g}.", err=True)
        raise click.exceptions.Exit(TOO_MANY_NOVEL)
