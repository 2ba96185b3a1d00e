"""CoMatch, SimMatch and VAT against their formulas in NumPy."""

import numpy as np
import pytest

import rival_formulas as formulas
from rival_cases import (
    COUNTS,
    LABELED_INDEX,
    LABELS,
    STEPS,
    B,
    K,
    U,
    assert_close,
    assert_flags,
    features_of,
    gradients_by_output,
    logits_of,
    method_of,
    network_for,
    outputs_for,
    passes_taken,
    reached,
    result_of,
    step_for,
    through_network,
    weights_of,
)
from rival_formulas import flat, probabilities, shaped, slope, unit

RING = np.float32(np.random.default_rng(0).dirichlet([6, 3, 2], 32))
DRAWN_SLOTS = np.array([0, 2, 3, 10, 12, 13, 14, 111])
SLOT_CLASSES = np.repeat(np.arange(K), COUNTS)
PIXELS_IN_A_UNIT = 255 * np.array([0.229, 0.224, 0.225])


def embedded(p, width, seed=0):
    """Vectors that are alike where the distributions are, as a trained projector's would be."""
    noise = np.random.default_rng(seed).normal(size=(len(p), width))
    return np.float32(p @ np.random.default_rng(9).normal(size=(K, width)) + noise)


def projected_outputs(method, width):
    outputs = outputs_for(method.views, {"logits": K})
    for seed, heads in enumerate(outputs.values(), 1):
        heads["projection"] = embedded(probabilities(heads["logits"]), width, seed)
    return outputs


def comatch_case(size=40):
    method, guesses = method_of("comatch", memory_size=size), np.random.default_rng(1).dirichlet([0.1] * K, size)
    state = {"mean_guesses": RING, "embeddings": unit(embedded(guesses, 64)), "guesses": guesses}
    return method, projected_outputs(method, 64), state


@pytest.mark.parametrize(("number", "smoothed"), [(1023, False), (1024, True)])
def test_comatch_s_losses(number, smoothed):
    method, out, state = comatch_case()
    v = {view: unit(heads["projection"]) for view, heads in out.items()}
    q, _ = formulas.aligned(probabilities(out["weak"]["logits"]), RING)
    if smoothed:
        q = formulas.comatch_target(q, v["weak"], state["embeddings"], state["guesses"])
    expected = {
        "supervised": formulas.supervised(LABELS, out["labeled"]["logits"]),
        "consistency": formulas.confident_loss(q, probabilities(out["strong"]["logits"])),
        "contrastive": formulas.comatch_contrast(q, v["strong"], v["strong_2"]),
    }
    assert result_of(method, out, number, **state)[0] == pytest.approx(expected, rel=1e-4)


def test_comatch_remembers_aligned_guesses_and_labels_in_place_of_the_oldest():
    method, out, old = comatch_case()
    aligned, ring = formulas.aligned(probabilities(out["weak"]["logits"]), RING)
    _, new = result_of(method, out, 5000, **old)
    embeddings = [old["embeddings"][B + U :], unit(out["weak"]["projection"]), unit(out["labeled"]["projection"])]
    assert_close(new["embeddings"], np.vstack(embeddings))
    assert_close(new["guesses"], np.vstack([old["guesses"][B + U :], aligned, np.eye(K)[LABELS]]))
    assert_close(new["mean_guesses"], ring)


def test_comatch_trains_both_strong_views_and_not_the_weak_one():
    method, out, state = comatch_case()
    assert reached(method, step_for(method, out, 5000, **state)) == {
        "supervised": {"labeled.logits"},
        "consistency": {"strong.logits"},
        "contrastive": {"strong.projection", "strong_2.projection"},
    }


def simmatch_case():
    method, drawn = method_of("simmatch"), np.isin(np.arange(COUNTS.sum()), DRAWN_SLOTS)[:, None]
    labels = np.eye(K)[SLOT_CLASSES]
    slots = {"slot_embeddings": drawn * unit(embedded(labels, 128)), "slot_labels": drawn * labels}
    return method, projected_outputs(method, 128), {"mean_guesses": RING, **slots}


@pytest.mark.parametrize(("number", "warm"), [(1023, False), (1024, True)])
def test_simmatch_s_losses_go_by_the_slots_that_have_been_drawn(number, warm):
    method, out, state = simmatch_case()
    slots, classes = state["slot_embeddings"][DRAWN_SLOTS], SLOT_CLASSES[DRAWN_SLOTS]
    aligned, _ = formulas.aligned(probabilities(out["weak"]["logits"]), RING)
    instance, q = formulas.simmatch_targets(aligned, unit(out["weak"]["projection"]), slots, classes)
    expected = {
        "supervised": formulas.supervised(LABELS, out["labeled"]["logits"]),
        "consistency": formulas.confident_loss(q if warm else aligned, probabilities(out["strong"]["logits"])),
        "instance": warm * formulas.supervised(instance, unit(out["strong"]["projection"]) @ slots.T / 0.1),
    }
    assert result_of(method, out, number, **state)[0] == pytest.approx(expected, rel=1e-4)


