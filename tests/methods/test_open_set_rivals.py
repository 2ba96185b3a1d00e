"""IOMatch, OpenMatch and SSB against plain NumPy."""

import numpy as np
import pytest

from bdkeras.data.batches import Stream
from bdkeras.methods.base import Plan
from bdkeras.methods.open_set.openmatch import OpenMatch
from bdkeras.methods.stages import Review
from helpers import softmax
from rival_cases import (
    COUNTS,
    LABELS,
    POOL,
    B,
    K,
    U,
    ce,
    fixmatch_losses,
    masked_ce,
    method_of,
    norm,
    outputs_for,
    result_of,
)

EPSILON = 1e-8


def ova(heads):
    """o and ō, by a softmax over each class's pair of units."""
    return softmax(np.float64(heads["pairs"]).reshape(-1, 2, K), axis=1).transpose(1, 0, 2)


def ova_loss(heads):
    rows = zip(*ova(heads), LABELS, strict=True)
    return np.mean([-np.log(o[y] + EPSILON) + max(-np.log(np.delete(bar, y) + EPSILON)) for o, bar, y in rows])


def entropy_and_agreement(first, second):
    a, b = ova(first), ova(second)
    entropy = sum(-(view * np.log(view + EPSILON)).sum() for view in (a, b)) / (2 * 2 * B * K)
    return {"entropy": 0.1 * entropy, "agreement": 0.5 * ((a - b) ** 2).sum() / (2 * B)}


@pytest.mark.parametrize(("number", "window"), [(1023, None), (1024, None), (1024, 4)])
def test_iomatch(number, window):
    method = method_of("iomatch", alignment_window=window)
    out = outputs_for(method.views)
    p, state = softmax(out["weak"]["logits"]), {}
    if window:
        state["mean_guesses"] = np.array([[9, 9, 9], [0, 0, 0], [0.1, 0.8, 0.1], [0.2, 0.7, 0.1]])
        ring = np.vstack([state["mean_guesses"][1:], p.mean(0)])
        p = norm(p / (ring.mean(0) + 1e-6))
    o, bar = ova(out["weak"])
    q = np.column_stack([p * o, (p * bar).sum(1)])
    losses, after = result_of(method, out, number, **state)
    assert losses == pytest.approx(
        {
            "supervised": ce(LABELS, out["labeled"]["logits"]).mean(),
            "one_vs_all": ova_loss(out["labeled"]),
            "consistency": masked_ce(p, out["strong"]["logits"], (p.max(1) >= 0.95) & (q[:, K] < 0.5)),
            "open_set": (number >= 1024) * masked_ce(q, out["strong"]["open"], q.max(1) >= 0.5),
        },
        rel=1e-3,
    )
    if window:
        np.testing.assert_allclose(after["mean_guesses"], ring, rtol=1e-5)


@pytest.mark.parametrize("stage", [0, 1])
def test_openmatch(stage):
    method = method_of("openmatch")
    assert [(stage.start, stage.review_every) for stage in method.stages] == [(0, None), (5120, 1024)]
    out = outputs_for(method.stages[stage].views or method.views)
    expected = {
        "supervised": np.mean([ce(LABELS, out[view]["logits"]) for view in ("labeled", "labeled_2")]),
        "one_vs_all": np.mean([ova_loss(out[view]) for view in ("labeled", "labeled_2")]),
        **entropy_and_agreement(out["pool"], out["pool_2"]),
    }
    if stage:
        expected["consistency"] = ce(out["weak"]["logits"].argmax(1), out["strong"]["logits"]).sum() / U
    losses = result_of(method, out)[0]
    losses["supervised"] += losses.pop("supervised_2")
    assert losses == pytest.approx(expected, rel=1e-3)


def test_openmatch_trains_on_the_inliers_and_keeps_the_last_selection_if_there_are_none():
    method, streams = method_of("openmatch"), {"unlabeled": Stream(100 + np.arange(POOL), {"index": np.arange(POOL)})}
    state = method.initial_state()
    assert len(method.subsets(Review(0, state, streams))["unlabeled"].rows) == POOL
    for novelty in (np.arange(POOL) - 2.5, np.ones(POOL)):
        state |= method.review(Review(5120, state, streams, {"unlabeled": {"novelty": novelty}}))
        chosen = method.subsets(Review(5120, state, streams))["unlabeled"]
        assert (chosen.rows.tolist(), chosen.columns["index"].tolist()) == ([100, 101, 102], [0, 1, 2])


def test_openmatch_does_not_scan_a_large_pool_at_every_turn_of_a_short_run():
    method = OpenMatch(OpenMatch.Settings(), Plan(COUNTS, 160, 0.05, pool_capacity=51_200, unlabeled_batch=64))
    assert (method.stages[1].start, method.stages[1].review_every) == (8, 200)


def test_ssb_is_fixmatch_at_first():
    method = method_of("ssb")
    out = outputs_for(method.stages[0].views)
    assert result_of(method, out)[0] == pytest.approx(fixmatch_losses(out, softmax(out["weak"]["logits"])), rel=1e-4)


@pytest.mark.parametrize(("steps", "start"), [(2**19, 475 * 1024), (3000, 2400)])
def test_ssb_s_detector_starts_late_but_in_time_for_the_average(steps, start):
    method = method_of("ssb", steps)
    assert method.stages[1].start == start and method.training_steps("detector") == range(start, steps)


def test_ssb_s_second_stage():
    method = method_of("ssb")
    out = outputs_for(method.views)
    mild, strong = ("labeled", "labeled_flip"), ("labeled_strong", "labeled_strong_2")
    negatives = [np.delete(bar, y) for view in mild + strong for bar, y in zip(ova(out[view])[1], LABELS, strict=True)]
    mined = ova(out["pool"])[0] <= 0.01
    assert mined.any()
    losses = result_of(method, out)[0]
    losses["supervised"] += losses.pop("supervised_flip")
    assert losses == pytest.approx(
        {
            "supervised": np.mean([ce(LABELS, out[view]["logits"]) for view in mild]),
            "consistency": fixmatch_losses(out, softmax(out["weak"]["logits"]))["consistency"],
            "positive": -sum(np.log(ova(out[view])[0][range(B), LABELS]).sum() for view in mild) / (2 * B),
            "negative": -np.log(negatives).sum() / (4 * B * K),
            "pseudo_negative": -np.log(ova(out["pool_strong"])[1][mined]).sum() / (2 * B),
            **entropy_and_agreement(out["pool"], out["pool_flip"]),
        },
        rel=1e-3,
    )


@pytest.mark.parametrize("name", ["iomatch", "openmatch", "ssb"])
def test_the_rule_for_novel(name):
    method, heads = method_of(name), outputs_for(["weak"])["weak"]
    closest = heads["logits"].argmax(1)
    novel = heads["open"].argmax(1) == K if name == "iomatch" else ova(heads)[1][range(U), closest] > 0.5
    decision = method.decide(heads)
    assert 0 < novel.sum() < U
    np.testing.assert_array_equal(decision["novelty"] > method.threshold, novel)
    np.testing.assert_allclose(decision["scores"], softmax(heads["logits"]), atol=1e-6)
