"""Each method's equations against plain loops in NumPy."""

import numpy as np
import pytest
import tensorflow as tf

from bdkeras.methods import METHODS
from bdkeras.methods.base import Plan, Step
from bdkeras.methods.open_set import bdmatch
from helpers import sigmoid, softmax

COUNTS = np.array([30, 12, 5, 3])
K, B, U = 4, 6, 40
RATE = np.float32([0.4, 0.2, 0.1, 0.05])
LABELS = np.int32([0, 1, 2, 3, 0, 0])
GENERATOR = np.random.default_rng(0)
OUTPUTS = {
    view: {head: GENERATOR.normal(-1, 4, (size, K)).astype("float32") for head in ("balanced", "standard", "logits")}
    for view, size in (("labeled", B), ("weak", U), ("strong", U))
} | {"turned": {"rotation": GENERATOR.normal(size=(4 * B, 4)).astype("float32")}}
SEEDS = GENERATOR.random((U, K), dtype=np.float32)


def method_with(name="bdmatch", steps=262144, **settings):
    return METHODS[name](METHODS[name].Settings(**settings), Plan(COUNTS, steps, 0.05))


def step_of(number=5000, outputs=None, rate=RATE):
    return Step(
        tf.constant(number),
        outputs or tf.nest.map_structure(tf.constant, OUTPUTS),
        {"labeled": {"label": LABELS}, "unlabeled": {"seed": SEEDS}},
        {"positive_rate": tf.constant(rate)},
    )


def objective(method, number=5000, outputs=None):
    step = step_of(number, outputs)
    return method.loss_terms(step).evaluated(step.outputs)


def bce(logit, target):
    p = sigmoid(np.float64(logit))
    return -np.log(p) if target else -np.log(1 - p)


def supervised_loss(group, margin):
    logits = OUTPUTS["labeled"][group]
    return sum(bce(logits[i, c] + margin[c], LABELS[i] == c) for i in range(B) for c in range(K)) / B


def consistency_loss(group, adjustment, exclusive, rho=0.99, negative=None):
    total = counted = 0
    for weak, strong in zip(OUTPUTS["weak"][group], OUTPUTS["strong"][group], strict=True):
        p = sigmoid(weak - adjustment)
        for c in range(K):
            if exclusive and p.max() >= rho:
                target = c == p.argmax()
            elif p[c] < (negative or 1 - rho) or (not exclusive and p[c] > rho):
                target = p[c] > 0.5
            else:
                continue
            total, counted = total + bce(strong[c], target), counted + 1
    assert 0 < counted < U * K
    return total / U, counted / (U * K)


LOG_GAMMA = np.log([n / (50 - n) for n in COUNTS])
UPDATED = 0.999 * RATE + 0.001 * sigmoid(OUTPUTS["weak"]["balanced"]).mean(axis=0)
ADAPTIVE = np.log(UPDATED / (1 - UPDATED))
NONE = np.zeros(K)


@pytest.mark.parametrize(
    ("settings", "margin", "adjustment"),
    [
        ({}, 0.5 * LOG_GAMMA, 0.5 * ADAPTIVE),
        ({"pseudo_labels": "independent"}, 0.5 * LOG_GAMMA, 0.5 * ADAPTIVE),
        ({"adjustment_strength": 2, "confidence_threshold": 0.9}, 2 * LOG_GAMMA, 2 * ADAPTIVE),
        ({"negative_threshold": 0.3}, 0.5 * LOG_GAMMA, 0.5 * ADAPTIVE),
        ({"negative_threshold": 0.3, "pseudo_labels": "independent"}, 0.5 * LOG_GAMMA, 0.5 * ADAPTIVE),
        ({"margin": "constant"}, np.full(K, -0.5 * np.log(3)), 0.5 * ADAPTIVE),
        pytest.param({"standard_group": False}, 0.5 * LOG_GAMMA, 0.5 * ADAPTIVE, id="c"),
        pytest.param({"standard_group": False, "adjustment": "labeled"}, 0.5 * LOG_GAMMA, 0.5 * LOG_GAMMA, id="d"),
        pytest.param({"standard_group": False, "adjustment": "none", "margin": "none"}, NONE, NONE, id="e"),
        pytest.param({"margin": "none"}, NONE, 0.5 * ADAPTIVE, id="f"),
    ],
)
def test_bdmatch_losses(settings, margin, adjustment):
    rule = {"exclusive": "pseudo_labels" not in settings, "rho": settings.get("confidence_threshold", 0.99)}
    rule["negative"] = settings.get("negative_threshold")
    consistency, accepted = consistency_loss("balanced", adjustment, **rule)
    expected = {"balanced_supervised": supervised_loss("balanced", margin), "balanced_consistency": consistency}
    if "standard_group" not in settings:
        expected["standard_supervised"] = supervised_loss("standard", NONE)
        expected["standard_consistency"] = consistency_loss("standard", NONE, **rule)[0]
    result = objective(method_with(**settings))
    assert {name: float(value) for name, value in result.terms.items()} == pytest.approx(expected, rel=1e-5)
    assert float(result.diagnostics["accepted"]) == pytest.approx(accepted)


