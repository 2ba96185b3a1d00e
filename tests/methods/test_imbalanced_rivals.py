"""DARP, cRT, CReST+ and DASO against plain NumPy."""

import keras
import numpy as np
import pytest
from scipy.optimize import brentq

from bdkeras.data.batches import Stream
from bdkeras.methods.base import Features
from bdkeras.methods.imbalanced.crest import adding_rates
from bdkeras.methods.imbalanced.darp import refined
from bdkeras.methods.stages import Review
from helpers import softmax
from rival_cases import (
    COUNTS,
    INDEX,
    LABELS,
    POOL,
    STEPS,
    B,
    D,
    K,
    U,
    ce,
    fixmatch_losses,
    method_of,
    norm,
    outputs_for,
    result_of,
)

PRIOR = COUNTS / COUNTS.sum()
STREAMS = {"labeled": Stream(np.arange(B), {"label": LABELS}), "unlabeled": Stream(100 + np.arange(POOL))}
PSEUDO_LABELS = softmax(np.random.default_rng(0).normal(0, 4, (POOL + 5, K)))
# With these draws nothing is mixed, so that MixMatch's targets are its pseudo-labels.
UNMIXED = {
    "own_share": np.float32(1),
    "order_labeled": np.ones(B),
    "order_weak": np.ones(U),
    "order_weak_2": np.ones(U),
}
MIXMATCH_VIEWS = ("weak", "weak_2", "mixed_labeled", "mixed_pool", "averaged")


def mixmatch_losses(out, guess, ramp):
    error = (softmax(out["mixed_pool"]["logits"]) - np.vstack([guess, guess])) ** 2
    return {"supervised": ce(LABELS, out["mixed_labeled"]["logits"]).mean(), "consistency": 100 * ramp * error.mean()}


def mean_of_weak_views(out):
    return (softmax(out["weak"]["logits"]) + softmax(out["weak_2"]["logits"])) / 2


def refined_by_root_finding(guesses, totals, rounds):
    kept = np.zeros_like(guesses)
    for k, total in enumerate(totals):
        top = np.argsort(-guesses[:, k])[: int(2 * total)]
        kept[top, k] = guesses[top, k] * (total + 1e-6) / (guesses[top, k].sum() + 1e-6)
    q = norm(kept + 1e-6)
    entropy, nu = -(q * np.log(q + 1e-6)).sum(1), np.zeros(K)

    def excess(root, k, a):
        with np.errstate(over="ignore"):
            return min((a * q[:, k] * np.exp(-root * entropy)).sum(), 1e9) - totals[k]

    for _ in range(rounds):
        a = 1 / (q * np.exp(-np.outer(entropy, nu))).sum(1)
        nu = np.array([brentq(excess, -1e6, 1e9, args=(k, a), maxiter=500) for k in range(K)])
    return norm(q * np.exp(-np.outer(entropy, nu)))


def test_darp_refines_the_pool_s_part_of_the_table():
    method = method_of("darp")
    state = method.initial_state() | {"guesses": PSEUDO_LABELS}
    table = method.review(Review(STEPS - 1, state, STREAMS))["refined"]
    np.testing.assert_allclose(table[:POOL], refined_by_root_finding(PSEUDO_LABELS[:POOL], POOL * PRIOR, 10), atol=1e-4)
    assert np.abs(table[:POOL].mean(0) - PRIOR).max() < 0.02 < np.abs(PSEUDO_LABELS.mean(0) - PRIOR).max()


def test_darp_asks_the_model_about_the_images_that_the_warm_up_did_not_draw():
    method, drawn = method_of("darp"), PSEUDO_LABELS * (np.arange(POOL + 5) < 12)[:, None]
    first, scores = method.stages[1], PSEUDO_LABELS[::-1][:POOL]
    assert [view.stream for view in first.scans] == ["unlabeled"]
    state = method.initial_state() | {"guesses": drawn}
    state = method.review(Review(first.start, state, STREAMS, {"unlabeled": {"scores": scores}}))
    expected = np.vstack([PSEUDO_LABELS[:12], scores[12:]])
    np.testing.assert_array_equal(state["guesses"][:POOL], expected)
    np.testing.assert_allclose(state["refined"][:POOL], refined(expected, POOL * PRIOR, 2, 10), atol=1e-4)


@pytest.mark.parametrize("guesses", [np.eye(K)[[0] * POOL], np.full((POOL, K), 1 / K), np.eye(K)[:1]])
def test_darp_s_solver_stays_finite(guesses):
    np.testing.assert_allclose(refined(guesses, len(guesses) * PRIOR, 2, 10).sum(axis=1), 1)


