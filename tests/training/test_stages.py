"""Stages, reviews, subsets and per-image state, as the trainer provides them."""

import math
import os
import signal
import sys

import numpy as np
import pytest

import bdkeras
from bdkeras.config.resolving import resolve
from bdkeras.runs.checkpoints import Checkpoints
from bdkeras.training.timeline import timeline_of
from forked import Forked
from helpers import TINIEST_FLAGS, TINY, UNEXPORTED, finish
from jobs import DATASET, arrays_of, job_on

pytestmark = pytest.mark.usefixtures("tiny_backbone", "unoptimized_graphs")
SMALL = {"backbone": "tiny", "augment.operations": 0}


def steps_of(job, count, start=0):
    return [logs for _, logs in zip(range(count), job.run(start), strict=False)]


@pytest.mark.parametrize(
    "overrides",
    [
        {"method": "flexmatch", "flexmatch.confidence_threshold": 0.4, "train.unlabeled_batch": 40},
        {"method": "freematch", "freematch.fairness_weight": 1},
        {"method": "daso", "daso.warmup_steps": 0, "daso.queue_size": 3},
        {"method": "comatch", "comatch.warmup_steps": 0, "comatch.graph_threshold": 0.34, "comatch.memory_size": 20},
        {"method": "uasd", "uasd.ramp_share": 0.01},
    ],
    ids=lambda overrides: overrides["method"],
)
def test_state_and_updates_are_the_same_on_two_devices_as_on_one(overrides, monkeypatch):
    monkeypatch.setattr(sys.modules["bdkeras.backbones.base"], "batch_norm", lambda inputs, *_: inputs)
    one, two = (job_on(replicas, **SMALL, **overrides) for replicas in (1, 2))
    assert steps_of(two, 3) == [pytest.approx(logs, rel=1e-3) for logs in steps_of(one, 3)]
    for first, second in zip(arrays_of(one), arrays_of(two), strict=True):
        np.testing.assert_allclose(second, first, atol=1e-5)
    assert any(
        np.any(one.trainer.step.state_arrays()[name] != value) for name, value in one.method.initial_state().items()
    )


def test_ds3l_s_weighting_network_gets_the_same_gradient_on_two_devices(monkeypatch):
    monkeypatch.setattr(sys.modules["bdkeras.backbones.base"], "batch_norm", lambda inputs, *_: inputs)
    one, two = (job_on(replicas, **SMALL, method="ds3l") for replicas in (1, 2))
    next(one.run(99)), next(two.run(99))
    first, second = (job.trainer.step.method_state["kernel_2_mean"].numpy() for job in (one, two))
    assert np.any(first)
    np.testing.assert_allclose(second, first, atol=0.02 * np.abs(first).max())


def test_a_stage_can_restart_only_the_optimizer_at_a_share_of_the_rate():
    job = job_on(1, **SMALL, method="t2t", t2t={"warmup_share": 0.03, "later_rate": 0.5, "rotation_weight": 0})
    assert steps_of(job, 3)[0]["learning_rate"] == pytest.approx(0.03)
    weights = job.trainer.network.get_weights()
    assert any(np.any(momentum.numpy()) for momentum in job.trainer.optimizer.momentums)
    job.prepare_for(3)
    np.testing.assert_equal(job.trainer.network.get_weights(), weights)
    assert not any(np.any(momentum.numpy()) for momentum in job.trainer.optimizer.momentums)
    assert steps_of(job, 1, start=3)[0]["learning_rate"] == pytest.approx(0.015)


def test_a_learned_threshold_cuts_what_stands_in_for_the_pool_with_a_warning(task, tmp_path, capsys):
    settings = TINY | SMALL | {"safe-student.novel_quantile": 0.25, "safe-student.rounds": 1}
    bdkeras.fit(labeled=task / "labeled", out=tmp_path, method="safe-student", steps=8, settings=settings)
    assert "its threshold from labelled images alone" in " ".join(capsys.readouterr().err.split())
    rows = bdkeras.predict(tmp_path, task / "labeled").rows
    assert abs(sum(row.is_novel for row in rows) - len(rows) / 4) <= 1


def test_a_generation_starts_afresh_with_more_labels():
    job = job_on(1, **SMALL, method="crest", crest={"generations": 4}, train={"steps_per_execution": 7})
    first = job.trainer.snapshot()
    rates = [logs["learning_rate"] for logs in steps_of(job, 25)]
    assert job.taken == 25 and rates[24] == pytest.approx(0.03 * math.cos(7 * math.pi * 24 / (16 * 25)))
    job.prepare_for(25)
    changed = [name for name, value in job.trainer.snapshot().items() if not np.array_equal(value, first[name])]
    assert changed == ["state/added_class"]
    assert 9 < len(job.sampler_at(25).streams["labeled"].rows) <= 9 + 30


def test_crt_s_new_head_learns_on_the_frozen_averaged_network():
    job = job_on(1, **SMALL, method="crt:supervised")
    network = job.trainer.network
    head = {id(weight) for weight in network.get_layer("balanced_head").weights}
    untouched = network.get_layer("balanced_head").get_weights()
    assert list(steps_of(job, 80)[-1]) == ["loss", "supervised", "learning_rate"]
    np.testing.assert_equal(network.get_layer("balanced_head").get_weights(), untouched)
    averages, logs = job.trainer.step.average.arrays(), list(job.run(80))
    assert logs[0]["learning_rate"] == pytest.approx(0.03) and "balanced_supervised" in logs[0]
    for weight, before, after in zip(network.weights, averages, job.trainer.step.average.arrays(), strict=True):
        assert np.array_equal(before, after) == (id(weight) not in head)
    # The first stage's trace is used again, as for each fold of a frozen run.
    assert "supervised" in next(job.run())


@pytest.mark.parametrize("steps", [1, 2, 3, 7, 3000])
@pytest.mark.parametrize("method", ["openmatch", "ssb", "crt:darp", "crest"])
def test_the_stages_cover_a_run_of_any_length(method, steps):
    settings = resolve(None, TINY | {"method": method, "darp.pool_matches_labels": False}, warn_of_unused=False)
    timeline = timeline_of(settings, DATASET, steps, 1)
    assert [step for stage in timeline.stages for step in timeline.steps_of(stage)] == list(range(steps))


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_a_kill_at_a_stage_boundary_changes_nothing(task, tmp_path):
    words = ["fit", "--labeled", task / "labeled", "--unlabeled", task / "unlabeled", "--steps", 60, *TINIEST_FLAGS]
    words += ["--method", "crest", "--set", "crest.generations=3", "--out"]
    # The labels have been topped up and the weights reset, and the optimiser has not.
    killing = f"""
import os
from bdkeras.training.trainer import Trainer
restart, calls = Trainer.restart_weights, []
def killing(self, from_average):
    calls.append(restart(self, from_average))
    if len(calls) == 2:
        os.kill(os.getpid(), {int(signal.SIGKILL)})
Trainer.restart_weights = killing"""
    straight = Forked(*words, tmp_path / "straight", before=UNEXPORTED)
    assert finish(Forked(*words, tmp_path / "killed", before=killing)).returncode == -signal.SIGKILL
    assert "Resuming from step 40" in finish(Forked(*words, tmp_path / "killed", before=UNEXPORTED)).stderr
    assert finish(straight).returncode == 0
    runs = [tmp_path / "killed", tmp_path / "straight"]
    np.testing.assert_equal(*(Checkpoints(run / "checkpoints").load_newest() for run in runs))
    assert len({bdkeras.info(run)["model_id"] for run in runs}) == 1