def test_the_seed_loss_is_re_margined_like_the_supervised_one():
    p = sigmoid(np.float64(OUTPUTS["weak"]["balanced"]) + 0.5 * LOG_GAMMA)
    expected = -2 * np.sum(SEEDS * np.log(p) + (1 - SEEDS) * np.log(1 - p)) / U
    losses = objective(method_with(pool_seeding=True, seed_weight=2)).terms
    assert float(losses["balanced_seed"]) == pytest.approx(expected, rel=1e-5)


def test_novel_examples_are_negatives_for_every_class():
    method = bdmatch.BDMatch(bdmatch.BDMatchSettings(), Plan(COUNTS, 262144, 0.05, novel_examples=B))
    losses = objective(
        method, outputs=tf.nest.map_structure(tf.constant, OUTPUTS | {"novel": OUTPUTS["labeled"]})
    ).terms
    expected = bce(OUTPUTS["labeled"]["balanced"] + 0.5 * LOG_GAMMA, False).sum() / B / K
    assert float(losses["balanced_novel"]) == pytest.approx(expected, rel=1e-5)
    assert method.views["novel"].stream == "novel" and "novel" not in method_with().views


def test_worked_values():
    assert 0.5 * bdmatch.labeled_log_odds(np.full(6, 25)) == pytest.approx(-0.80472, abs=1e-5)
    weak = tf.constant([[3.6, -5.0]])
    adjusted = weak - 0.5 * bdmatch.rate_log_odds(tf.constant([0.1, 0.1]))
    assert sigmoid(adjusted.numpy()[0]) == pytest.approx([0.99097, 0.01981], abs=1e-5)
    for logits, mask in ((adjusted, [1, 0]), (weak, [0, 1])):
        result = bdmatch.pseudo_labels(logits, 0.99, exclusive=False)
        assert [values.numpy()[0].tolist() for values in result] == [[1, 0], mask]


def test_a_saturated_classifier_keeps_the_adjustment_finite():
    assert np.isfinite(bdmatch.rate_log_odds(tf.constant([0.0, 1.0]))).all()


@pytest.mark.parametrize(("steps", "decay"), [(262144, 0.999), (200, 0.9)])
def test_equation_10_and_its_horizon(steps, decay):
    method = method_with(steps=steps)
    state = method.loss_terms(step_of(rate=method.initial_state()["positive_rate"])).state
    expected = decay * 0.5 + (1 - decay) * sigmoid(OUTPUTS["weak"]["balanced"]).mean(axis=0)
    np.testing.assert_allclose(state["positive_rate"], expected, rtol=1e-6)


@pytest.mark.parametrize(("steps", "first"), [(262144, 1024), (200, 10)])
def test_consistency_waits_for_the_warm_up(steps, first):
    before, after = (objective(method_with(steps=steps), number).terms for number in (first - 1, first))
    for name in ("balanced_consistency", "standard_consistency"):
        assert before[name] == 0 < after[name]


def test_rotation_task():
    images = GENERATOR.normal(size=(2, 4, 4, 3)).astype("float32")
    turned = np.concatenate([np.rot90(images, turns, (1, 2)) for turns in range(4)])
    np.testing.assert_array_equal(bdmatch.quarter_turns(tf.constant(images)), turned)
    p = softmax(OUTPUTS["turned"]["rotation"])
    expected = 2 * np.mean([-np.log(p[i, i // B]) for i in range(4 * B)])
    assert float(objective(method_with(rotation_weight=2)).terms["rotation"]) == pytest.approx(expected, rel=1e-5)


def test_fixmatch_and_supervised_losses():
    labeled, weak, strong = (softmax(np.float64(OUTPUTS[view]["logits"])) for view in ("labeled", "weak", "strong"))
    supervised = np.mean([-np.log(labeled[i, LABELS[i]]) for i in range(B)])
    terms = [-np.log(strong[i, weak[i].argmax()]) for i in range(U) if weak[i].max() >= 0.95]
    assert 0 < len(terms) < U
    result = objective(method_with("fixmatch", consistency_weight=3))
    assert float(result.terms["supervised"]) == pytest.approx(supervised, rel=1e-5)
    assert float(result.terms["consistency"]) == pytest.approx(3 * sum(terms) / U, rel=1e-5)
    assert float(result.diagnostics["accepted"]) == pytest.approx(len(terms) / U)
    assert list(objective(method_with("supervised")).terms.values()) == [result.terms["supervised"]]


@pytest.mark.parametrize(("name", "head"), [("bdmatch", "balanced"), ("fixmatch", "logits")])
def test_targets_carry_no_gradient(name, head):
    outputs = tf.nest.map_structure(tf.constant, OUTPUTS)
    with tf.GradientTape() as tape:
        tape.watch(outputs)
        loss = sum(objective(method_with(name), outputs=outputs).terms.values())
    weak, strong = tape.gradient(loss, [outputs["weak"][head], outputs["strong"][head]], unconnected_gradients="zero")
    assert not np.any(weak) and np.any(strong)
