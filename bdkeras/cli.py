"""The `bdkeras` command. It parses, calls the function of the same name, and prints."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import bdkeras
from bdkeras.plugins import load_plugin
from bdkeras.reports.text import aligned
from bdkeras.runtime import hide_gpus, own_process
from bdscreen import cli as screening
from bdscreen.cli import echo, overwrite_option

PROFILES = ["light", "standard", "strong"]
# How to go on after Ctrl-C or a full disk.
RESUME = "Run the same command to resume: encoded images, finished folds and checkpoints are kept."
SCORE_AGAIN = "Run the same command again: what a frozen backbone has encoded is kept."


class Commands(click.Group):
    """Lists the commands in the order of their use, and explains a failure or a stop in reading their options."""

    command_class = screening.Command

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        # A command's options are read before it starts, and a plug-in takes seconds to load.
        with screening.failures_explained():
            return super().invoke(ctx)


@click.group(cls=Commands, context_settings=screening.HELP_OPTIONS)
@click.version_option(bdkeras.__version__)
def main() -> None:
    """Train an image classifier that can also answer "novel", export it, and screen folders with it."""
    own_process()


json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


@main.command(way_on=RESUME)
@click.argument("directory", default="bdkeras-demo", metavar="[DIR]")
@click.option("--overwrite", is_flag=True, help="Train again, and replace the outputs of an earlier demo in DIR.")
def demo(directory: str, overwrite: bool) -> None:
    """Try it all on handwritten digits, with no download."""
    result = bdkeras.demo(directory, overwrite=overwrite)
    echo(_evaluation_text(result))
    echo("\n  ".join(["\nThe demo ran:", *result["commands"]]))


def _parse_settings(ctx: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Any]:
    from bdkeras.settings.recipe_text import parsed_value  # It loads every setting, which --help must not wait for.

    settings = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise click.BadParameter(f"'{pair}' should look like key=value.")
        settings[key.strip()] = parsed_value(key.strip(), value)
    return settings


def _parse_list(ctx: click.Context, option: click.Parameter, text: str | None) -> list[str] | None:
    return [part.strip() for part in text.split(",") if part.strip()] if text else None


def _load_plugins(ctx: click.Context, option: click.Parameter, files: tuple[Path, ...]) -> None:
    for file in files:
        load_plugin(file)


def _apply_device(ctx: click.Context, option: click.Parameter, device: str) -> str:
    if device == "cpu":
        hide_gpus()  # A card that TensorFlow cannot use may stop it from starting at all.
    return device


device_option = click.option(
    "--device",
    type=click.Choice(["auto", "cpu", "gpu"]),
    default="auto",
    callback=_apply_device,
    is_eager=True,  # A plug-in may load Keras.
    help="auto (the default) uses every GPU that there is, and gpu fails if there is none.",
)
plugin_option = click.option(
    "--plugin",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    callback=_load_plugins,
    expose_value=False,
    help="Run this Python file first, to register methods, backbones or layers of your own. Repeatable.",
)
data_option = click.option("--data", metavar="DIR", help="A data set with train/ and test/, for the recipe to split.")
steps_option = click.option("--steps", type=int, metavar="N", help="Train for N steps.")
time_limit_option = click.option("--time-limit", metavar="TIME", help="Plan a run to end within 90s, 10m, 2h or so.")
set_option = click.option(
    "--set", "settings", multiple=True, metavar="KEY=VALUE", callback=_parse_settings, help="Any setting. Repeatable."
)


LABEL_OPTIONS = (
    click.option("--path-column", metavar="NAME", help="The label table's column of images, if that is unclear."),
    click.option("--label-column", metavar="NAME", help="Its column of classes."),
    click.option("--image-folder", metavar="DIR", help="The folder of its images."),
    click.option("--as-given", is_flag=True, help="Seek no splits, tables, masks or other spellings of a class."),
)
channels_option = click.option(
    "--channels", metavar="4,3,2", help="The one to three channels or bands to use, as grey or as red, green and blue."
)
scale_option = click.option(
    "--scale",
    metavar="LOW,HIGH",
    help="Black and white in images of over 8 bits, such as 0,4095; or 'each' for their own.",
)
group_by_option = click.option(
    "--group-by", metavar="REGEX", help="The part of a path that related images share, such as 'slide[0-9]+'."
)


def label_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options that say how labels are read."""
    for option in reversed(LABEL_OPTIONS):
        command = option(command)
    return command


