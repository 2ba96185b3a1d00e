"""The open-set rivals that select or weight the pool's images, against their formulas in NumPy."""

from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

import rival_formulas as formulas
from bdkeras.methods.bilevel import PERCEPTRON
from bdkeras.methods.open_set.otsu import chance_known, novelty_at, otsu
from bdkeras.training.timeline import Stages
from rival_cases import (
    COUNTS,
    INDEX,
    LABELED_INDEX,
    LABELS,
    POOL,
    STEPS,
    B,
    D,
    K,
    U,
    assert_close,
    assert_flags,
    evaluated,
    features_of,
    gradients_by_output,
    logits_of,
    method_of,
    network_for,
    outputs_for,
    passes_for,
    passes_taken,
    reached,
    result_of,
    review_for,
    step_for,
    through_network,
    weights_of,
)
from rival_formulas import flat, probabilities, shaped, sigmoid, slope, some

CAPACITY = POOL + 5
# A detector's scores on the pool: they form two groups, far from even about one half.
SCORES = np.random.default_rng(0).permutation(np.r_[np.linspace(0.01, 0.13, 18), np.linspace(0.3, 0.45, 12)])
IMAGES = np.random.default_rng(1).normal(size=(POOL, 2)).astype("float32")


def novelty_of(scores):
    return np.float32(np.log((1 - scores) / scores))


def padded(rows):
    return np.concatenate([rows, np.zeros((CAPACITY - len(rows), *rows.shape[1:]))])


def reviews_of(method):
    """By the step that a review comes before, its stage."""
    stages = Stages(method)
    return {number: stage for stage in stages.stages for number in stages.reviews_of(stage)}


def scans_of(stage):
    return [(scan.stream, scan.kind, "live" if scan.live else "averaged") for scan in stage.scans]


@pytest.mark.parametrize(("a", "b"), [(0.3, 0.3), (1, 1), (0.5, 8), (20, 2)])
def test_otsu_s_threshold(a, b):
    scores = np.random.default_rng(0).beta(a, b, 200).astype("float32")
    assert otsu(scores) == pytest.approx(formulas.otsu(scores), rel=1e-9)


def test_otsu_s_threshold_of_two_values_and_of_one():
    assert otsu(np.float32([0, 0, 0, 1])) == 1 / 512
    assert otsu(np.float32([0.25] * 4)) == 0.25


def test_novelty_is_a_score_s_negative_log_odds_and_stays_finite():
    assert_close(chance_known(novelty_of(SCORES)), SCORES)
    assert novelty_at(0.2) == pytest.approx(np.log(4))
    assert np.isfinite([novelty_at(0), novelty_at(1), *chance_known(np.float32([-1e4, 1e4]))]).all()


def uasd_case():
    """Each image has been visited up to 3 times."""
    method, generator, state = method_of("uasd", steps=500_000), np.random.default_rng(3), {"threshold": 0.8}
    for name, count in (("labeled_sums", COUNTS.sum()), ("unlabeled_sums", CAPACITY)):
        state[name] = generator.dirichlet([0.3] * K, count) * (np.arange(count) % 4)[:, None]
    return method, outputs_for(method.views), state


@pytest.mark.parametrize("number", [99_999, 100_000, 150_000, 400_000])
def test_uasd_distils_the_sure_mean_predictions_of_labelled_and_pool_images(number):
    method, out, state = uasd_case()
    q = formulas.uasd_targets(np.vstack([state["labeled_sums"][LABELED_INDEX], state["unlabeled_sums"][INDEX]]))
    p, sure = probabilities(np.vstack([out["labeled"]["logits"], out["weak"]["logits"]])), q.max(1) >= 0.8
    chosen = [*some(sure[:B]), *(B + some(sure[B:]))]
    expected = {
        "supervised": formulas.supervised(LABELS, out["labeled"]["logits"]),
        "distillation": formulas.uasd_weight(number) * np.mean([formulas.h(q[j], p[j]) for j in chosen]),
    }
    assert result_of(method, out, number, **state)[0] == pytest.approx(expected, rel=1e-4)


def test_uasd_distils_nothing_before_an_image_s_second_visit():
    method, out, _ = uasd_case()
    assert method.initial_state()["threshold"] == pytest.approx(0.9)
    assert result_of(method, out, 400_000)[0]["distillation"] == 0


