"""Two real processes on loopback."""

import json
import os
import signal
import socket

import numpy as np
import pytest

import bdkeras
from bdkeras.runs.checkpoints import Checkpoints
from forked import Forked
from helpers import TINIEST_FLAGS, WITH_TINY, finish, invoke, signal_during_step, start

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


def start_workers(words, folder, first_before="", second_before="", start=Forked):
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (first, second)]}
    return [
        start(
            *words,
            "--out",
            folder / f"run-{index}",
            before=before,
            TF_CONFIG=json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}),
        )
        for index, before in enumerate([first_before, second_before])
    ]


def test_a_killed_worker_costs_only_the_steps_since_the_chief_s_checkpoint(task, tmp_path, tiny_backbone, monkeypatch):
    words = ["fit", "--labeled", task / "labeled", "--unlabeled", task / "unlabeled", "--steps", 30, *TINIEST_FLAGS]
    # It has per-image state from all replicas, and reviews whose outcome the chief sends.
    words += ["--method", "darp"]
    chief, other = start_workers(words, tmp_path, second_before=signal_during_step(25, signal.SIGKILL))
    assert finish(other).returncode == -signal.SIGKILL
    chief.kill()  # As a scheduler would; left alone, it takes TensorFlow a minute or two to give up.
    finish(chief)
    assert bdkeras.info(tmp_path / "run-0")["step"] == 20

    # These begin as a user's would, with nothing imported.
    for result in map(finish, start_workers(words, tmp_path, WITH_TINY, WITH_TINY, start)):
        assert result.returncode == 0 and "Resuming from step 20" in result.stderr, result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["run-0"]
    assert "2 workers" in bdkeras.info(tmp_path / "run-0")["provenance"]["device"]
    # This process has two replicas too, so an unbroken run here must arrive at the same weights.
    monkeypatch.setattr("bdkeras.pipeline.finish.export_and_report", lambda *_: None)
    assert invoke(*words, "--out", tmp_path / "here").exit_code == 0
    (_, ours), (_, theirs) = (Checkpoints(tmp_path / name / "checkpoints").load_newest() for name in ("run-0", "here"))
    assert list(ours) == list(theirs)
    for name, values in ours.items():
        np.testing.assert_allclose(values, theirs[name], atol=1e-3)


def test_workers_with_gpus_each_use_their_own(task, tmp_path):
    words = ["fit", "--labeled", task / "labeled", "--steps", 4, "--method", "supervised", *TINIEST_FLAGS]
    with_a_gpu = "helpers.pass_cpus_off_as_gpus()"
    for result in map(finish, start_workers(words, tmp_path, with_a_gpu, with_a_gpu)):
        assert result.returncode == 0 and "Using 2 GPUs (NVIDIA A100) of 2 workers." in result.stderr, result.stderr
    assert (tmp_path / "run-0" / "model.onnx").exists()


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("{", "should be JSON"),
        ('{"cluster": {"worker": ["a", "b"]}, "task": {"type": "worker", "index": 0}}', "--steps"),
    ],
)
def test_what_cannot_work_is_refused_before_joining(config, message, task, tmp_path, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", config)
    with pytest.raises(bdkeras.UsageError, match=message):
        bdkeras.fit("cpu", labeled=task / "labeled", out=tmp_path)