@pytest.mark.parametrize("refining", [False, True])
def test_darp_stores_its_pseudo_labels_and_after_the_warm_up_learns_from_the_refined_ones(refining):
    method = method_of("darp")
    out, table = outputs_for(method.views), np.zeros((POOL + 5, K))
    p = softmax(out["weak"]["logits"])
    losses, state = result_of(method, out, int(0.4 * STEPS) - 1 + refining, refined=PSEUDO_LABELS)
    assert losses == pytest.approx(fixmatch_losses(out, PSEUDO_LABELS[INDEX] if refining else p), rel=1e-4)
    for index, guess in zip(INDEX, p, strict=True):
        table[index] = guess
    np.testing.assert_allclose(state["guesses"], table, atol=1e-6)


def test_darp_on_mixmatch_stores_the_sharpened_pseudo_labels():
    out = outputs_for(MIXMATCH_VIEWS)
    losses, state = result_of(method_of("darp:mixmatch"), out, STEPS - 1, UNMIXED, refined=PSEUDO_LABELS)
    assert losses == pytest.approx(mixmatch_losses(out, PSEUDO_LABELS[INDEX], 1), rel=1e-4)
    np.testing.assert_allclose(state["guesses"][:3], norm(mean_of_weak_views(out) ** 2)[:3], atol=1e-6)


def test_darp_estimates_the_pool_s_shares_from_held_out_labels():
    method, labels = method_of("darp", pool_matches_labels=False), np.repeat(np.arange(K), [30, 5, 1])
    streams, state = STREAMS | {"labeled": Stream(np.arange(36), {"label": labels})}, method.initial_state()
    trained_on = method.subsets(Review(0, state, streams))["labeled"].rows
    assert np.bincount(labels[trained_on]).tolist() == [20, 3, 1]
    assert method.subsets(Review(method.stages[2].start, state, streams)) == {}

    confusion = np.array([[0.9, 0.3, 0.4], [0.05, 0.6, 0.2], [0.05, 0.1, 0.4]])
    scores = confusion.T[labels]
    scores[trained_on[:-1]] = np.eye(K)[labels[trained_on[:-1]]]
    # The first and the third are impossible: the first stands in until there is a better one.
    for shares, expected in (
        ([1.2, -0.2, 0], norm(np.array([1.2, 1 / POOL, 1 / POOL]))),
        ([0.1, 0.2, 0.7], [0.1, 0.2, 0.7]),
        ([1.2, -0.2, 0], [0.1, 0.2, 0.7]),
        ([0.3, 0.2, 0.5], [0.2, 0.2, 0.6]),
    ):
        scans = {"labeled": {"scores": scores}, "unlabeled": {"scores": (confusion @ shares)[None]}}
        state |= method.review(Review(100, state, streams, scans))
        np.testing.assert_allclose(state["pool_shares"], expected, atol=1e-6)


def test_crt_is_its_base_and_then_a_new_head_on_balanced_batches():
    method = method_of("crt", 1000)
    first, second = (outputs_for(stage.views) for stage in method.stages)
    expected = fixmatch_losses(first, softmax(first["weak"]["logits"]))
    assert result_of(method, first)[0] == pytest.approx(expected, rel=1e-4)
    expected = {"balanced_supervised": ce(LABELS[::-1], second["balanced"]["balanced"]).mean()}
    assert result_of(method, second, 800)[0] == pytest.approx(expected, rel=1e-4)
    assert [stage.start for stage in method_of("crt:darp", 1000).stages] == [0, 320, 330, 800]


def test_a_base_s_reviews_see_its_own_head_and_not_crt_s_untrained_one():
    method, heads = method_of("crt:darp"), outputs_for(["weak"])["weak"]
    np.testing.assert_allclose(method.decide_in_scans(heads)["scores"], softmax(heads["logits"]), atol=1e-6)
    np.testing.assert_allclose(method.decide(heads)["scores"], softmax(heads["balanced"]), atol=1e-6)


def test_crest_s_rates_go_by_rank_whatever_the_order_of_the_classes():
    np.testing.assert_allclose(adding_rates(np.array([100, 1000, 10]), 1 / 3), [0.464, 0.215, 1], atol=1e-3)
    np.testing.assert_allclose(adding_rates(np.array([8, 8, 2]), 1), [0.625, 0.625, 1])