def _evaluation_text(result: Any) -> str:
    from bdkeras.reports.evaluation_text import evaluation_lines  # It loads rich, which --help must not wait for.

    return aligned(evaluation_lines(result))


def _print_model(description: Any, model: str) -> None:
    from bdkeras.reports.model_text import closing_lines  # It loads NumPy, which --help must not wait for.

    echo(aligned(closing_lines(description, model)))


@main.command(way_on=SCORE_AGAIN)
@click.argument("pool", nargs=-1, required=True, metavar="POOL...")
@click.option("--model", metavar="MODEL", help="A run folder or an ONNX file. Leave it out for the first labels.")
@click.option("--count", type=int, default=30, show_default=True, metavar="N", help="How many images to pick.")
@click.option("--out", required=True, metavar="PICKS.csv", help="The list to fill in, and then to give to fit.")
@click.option("--report", metavar="FILE.html", help="Also write a page on which to label them by keyboard.")
@click.option("--labeled", multiple=True, metavar="PATH", help="Labels that MODEL's run does not have. Repeatable.")
@click.option("--profile", type=click.Choice(PROFILES), help="Without --model: the one that fit will be given.")
@click.option("--backbone", metavar="B", help="Without --model: the pretrained one that fit will be given.")
@label_options
@channels_option
@scale_option
@set_option
@device_option
@overwrite_option
def suggest(**arguments: Any) -> None:
    """Pick the images to label next.

    POOL is a folder of unlabelled images. With no model, the picks cover it; with one, they are those that would
    teach it most. A third are drawn at random, so that fit can measure itself.
    """
    result = bdkeras.suggest(**arguments)
    drawn = sum(row["how_picked"] == "random" for row in result["picks"])
    out, page = arguments["out"], arguments["report"]
    how = f"open {page} and save its download over {out}, or fill in" if page else "fill in"
    lines = [
        ("Picked", f"{len(result['picks']):,}, of which {drawn:,} at random to measure the model"),
        ("To label them", f"{how} the label column of {out}"),
        ("Then", result["next"]),
    ]
    echo(aligned(lines))


@main.command(way_on=RESUME)
@click.argument("recipe", required=False)
@click.option(
    "--labeled",
    multiple=True,
    metavar="PATH",
    help="Class folders, a folder of one class, a label table or a data set's folder. Repeatable: a later table "
    "corrects earlier labels.",
)
@click.option("--unlabeled", multiple=True, metavar="PATH", help="A folder of any images. Repeatable.")
@click.option(
    "--novel", multiple=True, metavar="PATH", help="Examples of 'none of these': a folder or CSV. Repeatable."
)
@click.option(
    "--catch-novel", type=float, metavar="SHARE", help="Set the threshold to catch this share of novel images."
)
@click.option("--val", metavar="PATH", help="Other known images, on which to calibrate the threshold.")
@click.option("--test", metavar="PATH", help="Labelled images on which to score the model. They decide nothing.")
@group_by_option
@data_option
@label_options
@channels_option
@scale_option
@click.option("--out", required=True, metavar="RUN", help="The run folder.")
@click.option("--method", metavar="M", help="bdmatch (the default) or a rival; docs/research/methods.md lists them.")
@click.option(
    "--profile",
    type=click.Choice(PROFILES),
    help="What to spend on each image: light screens over ten times as fast as standard (the default), strong a third.",
)
@click.option(
    "--backbone",
    metavar="B",
    help="In place of a profile. Pretrained: dinov2-small (the default), hf://NAME, a folder or an .onnx file. "
    "From scratch: wrn-28-2 or resnet18.",
)
@click.option("--finetune", is_flag=True, help="Train the pretrained backbone's last blocks too. Slow on a CPU.")
@click.option(
    "--defects/--no-defects",
    default=None,
    help="Also look for small defects, and map them. With neither, the labelled images decide.",
)
@click.option("--augment", multiple=True, metavar="PRESET", help="no-flip, any-rotation or keep-color. Repeatable.")
@steps_option
@time_limit_option
@click.option("--seed", type=int, metavar="S", help="Decides starting weights, batches and augmentation.")
@set_option
@device_option
@plugin_option
@click.option("--overwrite", is_flag=True, help="Replace the run that is in RUN.")
def fit(**arguments: Any) -> None:
    """Train a model and write RUN/model.onnx.

    RECIPE is a YAML file of settings, or a shipped one such as cpu or cifar10. Flags override it.
    The same command again resumes a run that was stopped.
    """
    _print_model(bdkeras.fit(**arguments), arguments["out"])


