"""FlexMatch and FreeMatch against plain NumPy."""

import numpy as np
import pytest

from helpers import softmax
from rival_cases import INDEX, LABELS, POOL, K, ce, fixmatch_losses, method_of, norm, outputs_for, result_of


@pytest.mark.parametrize("warmup", [True, False])
def test_flexmatch(warmup):
    method = method_of("flexmatch", threshold_warmup=warmup)
    out, recorded = outputs_for(method.views), method.initial_state()["last_confident_class"]
    recorded[8:26] = [0] * 9 + [1] * 7 + [2] * 2
    beta = np.array([9, 7, 2]) / (POOL - 18 if warmup else 9)
    p = softmax(out["weak"]["logits"])
    losses, state = result_of(method, out, last_confident_class=recorded)
    assert losses == pytest.approx(fixmatch_losses(out, p, (0.95 * beta / (2 - beta))[p.argmax(1)]), rel=1e-4)
    for index, guess in zip(INDEX, p, strict=True):
        if guess.max() >= 0.95:
            recorded[index] = guess.argmax()
    np.testing.assert_array_equal(state["last_confident_class"], recorded)


@pytest.mark.parametrize("warmup", [True, False])
def test_flexmatch_accepts_everything_at_first(warmup):
    method = method_of("flexmatch", threshold_warmup=warmup)
    out = outputs_for(method.views)
    expected = ce(out["weak"]["logits"].argmax(1), out["strong"]["logits"]).mean()
    assert result_of(method, out)[0]["consistency"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("absent_class", [False, True])
def test_freematch(absent_class):
    method = method_of("freematch", decay=0.9)
    out = outputs_for(method.views)
    out["strong"]["logits"][:, 2] -= 30 * absent_class
    before = {"confidence": 0.9, "mean_guess": np.array([0.38, 0.32, 0.3]), "histogram": np.array([0.6, 0.3, 0.1])}
    p, strong = (softmax(np.float64(out[view]["logits"])) for view in ("weak", "strong"))
    batch = {"confidence": p.max(1).mean(), "mean_guess": p.mean(0), "histogram": np.bincount(p.argmax(1)) / len(p)}
    now = {name: 0.9 * before[name] + 0.1 * batch[name] for name in before}
    thresholds = (now["confidence"] * now["mean_guess"] / now["mean_guess"].max())[p.argmax(1)]
    chosen = strong[p.max(1) >= thresholds]
    shares = np.bincount(chosen.argmax(1), minlength=K) / len(chosen)
    b = norm(np.array([mean / share if share else 0 for mean, share in zip(chosen.mean(0), shares, strict=True)]))
    fairness = 0.001 * (norm(now["mean_guess"] / now["histogram"]) * np.log(b + 1e-12)).sum()

    losses, state = result_of(method, out, **before)
    assert losses == pytest.approx(fixmatch_losses(out, p, thresholds) | {"fairness": fairness}, rel=1e-4)
    for name, value in now.items():
        np.testing.assert_allclose(state[name], value, rtol=1e-5)


@pytest.mark.parametrize("name", ["flexmatch", "freematch"])
def test_a_warm_up_holds_the_pool_s_losses_back(name):
    method = method_of(name, warmup_steps=10)
    out = outputs_for(method.views)
    assert result_of(method, out, 9)[0]["consistency"] == 0 < result_of(method, out, 10)[0]["consistency"]


def test_freematch_with_no_image_accepted():
    method = method_of("freematch")
    out = outputs_for(method.views)
    out["weak"]["logits"] *= 0.01
    supervised = pytest.approx(ce(LABELS, out["labeled"]["logits"]).mean())
    assert result_of(method, out, confidence=0.99)[0] == {"supervised": supervised, "consistency": 0, "fairness": 0}
