"""Write the fixtures of a release: tiny runs, what they answer, and the release's public surface.

Run it with that release's code first on the path, as docs/developing/development.md says.
It imports the release's own modules,
so it is a record of how `0.1.0/` was made and runs with no other version.

python tests/released/make_fixtures.py OUT
"""

import json
import os
import re
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

import bdkeras
import helpers
import tiny_dinov2
from bdkeras.runtime import load_keras

COMMON = {"labeled": "task/labeled", "unlabeled": "task/unlabeled", "steps": 12}
BATCHES = {"train.labeled_batch": 8, "train.unlabeled_batch": 8, "train.log_every": 4}
PIXELS = {"augment.operations": 0, "augment.presets": "keep-color"}
SCRATCH = COMMON | {"backbone": "tiny", "settings": BATCHES | PIXELS | {"data.image_size": 8}}
FEATURES = {"data.image_size": 16, "frozen.grid": 2, "novelty.folds": 2, "novelty.keep_known": 0.8}
FROZEN = COMMON | {"backbone": "backbone", "settings": BATCHES | FEATURES}
FINETUNED = FROZEN | {"finetune": True, "settings": FEATURES | PIXELS | {"finetune.blocks": 1}}
L2AC = SCRATCH["settings"] | {"l2ac.hidden_size": 8, "l2ac.period": 2, "train.optimizer": "adam"}
RUNS = {
    "scratch": SCRATCH,
    "frozen": FROZEN,
    "finetuned": FINETUNED,
    "stopped-scratch": SCRATCH,
    "stopped-l2ac": SCRATCH | {"method": "l2ac", "settings": L2AC},
    "stopped-frozen-darp": FROZEN | {"method": "darp"},
    "stopped-finetuned": FINETUNED,
}
STOPPED_AT = 7


def write_task():
    generator = np.random.default_rng(0)
    for name, color in (helpers.COLORS | {"other": (220, 220, 40)}).items():
        for part, count in {"labeled": 4 * (name != "other"), "unlabeled": 5, "test": 3}.items():
            for index in range(count):
                path = Path("task", part, f"{name}-{index}.png" if part == "unlabeled" else f"{name}/{index}.png")
                path.parent.mkdir(parents=True, exist_ok=True)
                blotches = np.tile(generator.normal(0, 60, (4, 4, 3)), (4, 4, 1))
                Image.fromarray((color + blotches).clip(0, 255).astype(np.uint8)).save(path)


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


def make_portable(run):
    """Take out what names this machine, and what a run rebuilds by itself."""
    for name, start in (("config.yaml", "../"), ("pool_predictions.csv", "")):
        if (file := run / name).exists():
            file.write_bytes(file.read_bytes().replace(f"{Path.cwd()}/".encode(), start.encode()))
    for folder in ("tensorboard", ".scratch"):
        shutil.rmtree(run / folder, ignore_errors=True)
    (run / ".lock").unlink()


def checkpoint_order():
    """Version 0.1.0's checkpoints go by position. This lists what stands at each, without Keras's counters."""
    from bdkeras.methods import METHODS
    from test_trainer import job_on

    order = {}
    cases = [(method, "tiny") for method in METHODS] + [("bdmatch", "wrn-10-1"), ("supervised", "resnet18")]
    for method, backbone in cases:
        trainer = job_on(1, method=method, backbone=backbone).trainer
        weights = [f"{re.sub(r'_[0-9]+', '', w.path)} {tuple(w.shape)}" for w in trainer.network.weights]
        order[f"{method} {backbone}"] = {"weights": weights, "state": list(trainer.method_state)}
    return order


def main(out):
    out.mkdir(parents=True)
    os.chdir(out)
    os.environ["BDKERAS_CACHE"] = "cache"
    signal.signal(signal.SIGINT, signal.default_int_handler)
    load_keras()
    import tensorflow as tf

    from surface import public_surface

    # As in the tests' own process.
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    helpers.register_tiny_backbone()
    write_task()
    Path("backbone").mkdir()
    tiny_dinov2.WIDTH = 16
    tiny_dinov2.write_tiny_dinov2(Path("backbone"))
    runs = {}
    for name, arguments in RUNS.items():
        if name.startswith("stopped"):
            fit_and_stop(name, arguments)
            assert bdkeras.info(name)["step"] == STOPPED_AT
            shutil.copytree(name, "finished")
        finished = "finished" if name.startswith("stopped") else name
        description = bdkeras.fit(out=finished, **arguments)
        rows = [[row.path, row.closest_class, row.novelty] for row in bdkeras.predict(finished, "task/test").rows]
        runs[name] = {"arguments": arguments, "info": description, "rows": rows}
        shutil.rmtree("finished", ignore_errors=True)
        make_portable(Path(name))
    shutil.rmtree("cache")
    files = {"runs": runs, "checkpoint_order": checkpoint_order(), "surface": public_surface()}
    for name, content in files.items():
        lines = [f" {json.dumps(key)}: {json.dumps(value)}" for key, value in content.items()]
        Path(f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    page = next((Path(bdkeras.__file__).parents[1] / "docs").rglob("adding-a-method.md")).read_text(encoding="utf-8")
    Path("example_method.txt").write_text(re.search("```python\n(.*?)```", page, re.DOTALL)[1])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
