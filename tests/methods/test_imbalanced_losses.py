"""MixMatch, ReMixMatch, ABC and L2AC against plain NumPy, and L2AC's second-order gradient in two other ways."""

from dataclasses import replace
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf

import rival_cases as cases
from bdkeras.config.resolving import resolve
from bdkeras.methods import build_method
from bdkeras.methods.base import Plan, Step
from bdkeras.methods.bilevel import PERCEPTRON
from bdkeras.runtime import seeded
from bdkeras.settings.training import TrainSettings
from bdkeras.training.optimizers import CosineRate, make_optimizer, stepped
from helpers import softmax
from rival_cases import assert_close, passes_for
from rival_formulas import adam, flat, shaped, slope

COUNTS, K, B, U, D, STEPS = np.array([100, 10, 1]), 3, 6, 20, 5, 250_000
LABELS, BALANCED = np.int32([0, 0, 0, 1, 1, 2]), np.int32([0, 1, 2] * 2)
GENERATOR = np.random.default_rng(0)
KERNEL, BIAS = GENERATOR.normal(0, 2, (D, K)).astype("float32"), np.float32([0.3, 0, -0.3])
POOL_VIEWS = ("weak", "weak_2", "strong", "strong_2", "turned")
DRAWS = {name: GENERATOR.random(B, np.float32) for name in ("keep", "order_labeled")} | {"own_share": np.float32(0.7)}
DRAWS |= {name: GENERATOR.random(U, np.float32) for name in ("keep_pool", "turn", *(f"order_{v}" for v in POOL_VIEWS))}


def method_of(name, settings=()):
    return build_method(resolve("cpu", {"method": name, **dict(settings)}), Plan(COUNTS, STEPS, 0.05))


def outputs_for(method):
    base, generator = method.base or method, np.random.default_rng(1)
    sizes = dict.fromkeys(("labeled", "mixed_labeled", "balanced"), B) | dict.fromkeys(POOL_VIEWS, U)
    outputs = {}
    for view, size in (sizes | {"mixed_pool": U * (len(getattr(base, "mixed_views", "12")) - 1)}).items():
        feature = generator.normal(size=(size, D)).astype("float32")
        others = {
            head: generator.normal(0, 4, (size, n)).astype("float32") for head, n in (("balanced", K), ("rotation", 4))
        }
        outputs[view] = {"feature": feature, "logits": feature @ KERNEL + BIAS, **others}
    return outputs


def step_for(method, number, **state):
    streams = {"labeled": {"label": LABELS}, "balanced": {"label": BALANCED}}
    with seeded(0):
        state = method.initial_state() | state
    tensors = tf.nest.map_structure(tf.constant, (outputs_for(method), state, DRAWS))
    return Step(tf.constant(number), tensors[0], streams, tensors[1], tensors[2])


def losses_of(method, step):
    return cases.evaluated(method, step)[0]


def ce(targets, logits):
    return -(targets * np.log(softmax(np.float64(logits)))).sum(axis=-1)


def norm(values):
    return values / values.sum(axis=-1, keepdims=True)


def mixed(parts, views):
    pool, order = np.concatenate(parts), np.argsort(np.concatenate([DRAWS[f"order_{view}"] for view in views]))
    return np.array([0.7 * pool[row] + 0.3 * pool[order[row]] for row in range(len(pool))])


def test_fixmatch_averages_two_strong_views():
    method = method_of("fixmatch", {"fixmatch.strong_views": 2})
    out, losses = outputs_for(method), losses_of(method, step_for(method, 0))
    q = softmax(out["weak"]["logits"])
    terms = [(q.max(1) >= 0.95) * ce(np.eye(K)[q.argmax(1)], out[view]["logits"]) for view in ("strong", "strong_2")]
    assert losses["consistency"] + losses["consistency_2"] == pytest.approx(np.sum(terms) / (2 * U), rel=1e-5)


@pytest.mark.parametrize(("number", "ramp"), [(25_000, 0.25), (200_000, 1)])
def test_mixmatch(number, ramp):
    method = method_of("mixmatch")
    out = outputs_for(method)
    q = norm(((softmax(out["weak"]["logits"]) + softmax(out["weak_2"]["logits"])) / 2) ** 2)
    targets = mixed([np.eye(K)[LABELS], q, q], ("labeled", "weak", "weak_2"))
    expected = {
        "supervised": ce(targets[:B], out["mixed_labeled"]["logits"]).mean(),
        "consistency": 100 * ramp * ((softmax(out["mixed_pool"]["logits"]) - targets[B:]) ** 2).mean(),
    }
    assert losses_of(method, step_for(method, number)) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("number", "window"), [(0, None), (1000, None), (1000, 3)])
