"""Time limits, on a clock that only tracing and training move."""

from itertools import count

import pytest

from bdkeras.config.resolving import resolve
from bdkeras.networks.trunks import scratch_trunk
from bdkeras.training import time_limit as planning
from bdkeras.training.job import Job
from bdkeras.training.timeline import timeline_of
from helpers import TINY
from jobs import DATASET, logical_cpus

pytestmark = pytest.mark.usefixtures("tiny_backbone")
IMAGE_SECONDS = 0.001


@pytest.fixture
def plan(monkeypatch):
    def seconds_of_trial_and_training(method, deadline, shortest=1, tracing=0):
        overrides = {"backbone": "tiny", "augment.operations": 0, "method": method, "ssb.hidden_size": 4}
        settings, clock = resolve(None, TINY | overrides, warn_of_unused=False), [0.0]

        def run(job, start):
            clock[0] += tracing
            for step in count(start):
                clock[0] += job.timeline.images_in(step) * IMAGE_SECONDS
                job.taken = step + 1
                yield {}

        def make_job(steps):
            return Job(settings, scratch_trunk(settings), DATASET, steps, logical_cpus(settings, 1))

        monkeypatch.setattr(Job, "run", run)
        monkeypatch.setattr(planning, "monotonic", lambda: clock[0])
        steps = planning.steps_until(deadline, shortest, make_job)
        return clock[0], sum(map(timeline_of(settings, DATASET, steps, 1).images_in, range(steps))) * IMAGE_SECONDS

    return seconds_of_trial_and_training


@pytest.mark.parametrize("method", ["ssb", "crt", "openmatch"])
def test_a_time_limit_allows_for_each_stage_s_cost(method, plan, capsys):
    assert sum(plan(method, 100)) + planning.CLOSING_SECONDS == pytest.approx(100, rel=0.03)
    assert "over the limit" not in capsys.readouterr().err


@pytest.mark.parametrize("method", ["balms", "crt:supervised"])
def test_the_step_that_is_timed_trains_the_backbone(method, plan, monkeypatch):
    timed = []
    monkeypatch.setattr(planning, "_time_steps", lambda job, start: timed.append((job, start)) or (0, 1))
    plan(method, 100)
    ((job, start),) = timed
    assert start < job.timeline.stages[-1].start


def test_time_is_kept_for_tracing_the_real_step_and_the_export(plan):
    assert sum(plan("fixmatch", 100, tracing=8)) + 2 * 8 + planning.CLOSING_SECONDS == pytest.approx(100, abs=1)


def test_time_is_kept_for_classifying_the_pool(plan, monkeypatch):
    monkeypatch.setattr(planning, "SCANNING_PACE", IMAGE_SECONDS)  # A second for each image.
    pool_seconds = len(DATASET.labeled.rows) + len(DATASET.unlabeled.rows)  # The labelled ones join the pool.
    assert sum(plan("fixmatch", 100)) + pool_seconds + planning.CLOSING_SECONDS == pytest.approx(100, abs=0.2)


def test_a_limit_too_short_to_train_in_is_overrun_with_a_warning(plan, capsys):
    _, training = plan("fixmatch", 25, shortest=6, tracing=4)
    assert training == pytest.approx(6, abs=0.1)
    # 8 s go on the trial, 8 s on more tracing, 10 s on closing and 6 s on training.
    assert "0:00:07 over the limit" in capsys.readouterr().err
