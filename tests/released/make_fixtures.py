"""Write the fixtures of a release: tiny runs, what they answer, its label files, its surface and its docs' examples.

It imports the release's own code and test helpers, so it suits the newest release only. In a checkout of that:

PYTHONPATH=tests python THIS_FILE OUT
"""

import csv
import json
import os
import re
import shutil
import signal
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

import bdkeras
import helpers
import tiny_dinov2
from bdkeras.runs.kept_work import keep_beside
from bdkeras.runtime import load_keras

COMMON = {"labeled": "task/labeled", "unlabeled": "task/unlabeled", "steps": 12}
BATCHES = {"train.labeled_batch": 8, "train.unlabeled_batch": 8, "train.log_every": 4}
PIXELS = {"augment.operations": 0, "augment.presets": "keep-color"}
SCRATCH = COMMON | {"backbone": "tiny", "settings": BATCHES | PIXELS | {"data.image_size": 8}}
FEATURES = {"data.image_size": 16, "frozen.grid": 2, "novelty.folds": 2, "novelty.keep_known": 0.8}
FROZEN = COMMON | {"backbone": "backbone", "settings": BATCHES | FEATURES}
FINETUNED = FROZEN | {"finetune": True, "settings": FEATURES | PIXELS | {"finetune.blocks": 1}}
BANDS = {"labeled": "bands/labeled", "unlabeled": "bands/unlabeled", "channels": [4, 3, 2], "scale": [0, 16383]}
RUNS = {
    "frozen": FROZEN | {"labeled": ["task/labeled", "picks.csv"]},
    "finetuned": FINETUNED,
    "scratch": SCRATCH | BANDS,
    "stopped-scratch": SCRATCH,
    "stopped-frozen": FROZEN,
    "stopped-finetuned": FINETUNED,
}
STOPPED_AT = 7
BENCHMARK = {"methods": ["supervised"], "seeds": [0], "backbone": "tiny", "steps": 2, "settings": SCRATCH["settings"]}
SPLIT = "data: {folder: task/test, split: {known: 3, labels_per_class: 1, held_out_per_class: 1}}\n"


def write_tasks():
    """Write one task twice: in colour, and with those colours in the last three of four 14-bit bands."""
    generator = np.random.default_rng(1)
    for name, color in (helpers.COLORS | {"other": (220, 220, 40)}).items():
        for part, count in {"labeled": 4 * (name != "other"), "unlabeled": 6, "test": 3}.items():
            for index in range(count):
                path = Path(part, f"{name}-{index}" if part == "unlabeled" else f"{name}/{index}")
                pixels = (color + generator.normal(0, 30, (4, 4, 3))).clip(0, 255).astype(np.uint8)
                for task in ("task", "bands"):
                    (task / path).parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(np.tile(pixels, (4, 4, 1))).save(f"task/{path}.png")
                bands = np.dstack([generator.integers(0, 256, (4, 4)), pixels[..., ::-1]]).astype(np.uint16) * 64
                tifffile.imwrite(f"bands/{path}.tif", bands, photometric="minisblack", planarconfig="contig")


def write_picks():
    """Let `suggest` pick from the pool, and fill in its table from the files' names."""
    bdkeras.suggest("task/unlabeled", out="picks.csv", count=6, backbone="backbone")
    with Path("picks.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        name = Path(row["path"]).name.partition("-")[0]
        row |= {"none_of_these": "yes"} if name == "other" else {"label": name}
    with Path("picks.csv").open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    make_relative(Path("picks.csv"), "")


def fit_and_stop(out, arguments):
    from bdkeras.training.job import Job

    run = Job.run

    def signalling(job, start=0):
        for step, logs in enumerate(run(job, start), start + 1):
            if step == STOPPED_AT and signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
                os.kill(os.getpid(), signal.SIGINT)
            yield logs

    Job.run = signalling
    with suppress(KeyboardInterrupt):
        bdkeras.fit(out=out, **arguments)
    Job.run = run


def make_relative(file, start):
    """Let the absolute paths in a text file begin with `start`."""
    if file.exists():
        file.write_bytes(file.read_bytes().replace(f"{Path.cwd()}/".encode(), start.encode()))


def make_portable(run):
    """Take out what names this machine, and what a run rebuilds by itself."""
    for name in ("config.yaml", "labels_used.csv", "pool_groups.csv"):
        make_relative(run / name, "../" * len(run.parts))
    for name in ("pool_predictions.csv", "report.html"):
        make_relative(run / name, "")
    for file in run.glob("*.npz"):
        arrays = dict(np.load(file))
        paths = np.array([path.removeprefix(f"{Path.cwd()}/") for path in arrays["path"]])
        keep_beside(file.with_suffix(".csv"), file, arrays | {"path": paths})
    for folder in ("tensorboard", ".scratch"):
        shutil.rmtree(run / folder, ignore_errors=True)
    (run / ".lock").unlink(missing_ok=True)


def write_run(name, arguments):
    """Return what the run answers: for a stopped one, once a copy of it has been resumed."""
    finished, test = name, arguments["unlabeled"].replace("unlabeled", "test")
    if name.startswith("stopped"):
        fit_and_stop(name, arguments)
        assert bdkeras.info(name)["step"] == STOPPED_AT
        finished = shutil.copytree(name, "finished")
    description = bdkeras.fit(out=finished, **arguments)
    rows = [[row.path, row.closest_class, row.novelty] for row in bdkeras.predict(finished, test).rows]
    shutil.rmtree("finished", ignore_errors=True)
    make_portable(Path(name))
    return {"arguments": arguments, "info": description, "rows": rows}


def write_benchmark():
    Path("split.yaml").write_text(SPLIT)
    table = bdkeras.benchmark("split.yaml", out="table", **BENCHMARK)
    for record in Path("table").rglob("result.json"):
        make_portable(record.parent)
    return {"arguments": BENCHMARK, "rows": table["rows"]}


def surface():
    from surface import _python, public_surface

    found = public_surface()
    for module in map(import_module, ("bdkeras.models", "bdkeras.methods", "bdkeras.backbones")):
        for name in module.__all__:
            thing = getattr(module, name)
            found[f"python {module.__name__}.{name}"] = _python(thing) if callable(thing) else {}
    return found


def examples():
    """Return the Python examples of each page of the manual."""
    root = Path(bdkeras.__file__).parents[1]
    pages = [root / "README.md", *root.glob("*/README.md"), *root.glob("docs/**/*.md")]
    found = {page: re.findall("```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL) for page in pages}
    return {page.relative_to(root).as_posix(): blocks for page, blocks in sorted(found.items()) if blocks}


def main(out):
    out.mkdir(parents=True)
    os.chdir(out)
    os.environ["BDKERAS_CACHE"] = "cache"
    signal.signal(signal.SIGINT, signal.default_int_handler)
    load_keras()
    import tensorflow as tf

    # As in the tests' own process.
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    helpers.register_tiny_backbone()
    write_tasks()
    Path("backbone").mkdir()
    tiny_dinov2.WIDTH = 16
    tiny_dinov2.write_tiny_dinov2(Path("backbone"))
    write_picks()
    runs = {name: write_run(name, arguments) for name, arguments in RUNS.items()}
    files = {"runs": runs, "benchmark": write_benchmark(), "surface": surface(), "examples": examples()}
    shutil.rmtree("cache")
    for name, content in files.items():
        lines = [f" {json.dumps(key)}: {json.dumps(value)}" for key, value in content.items()]
        text = "{\n" + ",\n".join(lines) + "\n}\n"
        Path(f"{name}.json").write_text(text.replace(f"{Path.cwd()}/", ""))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