def test_simmatch_has_no_instance_loss_while_every_slot_is_empty():
    method = method_of("simmatch", warmup_steps=0)
    losses, _ = result_of(method, projected_outputs(method, 128))
    assert losses["instance"] == 0 and np.isfinite(losses["consistency"])


def test_simmatch_averages_one_copy_of_each_labelled_image_into_its_slot():
    method, out, old = simmatch_case()
    slots, labels = old["slot_embeddings"].copy(), old["slot_labels"].copy()
    for j, y, v in zip(LABELED_INDEX, LABELS, unit(out["labeled"]["projection"]), strict=True):
        slots[j], labels[j] = unit([0.7 * old["slot_embeddings"][j] + 0.3 * v])[0], np.eye(K)[y]
    _, new = result_of(method, out, **old)
    assert_close(new["slot_embeddings"], slots)
    assert_close(new["slot_labels"], labels)
    assert_close(new["mean_guesses"], formulas.aligned(probabilities(out["weak"]["logits"]), RING)[1])


def test_simmatch_trains_the_strong_view_and_not_the_weak_one():
    method, out, state = simmatch_case()
    assert reached(method, step_for(method, out, 5000, **state)) == {
        "supervised": {"labeled.logits"},
        "consistency": {"strong.logits"},
        "instance": {"strong.projection"},
    }


@pytest.mark.parametrize(
    ("name", "width", "strong"), [("comatch", 64, {"strong", "strong_2"}), ("simmatch", 128, {"strong"})]
)
def test_the_projector_has_one_hidden_layer_and_all_views_share_a_pass(name, width, strong):
    method, images = method_of(name), np.random.default_rng(0).normal(size=(B, 2)).astype("float32")
    network = network_for(method)
    features = features_of(images, *weights_of(network, "backbone"), training=False)
    expected = formulas.perceptron(features, *weights_of(network, "projector"))
    assert expected.shape == (B, width)
    assert_close(network.scanner(images)["projection"], expected)
    assert passes_taken(method, method.views) == ([{"labeled", "weak", *strong}], 0)


@pytest.mark.parametrize(("number", "ramp"), [(STEPS // 8, 0.3125), (STEPS // 2, 1)])
def test_vat_s_losses(number, ramp):
    out = outputs_for(["labeled", "weak", "adversarial"])
    clean, changed = (probabilities(out[view]["logits"]) for view in ("weak", "adversarial"))
    expected = {
        "supervised": formulas.supervised(LABELS, out["labeled"]["logits"]),
        "consistency": ramp * formulas.mean_kl(clean, changed),
        "entropy": 0.06 * formulas.mean_entropy(out["weak"]["logits"]),
    }
    assert result_of(method_of("vat"), out, number)[0] == pytest.approx(expected, rel=1e-4)


def test_vat_s_clean_view_learns_from_its_entropy_alone():
    method, out = method_of("vat"), outputs_for(["labeled", "weak", "adversarial"])
    gradients = gradients_by_output(method, step_for(method, out, STEPS))
    assert set(gradients["consistency"]) == {"adversarial.logits"}
    assert_close(gradients["entropy"]["weak.logits"], 0.06 * slope(formulas.mean_entropy, out["weak"]["logits"]))


def test_vat_moves_each_image_where_the_divergence_rises_fastest_and_learns_with_that_move_fixed():
    method, generator, shape = method_of("vat"), np.random.default_rng(3), (B, 1, 2, 3)
    network, direction = network_for(method, shape[1:]), generator.normal(size=shape).astype("float32")
    views = {name: generator.uniform(0, 255, shape).astype("float32") for name in ("labeled", "weak")}
    theta = weights_of(network, "backbone", "head")
    clean = probabilities(logits_of(views["weak"], *theta))

    def at_length(length, images):
        return length * unit(images.reshape(B, -1)).reshape(shape)

    def changed_logits(change, theta):
        return logits_of(views["weak"] + change * PIXELS_IN_A_UNIT, *theta)

    def divergence(change, theta=theta):
        return formulas.mean_kl(clean, probabilities(changed_logits(change, theta)))

    move = at_length(6, slope(divergence, at_length(0.01, direction)))

    def loss(values):
        weights = shaped(values, theta)
        labeled, weak = (logits_of(views[name], *weights) for name in ("labeled", "weak"))
        return formulas.supervised(LABELS, labeled) + divergence(move, weights) + 0.06 * formulas.mean_entropy(weak)

    result = through_network(method, network, views, STEPS, {"direction": direction})
    assert_close(result.outputs["adversarial"]["logits"], changed_logits(move, theta), 2e-3)
    assert_close(flat(result.gradients["backbone"] + result.gradients["head"]), slope(loss, flat(theta)), 2e-3)
    assert_close(result.moving_mean, 0.01 * views["labeled"].reshape(B, -1).mean(0))


@pytest.mark.parametrize("name", ["comatch", "simmatch", "vat"])
def test_an_image_is_novel_if_its_top_probability_is_below_95_percent(name):
    method, heads = method_of(name), outputs_for(["weak"])["weak"]
    decision, p = method.decide(heads), probabilities(heads["logits"])
    assert_close(decision["scores"], p)
    assert_flags(decision["novelty"], method.threshold, p.max(1) < 0.95)