def test_uasd_adds_every_prediction_and_takes_its_threshold_from_the_visited_labelled_images():
    method, out, state = uasd_case()
    _, new = result_of(method, out, **state)
    for name, view, index in (("labeled_sums", "labeled", LABELED_INDEX), ("unlabeled_sums", "weak", INDEX)):
        np.add.at(state[name], index, probabilities(out[view]["logits"]))
        assert_close(new[name], state[name])
    visited = state["labeled_sums"][some(state["labeled_sums"].any(1))]
    assert new["threshold"] == pytest.approx(formulas.uasd_targets(visited).max(1).mean(), rel=1e-5)


def test_uasd_trains_both_streams_in_one_pass():
    method, out, state = uasd_case()
    assert reached(method, step_for(method, out, 400_000, **state))["distillation"] == {"labeled.logits", "weak.logits"}
    assert passes_taken(method, method.views) == ([{"labeled", "weak"}], 0)


def test_uasd_flags_a_top_probability_below_its_threshold():
    method, out, state = uasd_case()
    threshold = method.learned_threshold(review_for(method, **state))
    assert_flags(method.decide(out["weak"])["novelty"], threshold, probabilities(out["weak"]["logits"]).max(1) < 0.8)


def weighting_network():
    generator = np.random.default_rng(7)
    return [generator.normal(size=shape).astype("float32") for shape in ((K, 2), 2, (2, 1), 1)]


def image_weights(p, phi):
    return sigmoid(formulas.perceptron(p, *phi))[:, 0]


@pytest.mark.parametrize("number", [0, 120_000])
def test_ds3l_s_weighting_network_learns_through_a_trial_step_and_then_weights_the_real_one(number):
    method = method_of("ds3l", steps=200_000, hidden_size=2, trial_rate=0.5, learning_rate=0.05)
    network, phi, generator = network_for(method), weighting_network(), np.random.default_rng(0)
    sizes = {name: B if view.stream == "labeled" else 4 for name, view in method.views.items()}
    views = {name: generator.normal(size=(size, 2)).astype("float32") for name, size in sizes.items()}
    theta = weights_of(network, "backbone", "head")
    first, second = np.vstack([views["labeled"], views["weak"]]), np.vstack([views["labeled_2"], views["second"]])
    targets = probabilities(logits_of(first, *theta))[B:]

    def inner(values, omega):
        p_1, p_2 = (probabilities(logits_of(images, *shaped(values, theta))) for images in (first, second))
        return formulas.ds3l_losses(LABELS, p_1[:B], targets, p_2[B:], omega, formulas.ds3l_weight(number))

    def inner_gradient(phi):
        omega = image_weights(targets, phi)
        return slope(lambda values: sum(inner(values, omega)), flat(theta))

    def outer(values):
        trial = flat(theta) - 0.5 * inner_gradient(shaped(values, phi))
        return formulas.supervised(LABELS, logits_of(views["judging"], *shaped(trial, theta)))

    result = through_network(method, network, views, number, **dict(zip(PERCEPTRON, phi, strict=True)))
    move, mean, _ = formulas.adam(slope(outer, flat(phi), 1e-3) / 0.5, 0, 0, number + 1)
    assert_close(flat(result.state[f"{part}_mean"] for part in PERCEPTRON), mean, 1e-3)
    updated = shaped(flat(phi) - 0.05 * move, phi)
    assert_close(flat(result.state[part] for part in PERCEPTRON), flat(updated), 1e-3)

    supervised, consistency = inner(flat(theta), image_weights(targets, updated))
    assert result.losses == pytest.approx({"supervised": supervised, "consistency": consistency}, rel=1e-4)
    assert_close(flat(result.gradients["backbone"] + result.gradients["head"]), inner_gradient(updated))
    # Only the two real passes move the statistics.
    assert_close(result.moving_mean, 0.99 * 0.01 * first.mean(0) + 0.01 * second.mean(0))