def test_crest_adds_the_surest_of_each_class_to_the_original_labels():
    method, scores = method_of("crest"), PSEUDO_LABELS[:POOL]
    state = method.initial_state() | {"added_class": np.zeros(POOL + 5), "mean_guesses": PSEUDO_LABELS[:1]}
    state |= method.review(Review(1, state, STREAMS, {"unlabeled": {"scores": scores, "novelty": -scores.max(1)}}))
    expected = list(zip(range(B), LABELS, strict=True))
    for k, opposite in enumerate([10, 2, 100]):
        members = sorted(np.flatnonzero(scores.argmax(1) == k), key=lambda row: -scores[row, k])
        expected += [(100 + row, k) for row in members[: int((opposite / 100) ** (1 / 3) * len(members))]]
    labeled = method.subsets(Review(1, state, STREAMS))["labeled"]
    assert sorted(zip(labeled.rows, labeled.columns["label"], strict=True)) == sorted(expected)
    np.testing.assert_allclose(state["mean_guesses"], np.full((128, K), 1 / K))


@pytest.mark.parametrize(
    ("base", "number", "power"), [("fixmatch", 0, 1), ("fixmatch", 299_999, 0.5), ("mixmatch", 105_000, 0.8)]
)
def test_crest_aligns_to_an_ever_flatter_prior(base, number, power):
    method, history = method_of(f"crest:{base}", 300_000, alignment_window=4), PSEUDO_LABELS[:4]
    out = outputs_for(method.views if base == "fixmatch" else MIXMATCH_VIEWS)
    p = softmax(out["weak"]["logits"]) if base == "fixmatch" else mean_of_weak_views(out)
    aligned = norm(p * (norm(PRIOR**power) + 1e-6) / (history.mean(0) + 1e-6))
    losses, state = result_of(method, out, number, UNMIXED, mean_guesses=history)
    # MixMatch's ramp starts again with each generation.
    expected = fixmatch_losses(out, aligned) if base == "fixmatch" else mixmatch_losses(out, norm(aligned**2), 0.25)
    assert losses == pytest.approx(expected, rel=1e-4)
    np.testing.assert_allclose(state["mean_guesses"], np.vstack([history[1:], p.mean(0)]), rtol=1e-5)


@pytest.mark.parametrize(("base", "number"), [("fixmatch", 4999), ("fixmatch", 5000), ("mixmatch", STEPS - 1)])
def test_daso(base, number):
    method = method_of(f"daso:{base}", queue_size=2)
    method.make_heads()(Features(None, keras.Input((D,))), None)
    out = outputs_for([*method.views, "averaged"] if base == "fixmatch" else MIXMATCH_VIEWS)
    stored = np.random.default_rng(1).normal(size=(K, 2, D))
    stored[2] = 0
    queues = [list(stored[0]), list(stored[1, ::-1]), []]  # Oldest first.
    for feature, label in zip(out["averaged"]["feature"], LABELS, strict=True):
        queues[label].append(feature)
    prototypes = np.array([np.mean(queue[-2:], axis=0) for queue in queues])

    def similarity(view):
        h = out[view]["feature"]
        return h @ prototypes.T / np.outer(np.linalg.norm(h, axis=1), np.linalg.norm(prototypes, axis=1)) / 0.05

    counts, so_far, warm = np.array([20, 80, 0]), np.array([3, 2, 1]), number >= 5000
    p = softmax(out["weak"]["logits"]) if base == "fixmatch" else norm(mean_of_weak_views(out) ** 2)
    q, upsilon = softmax(similarity("weak")), warm * (counts[p.argmax(1), None] / 80) ** (1 / 1.5)
    blended = (1 - upsilon) * p + upsilon * q
    if base == "fixmatch":
        expected = fixmatch_losses(out, blended) | {"alignment": warm * ce(q, similarity("strong")).mean()}
    else:
        expected = mixmatch_losses(out, blended, 1)
    before = {"queues": stored.reshape(-1, D), "next_slot": [0, 1, 0], "guessed": so_far, "guessed_before": counts}
    losses, state = result_of(method, out, number, UNMIXED, **before)
    assert losses == pytest.approx(expected, rel=1e-4)
    assert state["next_slot"].tolist() == [0, 0, 1]
    total = so_far + np.bincount(blended.argmax(1), minlength=K) / U
    after = (0 * total, total) if number == 4999 else (total, counts)
    np.testing.assert_allclose([state["guessed"], state["guessed_before"]], after, rtol=1e-5)