def test_remixmatch(number, window):
    method = method_of("remixmatch", {"remixmatch.alignment_window": window})
    out, history = outputs_for(method), np.float32([[0.8, 0.1, 0.1], [0.5, 0.3, 0.2], [0.2, 0.2, 0.6]])[: window or 1]
    p = softmax(out["weak"]["logits"])
    mean = np.mean([*history[1:], p.mean(0)], 0) if window or not number else 0.999 * history[0] + 0.001 * p.mean(0)
    q = norm(norm(p * (norm(COUNTS) + 1e-6) / (mean + 1e-6)) ** 2)
    targets, ramp = mixed([np.eye(K)[LABELS], q, q, q], ("labeled", "strong", "strong_2", "weak")), 64 * number / STEPS
    expected = {
        "supervised": ce(targets[:B], out["mixed_labeled"]["logits"]).mean(),
        "consistency": 1.5 * ramp * ce(targets[B:], out["mixed_pool"]["logits"]).mean(),
        "unmixed": 0.5 * ramp * ce(q, out["strong"]["logits"]).mean(),
        "rotation": 0.5 * ce(np.eye(4)[np.int32(4 * DRAWS["turn"])], out["turned"]["rotation"]).mean(),
    }
    assert losses_of(method, step_for(method, number, mean_guesses=history)) == pytest.approx(expected, rel=1e-4)


def test_images_are_mixed_and_turned_as_their_targets_are():
    method = method_of("remixmatch")
    images = {name: GENERATOR.random((B if name == "labeled" else U, 2, 2, 1), np.float32) for name in method.views}
    passes = SimpleNamespace(
        draws=tf.nest.map_structure(tf.constant, DRAWS),
        untracked=lambda inputs: {"seen": inputs},
        joint=lambda views, tracked=True: {name: {"seen": inputs} for name, inputs in views.items()},
    )
    seen = {name: heads["seen"] for name, heads in method.forward(passes, images).items()}
    expected = mixed([images[name] for name in method.mixed_views], method.mixed_views)
    np.testing.assert_allclose(np.concatenate([seen["mixed_labeled"], seen["mixed_pool"]]), expected, atol=1e-6)
    turned = [np.rot90(image, int(4 * draw)) for image, draw in zip(images["strong"], DRAWS["turn"], strict=True)]
    np.testing.assert_array_equal(seen["turned"], turned)


def test_abc_s_keep_rates_are_the_worked_values():
    method = method_of("abc")
    for epoch, rates in ((0, [1, 1, 1]), (250, [0.505, 0.55, 1])):
        for number in (500 * epoch, 500 * epoch + 499):
            np.testing.assert_allclose(method.keep_rates("gradual", tf.constant(number)), rates, atol=1e-6)
    np.testing.assert_allclose(method.keep_rates("constant", tf.constant(0)), [0.01, 0.1, 1], atol=1e-6)


@pytest.mark.parametrize("variant", ["fixmatch", "remixmatch", *method_of("abc").variants])
def test_abc_and_its_ablations(variant):
    method = method_of(f"abc:{variant}")
    out, number = outputs_for(method), 225_000 if variant == "decoupled" else 125_000
    final, halfway, q = np.array([0.01, 0.1, 1]), np.array([0.505, 0.55, 1]), softmax(out["weak"]["balanced"])
    rates = np.ones(K) if variant == "no-labeled-mask" else final
    pool_rates = {"no-gradual-decrease": final, "no-pool-mask": np.ones(K)}.get(variant, halfway)
    kept, pool_kept = DRAWS["keep"] < rates[LABELS], DRAWS["keep_pool"] < pool_rates[q.argmax(1)]
    if variant == "reweighted":
        kept, pool_kept = (final / final.mean())[LABELS], (final / final.mean())[q.argmax(1)]
    mask = pool_kept * (q.max(1) >= (0 if variant == "no-threshold" else 0.95))
    targets = np.eye(K)[q.argmax(1)] if variant == "hard-labels" else q
    expected = {"balanced_supervised": (kept * ce(np.eye(K)[LABELS], out["labeled"]["balanced"])).sum() / B}
    if variant != "no-consistency":
        for end in ("", "_2"):
            expected[f"balanced_consistency{end}"] = (mask * ce(targets, out[f"strong{end}"]["balanced"])).sum() / U
    if variant != "no-base":
        expected |= losses_of(method.base, step_for(method, number))
    assert min(expected.values()) > 0
    assert losses_of(method, step_for(method, number)) == pytest.approx(expected, rel=1e-4)


