"""Keras keeps one backend for the life of a process, so JAX runs in others."""

import pickle
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import bdkeras
from helpers import ENVIRONMENT, TINIEST_FLAGS, TINY, WITH_KERAS, finish, start, without

pytestmark = pytest.mark.skipif(not find_spec("jax"), reason="needs the jax extra")
CASES = {
    "bdmatch": {"bdmatch": {"warmup_steps": 0, "confidence_threshold": 0.6, "rotation_weight": 1}},
    "abc:remixmatch:decoupled": {"augment.operations": 0},
    "l2ac:mixmatch": {"l2ac.period": 1},
    "crt:daso": {"augment.operations": 0, "daso.warmup_steps": 0},
    "ds3l": {"augment.operations": 0},
    "vat": {"augment.operations": 0, "vat.radius": 1},
}


def two_steps(method, snapshot=None):
    """The state before, the logs, and the state after, on whichever backend this process has."""
    from bdkeras.config.resolving import resolve
    from bdkeras.data.batches import Stream
    from bdkeras.data.dataset import Dataset
    from bdkeras.runtime import load_keras

    load_keras()
    from bdkeras.devices.choosing import choose_devices
    from bdkeras.networks.trunks import scratch_trunk
    from bdkeras.training.job import Job

    images = np.random.default_rng(0).integers(0, 256, (30, 8, 8, 3), dtype=np.uint8)
    labeled = Stream(np.arange(9), {"label": np.int32([0] * 4 + [1] * 3 + [2] * 2)})
    settings = resolve(None, TINY | {"backbone": "tiny", "method": method, "augment.presets": []} | CASES[method])
    if snapshot is None:
        from jobs import logical_cpus

        devices = logical_cpus(settings, 1)
    else:
        devices = choose_devices(settings.train)
    job = Job(
        settings, scratch_trunk(settings), Dataset(images, list("abc"), labeled, Stream(np.arange(9, 30))), 2, devices
    )
    job.trainer.restore(snapshot := snapshot or job.trainer.snapshot())
    return snapshot, list(job.run()), job.trainer.snapshot()


@pytest.mark.usefixtures("unoptimized_graphs")
def test_both_backends_give_the_same_losses_and_updates(tmp_path, tiny_backbone):
    expected = {method: two_steps(method) for method in CASES}
    (file := tmp_path / "steps.pickle").write_bytes(pickle.dumps(expected))
    program = f"""{WITH_KERAS}
import pathlib, pickle, sys
sys.path.append({str(Path(__file__).parent)!r})
import test_jax
file = pathlib.Path({str(file)!r})
results = {{name: test_jax.two_steps(name, before) for name, (before, *_) in pickle.loads(file.read_bytes()).items()}}
file.write_bytes(pickle.dumps(results))
assert "tensorflow" not in sys.modules"""
    subprocess.run([sys.executable, "-c", program], env=ENVIRONMENT | {"KERAS_BACKEND": "jax"}, check=True)
    for method, (before, logs, after) in pickle.loads(file.read_bytes()).items():
        assert logs == [pytest.approx(row, rel=1e-3, abs=1e-5) for row in expected[method][1]]
        for start_value, ours, theirs in ((before[name], after[name], expected[method][2][name]) for name in before):
            np.testing.assert_allclose(
                ours - start_value, theirs - start_value, atol=2e-4 if "l2ac" in method else 2e-5, rtol=0.01
            )


def test_a_run_without_tensorflow_exports_where_there_is_one(task, tmp_path):
    words = ("fit", "--labeled", task / "labeled", "--unlabeled", task / "unlabeled", "--steps", 40, *TINIEST_FLAGS)
    result = finish(
        start(*words, "--out", tmp_path, before=without("tensorflow", "sklearn") + WITH_KERAS, KERAS_BACKEND="jax")
    )
    assert result.returncode == 0 and "with JAX" in result.stderr and "bdkeras export" in result.stderr, result.stderr
    assert bdkeras.info(tmp_path)["status"] == "not exported"
    assert finish(start("export", tmp_path, KERAS_BACKEND="jax")).returncode == 0
    on_jax = [float(line.split(",")[4]) for line in Path(tmp_path, "pool_predictions.csv").read_text().splitlines()[1:]]
    assert [row.novelty for row in bdkeras.predict(tmp_path, task / "unlabeled").rows] == pytest.approx(
        on_jax, abs=1e-4
    )
