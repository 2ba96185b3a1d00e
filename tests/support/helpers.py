import atexit
import gc
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from click.testing import CliRunner
from PIL import Image

from bdkeras import backbones
from bdkeras.backbones import base
from bdkeras.cli import main
from bdkeras.runtime import keras, load_keras

# The names sort differently as text and as numbers.
COLORS = {"1": (220, 40, 40), "2": (40, 220, 40), "10": (40, 40, 220), "other": (128, 128, 128)}
LABEL_COUNTS = {"1": 6, "2": 4, "10": 3}
TINY = {
    "backbone": "wrn-10-1",
    "data.image_size": 8,
    "augment.presets": "keep-color",
    "augment.operations": 1,
    "train.labeled_batch": 8,
    "train.unlabeled_batch": 8,
    "train.log_every": 10,
    "train.checkpoint_every": 20,
}
TINY_FLAGS = [word for key, value in TINY.items() for word in ("--set", f"{key}={value}")]
# The tests' steps take far longer to compile than to run. This is set here so that the commands they start have it too.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true "
    "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=true",
)
ENVIRONMENT = {key: value for key, value in os.environ.items() if not key.startswith("TF_")} | {
    "CUDA_VISIBLE_DEVICES": "-1",
    "PYTHONPATH": str(Path(__file__).parent),
}
# For commands that tests start.
UNCOLLECTED = "import helpers; helpers.stop_collecting_garbage()\n"
WITH_TINY = f"{UNCOLLECTED}helpers.register_tiny_backbone()\n"
# Quicker, for tests in which it does not matter when and how the command loads Keras.
WITH_KERAS = f"{WITH_TINY}helpers.load_keras_alone()\n"
# For a fit whose model.onnx and report.html are not looked at.
UNEXPORTED = "from bdkeras.pipeline import finish; finish.export_and_report = lambda *_: None\n"
TINIEST_FLAGS = [*TINY_FLAGS, "--backbone", "tiny", "--set", "augment.operations=0"]


def register_tiny_backbone(patch=setattr):
    """Makes "tiny" the name of one convolution and one batch norm, which trace in a fraction of a ResNet's time."""

    def layers(images, momentum):
        return keras.layers.ReLU()(base.batch_norm(base.convolution(images, 8, 3, 2), momentum))

    patch(backbones, "BUILT_IN", backbones.BUILT_IN | {"tiny": base.Backbone(layers, 8, 0.9)})


def stop_collecting_garbage():
    """Spares a short process the seconds that it takes to walk TensorFlow's objects, while it runs and as it ends."""
    gc.disable()
    gc.unfreeze = lambda: None
    atexit.register(gc.freeze)


def load_keras_alone():
    """Loads Keras without the libraries that it imports only because they are installed."""
    optional = {"pandas", "sklearn", "matplotlib", "jax"} - {os.environ.get("KERAS_BACKEND"), *sys.modules}
    sys.modules.update(dict.fromkeys(optional))
    load_keras()
    for name in optional:
        del sys.modules[name]
    gc.freeze()


def write_image(path, color=(0, 0, 0), seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.array(color) + np.random.default_rng(seed).normal(0, 12, (12, 16, 3))
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path)
    return path


def write_task(folder):
    seeds = iter(range(1000))
    for name, color in COLORS.items():
        for index in range(LABEL_COUNTS.get(name, 0)):
            write_image(folder / "labeled" / name / f"{index}.png", color, next(seeds))
        for index in range(5):
            write_image(folder / "unlabeled" / "deep" / f"{name}-{index}.png", color, next(seeds))
            write_image(folder / "test" / name / f"{index}.png", color, next(seeds))
    return folder


def invoke(*words):
    """Run a command in this process."""
    return CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)


def start(*words, before="", **environment):
    """Run a command in a process of its own, after the Python code in `before`."""
    program = f"{before}\nfrom bdkeras.cli import main\nmain()"
    return subprocess.Popen(
        [sys.executable, "-c", program, *map(str, words)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        env=ENVIRONMENT | environment,
    )


def finish(process):
    stdout, stderr = process.communicate(timeout=300)
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def pass_cpus_off_as_gpus(patch=setattr, model="NVIDIA A100", capability=(8, 0), places=None):
    """Make TensorFlow list its logical CPUs as GPUs too, or only those named in `places`."""
    import tensorflow as tf

    listed = tf.config.list_logical_devices

    def devices(kind):
        return [cpu for cpu in listed("CPU") if kind == "CPU" or places is None or cpu.name in places]

    patch(tf.config, "get_visible_devices", devices)
    patch(tf.config, "list_logical_devices", devices)
    details = {"device_name": model, "compute_capability": capability}
    patch(tf.config.experimental, "get_device_details", lambda device: details)


def without(*modules):
    """Code for `start` that makes these packages look as if they were not installed."""
    return f"""
from importlib.machinery import PathFinder
PathFinder.find_spec = lambda name, *rest, find=PathFinder.find_spec: None if name in {modules!r} else find(name, *rest)
"""


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder): path.read_bytes() for path in files}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis=axis, keepdims=True)


def signal_during_step(step, number):
    """Code that makes a fit send itself a signal at an exact step, which another process could not time."""
    return f"""
import os
from bdkeras.training.job import Job
run = Job.run
def signalling(self, start=0):
    for step, logs in enumerate(run(self, start), start + 1):
        if step == {step}:
            os.kill(os.getpid(), {int(number)})
        yield logs
Job.run = signalling
"""


@contextmanager
def without_graph_optimizer():
    import tensorflow as tf

    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    try:
        yield
    finally:
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": False})