def shift(attractor, logits):
    unit = logits / np.linalg.norm(logits, axis=1, keepdims=True)
    return (
        np.maximum(unit @ attractor["kernel_1"] + attractor["bias_1"], 0) @ attractor["kernel_2"] + attractor["bias_2"]
    )


def trained_optimizer(name):
    """It has taken a few steps, so that Adam's moments are not zero, and the head is then put back."""
    network = keras.Sequential([keras.Input((D,)), keras.layers.Dense(K, name="head")])
    optimizer, head = make_optimizer(TrainSettings(optimizer=name), CosineRate(0.1)), network.trainable_variables
    for seed in range(3):
        optimizer.apply([np.random.default_rng(seed).normal(size=w.shape).astype("float32") for w in head], head)
    network.set_weights([KERNEL, BIAS])
    return optimizer, network


def trial_step(optimizer, gradient):
    """The head after a step on this gradient. Both have the kernel and the bias in one vector."""
    if isinstance(optimizer, keras.optimizers.Adam):
        mean, square = (flat(m.numpy() for m in moments) for moments in (optimizer._momentums, optimizer._velocities))
        gradient = adam(gradient, mean, square, 4)[0]
    return flat([KERNEL, BIAS]) - 0.1 * gradient


def l2ac_step(method, number, optimizer, network):
    return replace(step_for(method, number), passes=passes_for(network, optimizer=optimizer))


@pytest.mark.parametrize("optimizer_name", ["sgd", "adam"])
@pytest.mark.parametrize("base", ["fixmatch", "mixmatch"])
def test_l2ac_s_gradient_equals_nested_autodiff(base, optimizer_name):
    method = method_of(f"l2ac:{base}", {"fixmatch.strong_views": 2} if base == "fixmatch" else {})
    optimizer, network = trained_optimizer(optimizer_name)
    step = l2ac_step(method, 50_000, optimizer, network)
    terms = method.base.loss_terms(step)
    omega, phi = [step.state[part] for part in PERCEPTRON], [tf.constant(KERNEL), tf.constant(BIAS)]
    with tf.GradientTape() as outer:
        outer.watch(omega)
        with tf.GradientTape() as inner:
            inner.watch(phi)
            lower = 0
            for term in terms.terms.values():
                z = step.outputs[term.view]["feature"] @ phi[0] + phi[1]
                z += (
                    tf.nn.relu(tf.stop_gradient(tf.math.l2_normalize(z, 1)) @ omega[0] + omega[1]) @ omega[2] + omega[3]
                )
                squared = tf.reduce_sum((tf.nn.softmax(z) - term.targets) ** 2, 1)
                each = squared if term.squared else -tf.reduce_sum(term.targets * tf.nn.log_softmax(z), 1)
                lower += tf.reduce_mean(term.weights * each)
        moves = inner.gradient(lower, phi)
        if optimizer_name == "adam":
            moments = zip(moves, optimizer._momentums, optimizer._velocities, strict=True)
            scale = (1 - 0.999**4) ** 0.5 / (1 - 0.9**4)
            moves = [scale * (0.9 * m + 0.1 * g) / (tf.sqrt(0.999 * v + 0.001 * g * g) + 1e-8) for g, m, v in moments]
        logits = step.outputs["balanced"]["feature"] @ (phi[0] - 0.1 * moves[0]) + (phi[1] - 0.1 * moves[1])
        upper = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(BALANCED, logits))
    ours = method.attractor_gradients(step, terms)
    for part, nested in zip(PERCEPTRON, outer.gradient(upper, omega), strict=True):
        assert_close(ours[part], nested, 1e-3)


