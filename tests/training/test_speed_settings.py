"""The settings that make training faster. Those meant for GPUs are forced on here."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

from bdkeras.augment.views import PixelViews
from bdkeras.config.resolving import resolve
from jobs import arrays_of, job_on, logical_cpus

pytestmark = pytest.mark.usefixtures("tiny_backbone", "unoptimized_graphs")
SMALL = {"backbone": "tiny", "augment.operations": 0, "bdmatch": {"warmup_steps": 0, "confidence_threshold": 0.6}}


def after(job, steps):
    return list(itertools.islice(job.run(), steps)), arrays_of(job)


@pytest.mark.parametrize("replicas", [1, 2])
def test_xla_and_several_steps_to_an_execution_change_nothing(replicas):
    logs, arrays = after(job_on(replicas, **SMALL), 5)
    fast = job_on(replicas, **SMALL, train={"xla": True, "steps_per_execution": 3, "checkpoint_every": 5})
    fast_logs, fast_arrays = after(fast, 5)
    assert fast.taken == 5 and fast_logs == [pytest.approx(row, rel=1e-3) for row in logs]
    for ours, theirs in zip(fast_arrays, arrays, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_a_large_batch_of_views_is_the_same_compiled_in_parts():
    settings = resolve("cpu", {"augment.operations": 1})
    views, generator = PixelViews(settings.augment), np.random.default_rng(0)
    images = generator.integers(0, 256, (48, 32, 32, 3), dtype=np.uint8)
    arguments = ("strong", tf.constant(images), tf.constant(generator.random((48, views.draws_per_image), np.float32)))
    compiled = logical_cpus(settings, 1).compiled_views(views)(*arguments)
    assert np.mean(np.abs(compiled - views(*arguments)) > 1) < 1e-3


def test_bfloat16_is_for_the_backbone_in_training_alone():
    plain, mixed = (job_on(1, **SMALL, train={"precision": precision}) for precision in ("float32", "bfloat16"))
    exact, rounded = (next(job.run())["balanced_supervised"] for job in (plain, mixed))
    assert rounded != exact and rounded == pytest.approx(exact, rel=0.03)
    assert {values.dtype for values in mixed.trainer.network.output.values()} == {"float32"}
    assert {layer.compute_dtype for layer in mixed.classifier().get_layer("backbone").layers} == {"float32"}


def test_weak_views_apart_change_only_the_batch_statistics(monkeypatch):
    monkeypatch.setattr("bdkeras.backbones.base.batch_norm", lambda inputs, *_: inputs)
    joint, apart = (after(job_on(1, **SMALL, train={"joint_weak_pass": choice}), 1) for choice in (True, False))
    assert apart[0][0] == pytest.approx(joint[0][0], rel=1e-5) and joint[0][0]["balanced_consistency"] > 0
    for ours, theirs in zip(apart[1], joint[1], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_the_unlabelled_batch_doubles_by_stages_and_skips_no_image():
    job = job_on(1, **SMALL, train={"unlabeled_stages": 3, "steps_per_execution": 7})
    places = [job.sampler_at(0).places("unlabeled", step) for step in range(100)]
    assert [len(place) for place in places] == [2] * 33 + [4] * 33 + [8] * 34
    assert list(itertools.chain(*places)) == list(range(470))
    assert len(list(job.run(30))) == 70
