"""The `bdscreen` command, which is also `bdkeras predict`."""

import io
import sys
from typing import Any

import click

import bdscreen

HELP_OPTIONS = {"help_option_names": ["-h", "--help"], "max_content_width": 110}


class Command(click.Command):
    """A command that ends a foreseeable failure with a sentence and an exit status."""

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            # Any file name must be printable whatever the locale, and the CSV writer ends its own lines.
            sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape", newline="")
        try:
            return super().invoke(ctx)
        except bdscreen.Error as error:
            message, status = str(error), error.exit_status
        except BrokenPipeError:
            raise  # click ends quietly on this one.
        except OSError as error:
            place = f" ({error.filename})" if error.filename else ""
            message, status = f"{error.strerror or error}{place}.", 1
        click.echo(f"Error: {message}", err=True)
        raise click.exceptions.Exit(status)


keep_known_option = click.option(
    "--keep-known", type=float, metavar="SHARE", help="Use the threshold that aims to keep this share of known images."
)
threshold_option = click.option(
    "--threshold", type=float, metavar="T", help="Flag images with novelty above T, not the model's own threshold."
)


@click.command("predict", cls=Command, context_settings=HELP_OPTIONS)
@click.argument("model")
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.option("--out", metavar="FILE", help="A .csv or .jsonl file. Without it, CSV goes to standard output.")
@keep_known_option
@threshold_option
@click.version_option(bdscreen.__version__)
def main(model: str, inputs: tuple[str, ...], out: str | None, **options: Any) -> None:
    """Classify images, and flag those that belong to none of the classes.

    MODEL is a run folder or an ONNX file. Each INPUT is a folder or an image file.
    """
    click.echo(bdscreen.predict(model, inputs, out=out or sys.stdout, **options), err=True)