@pytest.mark.parametrize("optimizer_name", ["sgd", "adam"])
def test_l2ac_s_gradient_equals_finite_differences(optimizer_name):
    method, (optimizer, network) = method_of("l2ac", {"l2ac.hidden_size": 2}), trained_optimizer(optimizer_name)
    step, out = l2ac_step(method, 0, optimizer, network), outputs_for(method)
    omega, q = [np.array(step.state[part]) for part in PERCEPTRON], softmax(out["weak"]["logits"])
    mask = q.max(1) >= 0.95
    assert 0 < mask.sum() < U

    def each(view, classes, phi, shifts=0):
        kernel, bias = shaped(phi, [KERNEL, BIAS])
        return ce(np.eye(K)[classes], out[view]["feature"] @ kernel + bias + shifts)

    def upper(values):
        attractor = dict(zip(PERCEPTRON, shaped(values, omega), strict=True))
        labeled, strong = (shift(attractor, out[view]["logits"]) for view in ("labeled", "strong"))

        def lower(phi):
            pool = mask * each("strong", q.argmax(1), phi, strong)
            return each("labeled", LABELS, phi, labeled).mean() + pool.mean()

        return each("balanced", BALANCED, trial_step(optimizer, slope(lower, flat([KERNEL, BIAS])))).mean()

    ours = method.attractor_gradients(step, method.base.loss_terms(step))
    assert_close(flat(ours[part] for part in PERCEPTRON), slope(upper, flat(omega), 1e-4), 1e-3)


def test_adam_s_trial_step_is_its_real_step():
    optimizer, network = trained_optimizer("adam")
    head = network.trainable_variables
    expected = stepped(optimizer, head[0], tf.constant(KERNEL))
    optimizer.apply([KERNEL, BIAS], head)
    np.testing.assert_allclose(head[0].numpy(), expected, atol=1e-6)


@pytest.mark.parametrize(("number", "matched"), [(0, True), (0, False), (7, True)])
def test_l2ac_makes_pseudo_labels_with_the_old_attractor_and_learns_with_the_new(number, matched):
    method = method_of("l2ac", {"l2ac.pool_matches_labels": matched, "l2ac.learning_rate": 0.05})
    step = l2ac_step(method, number, *trained_optimizer("sgd"))
    losses, next_state = cases.evaluated(method, step)
    z = {view: heads["logits"] for view, heads in outputs_for(method).items()}
    old, new = ({part: np.asarray(state[part]) for part in PERCEPTRON} for state in (step.state, next_state))
    # Adam's first step is its rate, whatever the gradient's size.
    assert np.abs(new["bias_2"] - old["bias_2"]) == pytest.approx(0 if number else 0.05, abs=1e-3)
    q = softmax(z["weak"] + matched * shift(old, z["weak"]))
    strong = ce(np.eye(K)[q.argmax(1)], z["strong"] + shift(new, z["strong"]))
    expected = {
        "supervised": ce(np.eye(K)[LABELS], z["labeled"] + shift(new, z["labeled"])).mean(),
        "consistency": ((q.max(1) >= 0.95) * strong).mean(),
    }
    assert losses == pytest.approx(expected, rel=1e-4)


def test_l2ac_s_network_learns_as_if_the_shift_were_a_constant_and_nothing_from_the_balanced_batch():
    method = method_of("l2ac", {"fixmatch.consistency_weight": 0, "l2ac.learning_rate": 0.05})
    network, optimizer = cases.network_for(method), make_optimizer(TrainSettings(), CosineRate(0.5))
    views = dict(zip(method.views, np.float32(np.random.default_rng(0).normal(size=(4, B, 2))), strict=True))
    with seeded(0):
        result = cases.through_network(method, network, views, 0, optimizer=optimizer)
    theta = cases.weights_of(network, "backbone", "head")
    joint = np.vstack([views[name] for name in ("labeled", "weak", "strong")])
    shifts = shift(result.state, cases.logits_of(joint, *theta)[:B])

    def loss(values):
        return ce(np.eye(K)[cases.LABELS], cases.logits_of(joint, *shaped(values, theta))[:B] + shifts).mean()

    assert_close(flat(result.gradients["backbone"] + result.gradients["head"]), slope(loss, flat(theta)))


def test_l2ac_without_the_lookahead_adds_the_balanced_loss():
    method = method_of("l2ac:no-bilevel")
    step, out = step_for(method, 0), outputs_for(method)
    step = replace(step, outputs={view: heads | {"shift": heads["balanced"]} for view, heads in step.outputs.items()})
    losses, labeled = losses_of(method, step), out["labeled"]["logits"] + out["labeled"]["balanced"]
    assert losses["balanced"] == pytest.approx(ce(np.eye(K)[BALANCED], out["balanced"]["logits"]).mean(), rel=1e-4)
    assert losses["supervised"] == pytest.approx(ce(np.eye(K)[LABELS], labeled).mean(), rel=1e-4)
