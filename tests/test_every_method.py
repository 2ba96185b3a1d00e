"""What every registered method must do. The test process has two logical devices."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import bdkeras
from bdkeras.methods import METHODS, bases_of
from bdkeras.methods.resolving import resolve
from bdkeras.runs.checkpoints import Checkpoints
from bdkeras.runs.metrics_log import read_metrics
from bdkeras.training import loop
from helpers import TINY

SETTINGS = TINY | {
    "backbone": "tiny",
    "augment.operations": 0,
    "train.checkpoint_every": 10,
    "train.learning_rate": 0.1,
}
WRAPPED = ["abc:remixmatch:decoupled", "l2ac:mixmatch", "l2ac:no-bilevel", "crt:darp"]
OWN_SETTINGS = {
    # The published weight needs a ramp of thousands of steps.
    "mixmatch": {"mixmatch.consistency_weight": 5},
    "l2ac:mixmatch": {"mixmatch.consistency_weight": 5},
    "ssb": {"ssb.hidden_size": 32},
    "crest": {"crest.generations": 3},
    "crt:darp": {"darp.pool_matches_labels": False, "darp.estimation_share": 0.32},
    # Step 10, from which the test resumes, then lies between two selections or refinements.
    "openmatch": {"train.horizon_share": 0.1},
    "darp": {"darp.warmup_share": 0.2},
}


@pytest.fixture
def documented_example():
    page = (Path(__file__).parents[1] / "docs" / "research" / "adding-a-method.md").read_text(encoding="utf-8")
    exec(re.search("```python\n(.*?)```", page, re.DOTALL)[1], {})
    yield
    del METHODS["follower"]


@pytest.mark.parametrize("method", [*METHODS, *WRAPPED, "follower"])
def test_fit_resume_two_replicas_export_and_predict(
    method, task, tmp_path, monkeypatch, tiny_backbone, documented_example
):
    settings = SETTINGS | OWN_SETTINGS.get(method, {})
    arguments = {"labeled": task / "labeled", "unlabeled": task / "unlabeled", "steps": 40, "settings": settings}
    straight, resumed, train, jobs = tmp_path / "straight", tmp_path / "resumed", loop.train, []

    def saving_a_copy(job, run, monitor):
        save = Checkpoints.save
        with monkeypatch.context() as patch:
            copy = lambda step: step == 10 and shutil.copytree(straight, resumed)  # noqa: E731
            patch.setattr(Checkpoints, "save", lambda self, step, arrays: (save(self, step, arrays), copy(step)))
            train(job, run, monitor)
        jobs.append(job)

    monkeypatch.setattr(loop, "train", saving_a_copy)
    bdkeras.fit(out=straight, method=method, **arguments)
    trainer = jobs[0].trainer
    copies = jobs[0].executor.copies
    assert len(copies) > len(trainer.network.weights)
    for first, second in copies.values():
        np.testing.assert_array_equal(first, second)
    rows = [row for row in bdkeras.predict(straight, task / "test").rows if "other" not in row.path]
    assert np.mean([row.closest_class == Path(row.path).parent.name for row in rows]) > 0.6

    monkeypatch.setattr("bdkeras.pipeline.finish.export_and_report", lambda *_: None)
    assert bdkeras.fit(out=resumed, method=method, **arguments)["model_id"] == bdkeras.info(straight)["model_id"]
    # TensorFlow may add up the logged total in any order; the weights below must match exactly.
    expected = [pytest.approx(row, rel=1e-6) for row in read_metrics(straight / "metrics.jsonl")]
    assert read_metrics(resumed / "metrics.jsonl") == expected
    np.testing.assert_equal(jobs[1].trainer.snapshot(), trainer.snapshot())


def test_every_variant_changes_the_settings():
    for name, method in METHODS.items():
        texts = [name, *(f"{name}:{part}" for part in (*bases_of(name)[1:], *method.variants))]
        assert len({resolve("abc-paper", {"method": text}).model_dump_json() for text in texts}) == len(texts)
