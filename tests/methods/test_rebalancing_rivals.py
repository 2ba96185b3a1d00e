"""Re-sampling, LDAM-DRW, BALMS, SaR and the methods' own Adam against their formulas in NumPy."""

import numpy as np
import pytest
import tensorflow as tf

import rival_formulas as formulas
from bdkeras.data.batches import BatchSampler, Stream
from bdkeras.data.dataset import Dataset
from bdkeras.methods.adam import adam_step, adam_update, with_moments
from bdkeras.settings.training import TrainSettings
from bdkeras.training.optimizers import CosineRate, make_optimizer
from bdkeras.training.timeline import Stages
from rival_cases import (
    COUNTS,
    LABELS,
    POOL,
    STEPS,
    B,
    K,
    U,
    assert_close,
    assert_flags,
    evaluated,
    features_of,
    method_of,
    network_for,
    outputs_for,
    reached,
    result_of,
    review_for,
    step_for,
    through_network,
    weights_of,
)
from rival_formulas import flat, probabilities, shaped, slope, some, unit

VIEWS = dict(zip(("labeled", "balanced"), np.float32(np.random.default_rng(0).normal(size=(2, B, 2))), strict=True))


def test_adam_takes_the_published_steps_on_the_named_weights_alone():
    weight, mean, square = np.float64([1, -2, 3, 4]), 0, 0
    state = with_moments({"weight": np.float32(weight), "other": np.ones(2, np.float32)})
    for number in range(1, 5):
        # The third gradient is near ε, and the fourth is always 0.
        gradient = np.random.default_rng(number).normal(size=4) * [1, 100, 1e-7, 0]
        changes = adam_update(state, {"weight": tf.constant(gradient, "float32")}, tf.constant(number), 0.1)
        move, mean, square = formulas.adam(gradient, mean, square, number)
        weight, state = weight - 0.1 * move, state | changes
        assert set(changes) == {"weight", "weight_mean", "weight_square"}
        for name, expected in (("weight", weight), ("weight_mean", mean), ("weight_square", square)):
            np.testing.assert_allclose(changes[name], expected, rtol=1e-4)


def test_adam_s_step_has_a_finite_derivative_where_a_weight_never_had_a_gradient():
    gradient, moments = tf.constant([0.5, 0.0]), (tf.constant([0.2, 0.0]), tf.constant([0.1, 0.0]))
    with tf.GradientTape() as tape:
        tape.watch(gradient)
        step = adam_step(gradient, moments, tf.constant(3))[0]
    moving, unmoved = tape.gradient(step, gradient).numpy()
    assert moving == pytest.approx(slope(lambda g: formulas.adam(g, 0.2, 0.1, 3)[0], 0.5), rel=1e-4)
    assert np.isfinite(unmoved)


def test_resampling_draws_every_class_equally_often_and_its_images_in_turn():
    method, labels = method_of("resampling"), np.repeat(np.arange(K), COUNTS)
    rows = np.arange(len(labels))
    dataset = Dataset(rows, list("abc"), Stream(rows, {"label": labels}), Stream(rows[:0]))
    sampler = BatchSampler(
        inputs=rows,
        streams=dataset.streams(False, method.streams),
        batch_sizes={"labeled": 60},
        views=method.views,
        draws_per_image=1,
        seed=0,
    )
    drawn = np.concatenate([sampler.batch(step)["streams"]["labeled"]["input"] for step in range(5)])
    np.testing.assert_array_equal(np.bincount(drawn), 100 / COUNTS[labels])


def test_resampling_weights_no_class_in_its_loss():
    out = outputs_for(["labeled"])
    expected = {"supervised": formulas.supervised(LABELS, out["labeled"]["logits"])}
    assert result_of(method_of("resampling"), out)[0] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("number", "reweighted"), [(799, False), (800, True)])
def test_ldam_trains_cosines_with_a_margin_and_weights_the_classes_in_the_last_fifth(number, reweighted):
    method = method_of("ldam-drw", steps=1000)
    network = network_for(method)
    theta = weights_of(network, "backbone", "head")

    def loss(values):
        kernel, bias, vectors = shaped(values, theta)
        cosines = unit(features_of(VIEWS["labeled"], kernel, bias)) @ unit(vectors).T
        return formulas.ldam_loss(LABELS, cosines, COUNTS, reweighted)

    result = through_network(method, network, {"labeled": VIEWS["labeled"]}, number)
    assert result.losses == pytest.approx({"supervised": loss(flat(theta))}, rel=1e-4)
    assert_close(flat(result.gradients["backbone"] + result.gradients["head"]), slope(loss, flat(theta)))


def test_ldam_predicts_without_the_margin():
    network = network_for(method_of("ldam-drw"))
    kernel, bias, vectors = weights_of(network, "backbone", "head")
    cosines = unit(features_of(VIEWS["labeled"], kernel, bias, training=False)) @ unit(vectors).T
    assert_close(np.log(network.classifier(VIEWS["labeled"])["scores"]), np.log(probabilities(30 * cosines)))