def test_ds3l_flags_a_weight_below_otsu_s_threshold():
    method, phi = method_of("ds3l", hidden_size=2), weighting_network()
    network = network_for(method)
    kernel, bias, head_kernel, head_bias = weights_of(network, "backbone", "head")
    omega = image_weights(probabilities(features_of(IMAGES, kernel, bias, False) @ head_kernel + head_bias), phi)
    classifier = network.classifier_with(network.training.get_weights(), dict(zip(PERCEPTRON, phi, strict=True)))
    novelty = np.array(classifier(IMAGES)["novelty"])
    threshold = method.learned_threshold(review_for(method, scans={"unlabeled": {"novelty": novelty}}))
    assert_close(sigmoid(-novelty), omega)
    assert sigmoid(-threshold) == pytest.approx(formulas.otsu(omega), rel=1e-4)
    assert_flags(novelty, threshold, omega < formulas.otsu(omega))


MIXING_START = 25 * 1024
# The detector's batch: its last two images are labelled, and some come twice.
DETECTED = np.int32([*INDEX[2:], POOL, POOL + 3])
MIXING_DRAWS = {
    f"order_{view}": np.random.default_rng(seed).random(size, np.float32)
    for seed, (view, size) in enumerate({"labeled": B, "weak": U, "weak_2": U}.items())
} | {"own_share": np.float32(0.7)}


def mtcf_step(method, views, number):
    out = outputs_for(views, {"logits": K, "known": 1})
    step = step_for(method, out, number, MIXING_DRAWS, target=padded(SCORES), latest_score=np.full(CAPACITY, 0.5))
    everything = {"index": tf.constant(DETECTED), "is_labeled": tf.constant(np.float32(DETECTED >= POOL))}
    return out, replace(step, streams=step.streams | {"everything": everything})


def detector_loss(out):
    targets = np.array([SCORES[j] if j < POOL else 1 for j in DETECTED])
    return formulas.bce(targets, sigmoid(out["detector"]["known"][:, 0])).mean()


def test_mtcf_s_detector_first_trains_alone_and_notes_each_image_s_latest_score():
    method = method_of("mtcf")
    out, step = mtcf_step(method, ["detector"], 0)
    losses, state = evaluated(method, step)
    assert losses == pytest.approx({"detector": detector_loss(out)}, rel=1e-4)
    latest = np.full(CAPACITY, 0.5)
    for j, score in zip(DETECTED, sigmoid(out["detector"]["known"][:, 0]), strict=True):
        latest[j] = score
    assert_close(state["latest_score"], latest)


def test_mtcf_then_adds_mixmatch_with_a_ramp_from_that_stage_s_start():
    method = method_of("mtcf")
    out, step = mtcf_step(method, ["detector", "weak", "weak_2", "mixed_labeled", "mixed_pool"], MIXING_START + 32_768)
    q = ((probabilities(out["weak"]["logits"]) + probabilities(out["weak_2"]["logits"])) / 2) ** 2
    a = np.vstack([np.eye(K)[LABELS], *[q / q.sum(1, keepdims=True)] * 2])
    a = 0.7 * a + 0.3 * a[np.argsort(flat(MIXING_DRAWS[f"order_{view}"] for view in ("labeled", "weak", "weak_2")))]
    expected = {
        "detector": detector_loss(out),
        "supervised": formulas.supervised(a[:B], out["mixed_labeled"]["logits"]),
        "consistency": 100
        * 32_768
        / (0.4 * STEPS)
        * ((probabilities(out["mixed_pool"]["logits"]) - a[B:]) ** 2).mean(),
    }
    assert evaluated(method, step)[0] == pytest.approx(expected, rel=1e-4)
    assert reached(method, step) == {
        "detector": {"detector.known"},
        "supervised": {"mixed_labeled.logits"},
        "consistency": {"mixed_pool.logits"},
    }


def test_mtcf_s_detector_moves_the_statistics_only_in_its_own_25_epochs():
    method = method_of("mtcf")
    assert list(reviews_of(method)) == list(range(0, STEPS, 1024))
    assert [stage.start for stage in method.stages] == [0, MIXING_START]
    first, second = map(Stages(method).views_of, method.stages)
    assert passes_taken(method, first) == ([{"detector"}], 0)
    assert passes_taken(method, second, MIXING_DRAWS) == ([{"mixed_labeled"}], 5)