@main.command(way_on=RESUME)
@click.argument("run")
@click.option(
    "--labeled",
    multiple=True,
    required=True,
    metavar="PATH",
    help="A filled-in review list, or other new labels. They correct those of RUN. Repeatable.",
)
@click.option("--unlabeled", multiple=True, metavar="PATH", help="A folder to add to the pool of RUN. Repeatable.")
@click.option("--test", metavar="PATH", help="Labelled images on which to compare the two runs.")
@click.option("--out", required=True, metavar="RUN2", help="The new run folder.")
@label_options
@set_option
@device_option
@plugin_option
@json_option
@click.option("--overwrite", is_flag=True, help="Replace the run that is in RUN2.")
def update(as_json: bool, **arguments: Any) -> None:
    """Train the next run with the reviewed images, and compare the two.

    RUN gives its labels, its pool and its settings, and stays as it is. The same command again resumes.
    """
    from bdkeras.reports.update_text import update_lines

    result = bdkeras.update(**arguments)
    lines = update_lines(result["run"], result["comparison"], arguments["run"], arguments["out"])
    echo(json.dumps(result, indent=1) if as_json else aligned(lines))


@main.command(way_on=SCORE_AGAIN)
@click.argument("model")
@click.argument("test_dir")
@screening.report_option
@screening.keep_known_option
@screening.catch_novel_option
@screening.threshold_option
@screening.refer_option
@group_by_option
@click.option("--keep-copies", is_flag=True, help="Also score the copies and relatives of labelled training images.")
@label_options
@json_option
@overwrite_option
def evaluate(as_json: bool, **arguments: Any) -> None:
    """Score a model on labelled test images.

    MODEL is a run folder or an ONNX file. TEST_DIR has a folder for each class, or is a label table. Classes are
    matched by name, and any other is novel.
    """
    result = bdkeras.evaluate(**arguments)
    echo(json.dumps(result, indent=1) if as_json else _evaluation_text(result))


@main.command(way_on=SCORE_AGAIN)
@click.argument("a")
@click.argument("b")
@click.argument("test", required=False)
@screening.report_option
@group_by_option
@label_options
@json_option
@overwrite_option
def compare(as_json: bool, **arguments: Any) -> None:
    """Tell whether model B is better than model A.

    Each is a run folder or an ONNX file. TEST has a folder for each class, or is a label table. Without it, two runs
    are compared on their fair labels, as each was held out.
    """
    from bdkeras.reports.comparison_text import changed_lines, comparison_lines

    result = bdkeras.compare(**arguments)
    lines = comparison_lines(result, arguments["a"], arguments["b"]) + changed_lines(result)
    echo(json.dumps(result, indent=1) if as_json else aligned(lines))