def test_balms_trains_plainly_for_13_000_steps_and_then_only_its_new_head_for_2000():
    method, out = method_of("balms", steps=15_000), outputs_for(["labeled"])
    stages = [(stage.start, set(stage.views)) for stage in method.stages]
    assert stages == [(0, {"labeled"}), (13_000, {"labeled", "balanced"})]
    assert method.training_steps("backbone") == range(13_000)
    assert method.training_steps("balanced_head") == range(13_000, 15_000)
    losses, state = result_of(method, out)
    assert losses == pytest.approx({"supervised": formulas.supervised(LABELS, out["labeled"]["logits"])}, rel=1e-5)
    assert state == {} and not method.initial_state()["sampler"].any()


@pytest.mark.parametrize(("steps_done", "psi"), [(0, [0, 0, 0]), (7, [0.5, -1, 2])])
def test_balms_s_sampler_learns_through_a_trial_step_of_the_new_head(steps_done, psi):
    method, optimizer = method_of("balms", steps=15_000), make_optimizer(TrainSettings(), CosineRate(0.5))
    network = network_for(method)
    h = {name: features_of(view, *weights_of(network, "backbone"), training=False) for name, view in VIEWS.items()}
    head = weights_of(network, "balanced_head")

    def logits(view, values):
        kernel, bias = shaped(values, head)
        return h[view] @ kernel + bias

    def inner(values, psi):
        return formulas.balms_loss(LABELS, logits("labeled", values), COUNTS, psi)

    def inner_gradient(psi):
        return slope(lambda values: inner(values, psi), flat(head))

    def outer(psi):
        return formulas.supervised(LABELS[::-1], logits("balanced", flat(head) - 0.5 * inner_gradient(psi)))

    result = through_network(method, network, VIEWS, 13_000 + steps_done, optimizer=optimizer, sampler=psi)
    move, mean, _ = formulas.adam(slope(outer, psi, 1e-3), 0, 0, steps_done + 1)
    assert_close(result.state["sampler_mean"], mean, 1e-3)
    assert_close(result.state["sampler"] - psi, -0.01 * move, 1e-3)
    assert result.losses == pytest.approx({"balanced_softmax": inner(flat(head), psi - 0.01 * move)}, rel=1e-4)
    assert_close(flat(result.gradients["balanced_head"]), inner_gradient(psi - 0.01 * move))
    assert not flat(result.gradients["backbone"] + result.gradients["head"]).any()
    assert not result.moving_mean.any()


def sar_with(base, counts):
    """The method, and its state after a scan in which the classes were predicted so often."""
    method, scores = method_of("sar", base=base), 0.1 + 0.7 * np.eye(K)[np.repeat(np.arange(K), counts)]
    return method, method.review(review_for(method, scans={"unlabeled": {"scores": scores}}))


@pytest.mark.parametrize("counts", [None, [22, 6, 2], [25, 5, 0]])
def test_sar_refines_fixmatch_s_guesses_before_the_argmax_and_the_threshold(counts):
    method, state = sar_with("fixmatch", counts) if counts else (method_of("sar"), {})
    out = outputs_for(method.views)
    q = formulas.sar_refined(probabilities(out["weak"]["logits"]), np.maximum(counts or [POOL / K] * K, 1))
    p = probabilities(out["strong"]["logits"])
    expected = {
        "supervised": formulas.supervised(LABELS, out["labeled"]["logits"]),
        "consistency": sum(formulas.h(q[i].argmax(), p[i]) for i in some(q.max(1) >= 0.95)) / U,
    }
    assert result_of(method, out, **state)[0] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("counts", [[22, 6, 2], [25, 5, 0]])
def test_sar_refines_mixmatch_s_guesses_before_they_are_sharpened(counts):
    method, state = sar_with("mixmatch", counts)
    out = outputs_for(["weak", "weak_2", "mixed_labeled", "mixed_pool"])
    unmixed = {f"order_{view}": np.zeros(B if view == "labeled" else U, np.float32) for view in method.views}
    step = step_for(method, out, STEPS, unmixed | {"own_share": np.float32(1)}, **state)
    q = (probabilities(out["weak"]["logits"]) + probabilities(out["weak_2"]["logits"])) / 2
    q = formulas.sar_refined(q, np.maximum(counts, 1)) ** 2
    errors = probabilities(out["mixed_pool"]["logits"]) - np.vstack([q / q.sum(1, keepdims=True)] * 2)
    assert evaluated(method, step)[0]["consistency"] == pytest.approx(100 * (errors**2).mean(), rel=1e-4)
    assert reached(method, step) == {"supervised": {"mixed_labeled.logits"}, "consistency": {"mixed_pool.logits"}}


def test_sar_counts_the_pool_every_500_steps():
    stages = Stages(method_of("sar"))
    assert [number for stage in stages.stages for number in stages.reviews_of(stage)] == list(range(500, STEPS, 500))


@pytest.mark.parametrize(
    ("name", "head"), [("resampling", "logits"), ("ldam-drw", "logits"), ("balms", "balanced"), ("sar", "logits")]
)
def test_scores_and_novelty_come_from_the_last_head_with_no_correction_by_class(name, head):
    method, heads = method_of(name), outputs_for(["weak"])["weak"]
    decision, p = method.decide(heads), probabilities(heads[head])
    assert_close(decision["scores"], p)
    assert_flags(decision["novelty"], method.threshold, p.max(1) < 0.95)