def test_mtcf_s_targets_are_the_mean_of_five_epochs_and_otsu_s_threshold_selects_by_them():
    method, state = method_of("mtcf"), {}
    # The labelled images score so high that they would move the threshold if they counted.
    epochs = [np.r_[SCORES * np.random.default_rng(seed).uniform(0.5, 1, POOL), [1] * 5] for seed in range(6)]
    for done, scores in enumerate([np.zeros(CAPACITY), *epochs]):
        state |= method.review(review_for(method, 1024 * done, **state | {"latest_score": scores}))
        review = review_for(method, 1024 * done, **state)
        rows = method.subsets(review)["unlabeled"].rows
        if done < 5:
            assert not review.state["target"].any() and len(rows) == POOL
            continue
        targets = np.mean(epochs[done - 5 : done], axis=0)[:POOL]
        assert_close(state["target"][:POOL], targets)
        np.testing.assert_array_equal(rows, 100 + some(targets >= formulas.otsu(targets)))
        assert state["selected"].sum() == len(rows)  # The log's share is taken from this.
        assert sigmoid(-method.learned_threshold(review)) == pytest.approx(formulas.otsu(targets), rel=1e-4)


def test_mtcf_flags_a_score_below_otsu_s_threshold_of_its_targets():
    method, heads = method_of("mtcf"), outputs_for(["weak"], {"logits": K, "known": 1})["weak"]
    threshold = method.learned_threshold(review_for(method, target=padded(SCORES)))
    assert_flags(method.decide(heads)["novelty"], threshold, sigmoid(heads["known"][:, 0]) < formulas.otsu(SCORES))


@cache
def matching_method(name, classes=K):
    """With the published lengths: the second stage starts at step 50,000, and its ramp lasts for 40,000."""
    method = method_of(name, steps={"t2t": 250_000, "osp": 150_000}[name])
    method.plan = replace(method.plan, class_counts=np.resize(COUNTS, classes))
    return method, network_for(method)