@main.command(way_on="No half-written model is left. Run the same command to export again.")
@click.argument("run")
@click.option("--format", type=click.Choice(["onnx", "savedmodel"]), default="onnx", show_default=True)
@click.option("--precision", type=click.Choice(["fp32", "fp16", "int8"]), default="fp32", show_default=True)
@click.option("--out", metavar="PATH", help="The default is RUN/model.onnx, RUN/model-int8.onnx or RUN/saved_model.")
@click.option("--images", metavar="DIR", help="Compare with fp32 on these images, and not on the run's own.")
@click.option("--force", is_flag=True, help="Write it even if it agrees with fp32 on under 97% of the images.")
@click.option("--with-examples", is_flag=True, help="Put small pictures of the labelled images in the ONNX file too.")
@plugin_option
@overwrite_option
def export(**arguments: Any) -> None:
    """Write a run's model as ONNX or a SavedModel, and verify it."""
    echo(bdkeras.export(**arguments))


main.add_command(screening.main)
main.add_command(screening.serve)


@main.command(way_on="Run the same command to resume: finished runs are kept, and the tables have them.")
@click.argument("recipe")
@click.option("--out", required=True, metavar="DIR", help="The folder for the runs and the tables.")
@click.option(
    "--methods",
    metavar="A,B",
    callback=_parse_list,
    help="The rows. 'paper' is all those of the paper's table, and 'bdmatch:*' is BDMatch with all its ablations.",
)
@click.option("--cases", metavar="A,B", callback=_parse_list, help="The columns, out of those that the recipe names.")
@click.option("--seeds", metavar="0,1,2", callback=_parse_list, help="The default is 0,1,2.")
@data_option
@click.option("--backbone", metavar="B", help="As for fit.")
@steps_option
@time_limit_option
@set_option
@device_option
@plugin_option
@click.option("--keep-models", is_flag=True, help="Also save and export each run's model.")
@click.option("--overwrite", is_flag=True, help="Replace runs made with other settings or images, and results.*.")
def benchmark(**arguments: Any) -> None:
    """Compare methods over cases and seeds, beside the published figures.

    RECIPE is a YAML file, or a shipped one: cifar10, cifar100, imagenet30 or bdmatch-sweeps for BDMatch's paper,
    and cifar10-cpu without a GPU; abc-paper or lsun-lt for ABC's; l2ac-paper, l2ac-shares or sun397 for L2AC's.
    The same command again does only the runs that are missing.
    """
    result = bdkeras.benchmark(**{name: value for name, value in arguments.items() if value is not None})
    echo(result["markdown"])
    if result["failed"]:
        raise bdkeras.Error(f"{len(result['failed'])} of the runs failed. The table names them and their causes.")


@main.command(way_on="The model has its old threshold or the new one, in all its files. Run the same command again.")
@click.argument("model")
@click.argument("known_dir")
@click.option("--keep-known", type=float, metavar="SHARE", help="The share of known images to keep; 0.95 by default.")
@click.option("--out", metavar="PATH", help="Write this ONNX file, and leave MODEL as it is.")
@group_by_option
@label_options
@overwrite_option
def calibrate(**arguments: Any) -> None:
    """Set the threshold again, from new known images.

    MODEL is a run folder or an ONNX file. KNOWN_DIR holds images of its classes that it was not trained on.
    """
    given = {name: value for name, value in arguments.items() if value is not None}
    _print_model(bdkeras.calibrate(**given), arguments["out"] or arguments["model"])


@main.command()
@click.argument("model")
@json_option
def info(model: str, as_json: bool) -> None:
    """Describe a run folder or an ONNX file."""
    result = bdkeras.info(model)
    if as_json:
        echo(json.dumps(result, indent=1))
    else:
        _print_model(result, model)


@main.command()
@click.option("--clear", is_flag=True, help="Empty it. Finished runs do not need it.")
def cache(clear: bool) -> None:
    """Show or clear the cache of frozen features."""
    result = bdkeras.cache(clear=clear)
    echo(f"{result['path']}: {result['bytes'] / 1e6:,.0f} MB")
    if size := result["unpacked_bytes"]:
        echo(f"{result['unpacked_path']}: {size / 1e6:,.0f} MB of images from Parquet files, kept for their runs")