def matching_case(name, views, number, classes=K, **state):
    (method, network), generator = matching_method(name, classes), np.random.default_rng(5)
    widths = {"logits": classes, "feature": D, "rotation": 4}
    out = outputs_for(views, widths) | {"pool": outputs_for(["turned"], widths)["turned"]}
    shapes = {"wrong_class": (B, classes), "other_class": (U // 4, classes), "bank_labeled": B, "bank_strong": U}
    draws = {name: generator.random(shape, np.float32) for name, shape in shapes.items()}
    step, labels = step_for(method, out, number, draws, **state), LABELS % classes
    step = replace(step, passes=passes_for(network.training), streams={"labeled": {"label": tf.constant(labels)}})
    labeled, weights = out["labeled"], weights_of(network, "matching")
    first_stage = {
        "supervised": formulas.supervised(labels, labeled["logits"]),
        "matching": formulas.matching_loss(
            labels, labeled["logits"], labeled["feature"], draws["wrong_class"], weights
        ),
        "rotation": formulas.supervised(np.arange(U) // (U // 4), out["pool"]["rotation"]),
    }
    return method, out, step, first_stage


def matching_entropy(name, out, step, classes=K, features=None):
    logits, unturned = (out["pool"][head][: U // 4] for head in ("logits", "feature"))
    weights, draws = weights_of(matching_method(name, classes)[1], "matching"), np.array(step.draws["other_class"])
    return formulas.matching_entropy(logits, unturned if features is None else features, draws, weights)


@pytest.mark.parametrize(("name", "classes"), [("t2t", 2), ("t2t", 6), ("osp", K)])
def test_the_first_stage_trains_the_classifier_the_matching_head_and_the_turns(name, classes):
    method, _, step, expected = matching_case(name, ["labeled"], 0, classes)
    assert evaluated(method, step)[0] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("number", "ramp"), [(60_000, 0.25), (200_000, 1)])
def test_t2t_s_second_stage_ramps_up_consistency_and_the_entropy_of_matches(number, ramp):
    method, out, step, expected = matching_case("t2t", ["labeled", "weak", "strong"], number, 6)
    expected |= {
        "consistency": ramp * formulas.sharpened_kl(out["weak"]["logits"], probabilities(out["strong"]["logits"])),
        "matching_entropy": ramp * matching_entropy("t2t", out, step, 6),
    }
    assert evaluated(method, step)[0] == pytest.approx(expected, rel=1e-4)


def test_t2t_s_consistency_is_0_with_no_confident_image():
    method, _, step, _ = matching_case("t2t", ["labeled", "weak", "strong"], 200_000, 6)
    unsure = replace(step, outputs=step.outputs | {"weak": {"logits": tf.zeros((U, 6))}})
    assert evaluated(method, unsure)[0]["consistency"] == 0


def test_t2t_s_matches_train_the_features_and_their_entropy_has_its_whole_gradient():
    method, out, step, _ = matching_case("t2t", ["labeled", "weak", "strong"], 200_000, 6)
    gradients = gradients_by_output(method, step)
    assert {name: set(parts) for name, parts in gradients.items()} == {
        "supervised": {"labeled.logits"},
        "matching": {"labeled.feature"},
        "rotation": {"pool.rotation"},
        "consistency": {"strong.logits"},
        "matching_entropy": {"pool.feature"},
    }
    expected = np.zeros((U, D))
    expected[: U // 4] = slope(lambda h: matching_entropy("t2t", out, step, 6, h), out["pool"]["feature"][: U // 4])
    assert_close(gradients["matching_entropy"]["pool.feature"], expected, 1e-3)


def test_t2t_turns_the_pool_s_images_as_their_targets_say_in_a_pass_of_their_own():
    method, images = method_of("t2t"), np.random.default_rng(0).random((B, 2, 2, 1), np.float32)
    passes = SimpleNamespace(joint=lambda views, tracked=True: views)
    seen = method.forward(passes, {"labeled": images, "pool": images})["pool"]
    np.testing.assert_array_equal(seen, [np.rot90(image, turns) for turns in range(4) for image in images])
    first, second = map(Stages(method).views_of, method.stages)
    assert passes_taken(method, first) == ([{"labeled"}, {"pool"}], 0)
    assert passes_taken(method, second) == ([{"labeled", "weak", "strong"}, {"pool"}], 0)


def test_t2t_selects_the_matches_above_otsu_s_threshold_every_20_000_steps():
    method = method_of("t2t", steps=250_000)
    reviews = reviews_of(method)
    assert list(reviews) == list(range(50_000, 250_000, 20_000))
    assert scans_of(reviews[50_000]) == [("unlabeled", "plain", "live")] and reviews[50_000].restart == "optimizer"
    state = method.review(review_for(method, scans={"unlabeled": {"novelty": novelty_of(SCORES)}}))
    subsets = method.subsets(review_for(method, **state))
    assert list(subsets) == ["unlabeled"]
    np.testing.assert_array_equal(subsets["unlabeled"].rows, 100 + some(formulas.otsu(SCORES) < SCORES))


def test_t2t_keeps_its_selection_if_all_matches_are_equal():
    method = method_of("t2t")
    assert method.review(review_for(method, scans={"unlabeled": {"novelty": np.ones(POOL, np.float32)}})) == {}


@pytest.mark.parametrize("name", ["t2t", "osp"])
def test_an_image_is_novel_if_its_match_with_its_closest_class_is_below_otsu_s_threshold(name):
    method, network = matching_method(name, K)
    features = features_of(IMAGES, *weights_of(network, "backbone"), training=False)
    kernel, bias = weights_of(network, "head")
    s = formulas.match(features, (features @ kernel + bias).argmax(1), weights_of(network, "matching"), (0, 1))
    novelty = np.array(network.classifier(IMAGES)["novelty"])
    threshold = method.learned_threshold(review_for(method, scans={"unlabeled": {"novelty": novelty}}))
    assert_close(sigmoid(-novelty), s)
    assert_flags(novelty, threshold, s <= formulas.otsu(s))


def banks_with(counts):
    """Banks of the default size for this pool, with so many entries each."""
    banks = np.random.default_rng(6).normal(size=(len(counts), -(-CAPACITY // len(counts)), D))
    return {"banks": banks * (np.arange(banks.shape[1]) < np.c_[counts])[..., None], "bank_counts": np.array(counts)}


@pytest.mark.parametrize("counts", [[3, 12, 1], [0, 4, 2], [0, 0, 0]])
def test_osp_prunes_along_an_outlier_of_the_class_or_else_of_the_first_filled_bank(counts):
    state = banks_with(counts)
    method, out, step, expected = matching_case("osp", ["labeled", "weak", "strong"], 60_000, **state)
    kernel, bias = weights_of(matching_method("osp", K)[1], "head")

    def pruned_logits(view, classes):
        features = np.float64(out[view]["feature"])
        for i, (c, draw) in enumerate(zip(classes, np.array(step.draws[f"bank_{view}"]), strict=True)):
            if any(counts):
                bank = c if counts[c] else np.flatnonzero(counts)[0]
                features[i] = formulas.pruned(features[i], state["banks"][bank, int(draw * counts[bank])])
        return features @ kernel + bias

    labeled, strong = pruned_logits("labeled", LABELS), pruned_logits("strong", out["strong"]["logits"].argmax(1))
    expected |= {
        "supervised": expected["supervised"] / 2,
        "supervised_pruned": formulas.supervised(LABELS, labeled) / 2,
        "consistency": 0.25 * formulas.sharpened_kl(out["weak"]["logits"], probabilities(strong)) / 2,
        "labeled_consistency": 0.25 * formulas.sharpened_kl(out["labeled"]["logits"], probabilities(labeled)) / 2,
        "matching_entropy": 0.25 * matching_entropy("osp", out, step),
    }
    assert evaluated(method, step)[0] == pytest.approx(expected, rel=1e-4)


def test_osp_s_pruned_losses_reach_the_features_and_not_their_targets():
    method, _, step, _ = matching_case("osp", ["labeled", "weak", "strong"], 60_000, **banks_with([3, 12, 1]))
    outputs = reached(method, step)
    assert outputs["supervised_pruned"] == outputs["labeled_consistency"] == {"labeled.feature"}
    assert outputs["consistency"] == {"strong.feature"}


def test_osp_refills_every_1000_steps_selects_every_20_000_and_restarts_once_at_a_thirtieth_of_the_rate():
    reviews = reviews_of(method_of("osp", steps=150_000))
    assert list(reviews) == list(range(50_000, 150_000, 1000))
    for number, stage in reviews.items():
        selection = [] if (number - 50_000) % 20_000 else [("unlabeled", "plain", "live")]
        assert scans_of(stage) == [*selection, ("whole_pool", "weak", "live")]
        assert stage.restart == ("optimizer" if number == 50_000 else None)
        assert stage.rate == pytest.approx(0.001 / 0.03)


def refill_scan(classes):
    generator = np.random.default_rng(8)
    scores = probabilities(generator.normal(0, 1.2, (POOL, classes)))
    return {"scores": scores, "feature": generator.normal(size=(POOL, D))}


@pytest.mark.parametrize("scores", [SCORES, np.linspace(0.16, 0.9, POOL)], ids=["near the lowest", "below 0.2"])
def test_osp_s_outliers_are_the_lowest_matches_and_are_banked_at_once(scores):
    method, scan = matching_method("osp", K)[0], refill_scan(K) | {"scores": np.tile([0.3, 0.4, 0.3], (POOL, 1))}
    state = method.review(review_for(method, scans={"unlabeled": {"novelty": novelty_of(scores)}, "whole_pool": scan}))
    outliers = some(scores < min(0.2, scores.min() + 0.2 * (formulas.otsu(scores) - scores.min())))
    np.testing.assert_array_equal(np.flatnonzero(state["outlier"]), outliers)
    np.testing.assert_array_equal(np.flatnonzero(state["selected"]), some(scores > formulas.otsu(scores)))
    np.testing.assert_array_equal(state["bank_counts"], [0, len(outliers), 0])


@pytest.mark.parametrize(("counts", "cut"), [([0, 11, 2], 2 / 3), ([1, 2, 0, 1] * 5, 0.2)])
def test_osp_banks_unsure_outliers_by_class_and_drops_the_oldest(counts, cut):
    method, _ = matching_method("osp", len(counts))
    old, scan, outlier = banks_with(counts), refill_scan(len(counts)), np.arange(POOL) % 3 > 0
    assert method.initial_state()["banks"].shape == old["banks"].shape
    new = method.review(review_for(method, scans={"whole_pool": scan}, outlier=padded(outlier), **old))
    added, dropped = np.flatnonzero(outlier)[some(scan["scores"][outlier].max(1) < cut)], 0
    for k, bank in enumerate(old["banks"]):
        newest_first = [*(scan["feature"][j] for j in added if scan["scores"][j].argmax() == k), *bank[: counts[k]]]
        kept = np.reshape(newest_first[: len(bank)], (-1, D))
        dropped += len(newest_first) - len(kept)
        np.testing.assert_allclose(new["banks"][k, : int(new["bank_counts"][k])], kept, rtol=1e-6)
    assert dropped


def teacher_of(method):
    """A teacher's logits on the pool, its novelty, and the state that a review makes of those."""
    logits = np.random.default_rng(2).normal(0, 6, (POOL, K)).astype("float32")
    scan = {"logits": logits, "novelty": np.array(method.decide({"logits": logits})["novelty"])}
    return logits, scan["novelty"], method.review(review_for(method, scans={"unlabeled": scan}))


@pytest.mark.parametrize("quantiles", [{}, {"known_quantile": 0.8, "novel_quantile": 0.1}])
def test_safe_student_learns_the_teacher_s_surest_answers_and_equal_shares_for_its_least_sure(quantiles):
    method = method_of("safe-student", **quantiles)
    out, (teacher, _, state) = outputs_for(method.views), teacher_of(method)
    p = probabilities(out["strong"]["logits"])
    hard, soft, uniform = formulas.safe_student_losses(teacher[INDEX], p, *quantiles.values())
    supervised = {"supervised": formulas.supervised(LABELS, out["labeled"]["logits"])}
    expected = supervised | {"hard": 0.3 * hard, "soft": 0.3 * soft, "uniform": 0.05 * uniform}
    assert result_of(method, out, STEPS - 1, **state)[0] == pytest.approx(expected, rel=1e-4)
    assert result_of(method, {"labeled": out["labeled"]})[0] == pytest.approx(supervised, rel=1e-4)


def test_safe_student_s_images_between_the_quantiles_get_no_gradient():
    method = method_of("safe-student", known_quantile=0.8, novel_quantile=0.3)
    teacher, _, state = teacher_of(method)
    gradients = gradients_by_output(method, step_for(method, outputs_for(method.views), STEPS - 1, **state))
    ed = formulas.energy_discrepancy(teacher[INDEX])
    seen, unseen = ed > np.quantile(ed, 0.8), ed < np.quantile(ed, 0.3)
    for name, mask in (("hard", seen), ("soft", seen), ("uniform", unseen)):
        np.testing.assert_array_equal(np.flatnonzero(gradients[name]["strong.logits"].any(1)), some(mask))


def test_safe_student_learns_nothing_from_a_teacher_that_is_equally_sure_of_all():
    method = method_of("safe-student")
    losses, _ = result_of(method, outputs_for(method.views), STEPS - 1)
    assert losses["hard"] == losses["soft"] == losses["uniform"] == 0


def test_safe_student_has_a_new_teacher_and_optimiser_in_each_of_three_rounds():
    method = method_of("safe-student", steps=2200)
    reviews = reviews_of(method)
    restarts = {number: stage.restart for number, stage in reviews.items()}
    assert restarts == {1000: "averaged_weights", 1400: "optimizer", 1800: "optimizer"}
    assert all(scans_of(stage) == [("unlabeled", "plain", "averaged")] for stage in reviews.values())
    assert {view.kind for view in method.views.values()} == {"strong"}
    assert passes_taken(method, method.views) == ([{"labeled"}, {"strong"}], 0)


def test_safe_student_flags_an_energy_discrepancy_below_its_quantile_on_the_pool():
    method = method_of("safe-student", novel_quantile=0.3)
    logits, novelty, _ = teacher_of(method)
    ed = formulas.energy_discrepancy(logits)
    threshold = method.learned_threshold(review_for(method, scans={"unlabeled": {"novelty": novelty}}))
    assert_close(10 * np.logaddexp(0, -novelty), ed)
    assert_close(method.decide({"logits": logits})["scores"], probabilities(logits))
    assert_flags(novelty, threshold, ed < np.quantile(ed, 0.3))
