"""What the author of a method relies on: state that is kept, clear refusals, and `register_method`."""

import json
import re
import runpy
from typing import Literal, get_type_hints

import keras
import numpy as np
import pytest
from pydantic import create_model

import bdkeras
from bdkeras.config.resolving import resolve
from bdkeras.methods import METHODS, register_method
from bdkeras.methods.base import Features, Method, Plan
from bdkeras.methods.open_set.bdmatch import BDMatch
from bdkeras.methods.pseudo_labeling import PseudoLabeling
from bdkeras.methods.standard.fixmatch import FixMatch
from bdkeras.methods.supervised import Supervised
from bdkeras.settings.section import Section
from helpers import TINY, invoke
from places import DOCS
from rival_cases import COUNTS, POOL, STEPS, B, D, U, outputs_for, result_of

PLAN = Plan(COUNTS, STEPS, 0.05, pool_capacity=POOL)
VIEWS = ("labeled", "weak", "strong", "strong_2", "averaged")


class Counting(FixMatch):
    """Changes one entry of its state with its pseudo-labels, and another with its loss terms."""

    def initial_state(self):
        return {"with_labels": np.float32(10), "with_terms": np.float32(20)}

    def pseudo_labels(self, step):
        return super().pseudo_labels(step)[0], {"with_labels": step.state["with_labels"] + 1}

    def loss_terms(self, step):
        return super().loss_terms(step).joined(state={"with_terms": step.state["with_terms"] + 1})


@pytest.mark.parametrize("wrapper", [None, "abc", "l2ac", "darp", "crt", "crest", "daso", "sar"])
def test_a_method_s_state_is_kept_alone_and_under_any_wrapper(wrapper):
    method = Counting(Counting.Settings(), PLAN)
    if wrapper:
        own = {"training": "joint"} if wrapper == "l2ac" else {}
        method = METHODS[wrapper](METHODS[wrapper].Settings(**own), PLAN, method)
    method.make_heads()(Features(None, keras.Input((D,))), None)
    outputs = {view: heads | {"shift": heads["balanced"]} for view, heads in outputs_for(VIEWS).items()}
    state = result_of(method, outputs, draws={"keep": np.zeros(B, "f"), "keep_pool": np.zeros(U, "f")})[1]
    assert state["with_terms"] == 21
    # CReST+ and SaR make the pseudo-labels themselves.
    assert state.get("with_labels") == (None if wrapper in ("crest", "sar") else 11)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("objective", "loss_terms"),
        ("lesson", "loss_terms"),
        ("lesson_from", "loss_terms"),
        ("guess", "pseudo_labels"),
        ("belief", "weak_probabilities"),
        ("guessing_views", "target_views"),
    ],
)
def test_a_member_that_was_renamed_is_refused_with_its_new_name(old, new):
    member = {old: lambda self, step: None}
    assert hasattr(FixMatch, new)
    for bases, own in (((FixMatch,), member), ((type("Mixin", (), member), FixMatch), {})):
        with pytest.raises(bdkeras.UsageError, match=f"Mine defines `{old}`, which is now `{new}`"):
            type("Mine", bases, own)


@pytest.mark.parametrize("name", METHODS)
def test_mypy_is_told_the_class_of_a_method_s_settings(name):
    assert get_type_hints(METHODS[name]).get("settings", Section) is METHODS[name].Settings


@pytest.fixture
def own_registry():
    before = dict(METHODS)
    yield
    METHODS.clear()
    METHODS.update(before)


@pytest.fixture
def plugin(tmp_path, own_registry):
    """A file with the examples of the docs."""
    page = (DOCS / "research" / "adding-a-method.md").read_text(encoding="utf-8")
    file = tmp_path / "follower.py"
    file.write_text("\n".join(re.findall("```python\n(.*?)```", page, re.DOTALL)), encoding="utf-8")
    return str(file)


def test_a_method_from_a_user_s_file_trains_and_its_run_asks_for_that_file(plugin, task, tmp_path, tiny_backbone):
    runpy.run_path(plugin)
    runpy.run_path(plugin)  # As in a notebook.
    run, settings = tmp_path / "run", TINY | {"backbone": "tiny", "augment.operations": 0, "follower.decay": 0.5}
    images = {"labeled": task / "labeled", "unlabeled": task / "unlabeled"}
    bdkeras.fit(out=run, method="balanced-follower", steps=4, settings=settings, **images)
    logged = json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])
    assert logged["consistency"] > 0 and logged["balanced_supervised"] > 0
    assert resolve(run / "config.yaml", {}).section("follower").decay == 0.5
    with pytest.raises(bdkeras.UsageError, match=r"did you mean 'follower\.decay'"):
        resolve("cpu", {"method": "follower", "follower.decai": 0.5})

    del METHODS["follower"], METHODS["balanced-follower"]
    refused = invoke("fit", run / "config.yaml", "--out", run)
    assert refused.exit_code == 2
    assert re.search("Unknown method 'balanced-follower'.*--plugin", " ".join(refused.stderr.split()))
    assert len(bdkeras.predict(run, task / "test").rows) == 20


def test_a_subclass_has_its_parent_s_defaults_variants_and_checks_under_its_own_name(own_registry):
    register_method("mine", type("Mine", (BDMatch,), {}))
    assert resolve(None, {"method": "mine"}).section("mine").pool_seeding
    assert resolve("cpu", {"method": "mine:no-margin"}).section("mine").margin == "none"
    with pytest.raises(bdkeras.UsageError, match="pretrained backbone"):
        resolve("cpu", {"method": "mine", "mine.pool_seeding": True})


def method_with(**fields):
    """Each field of its settings is given as its type and its default."""
    return type("Mine", (Supervised,), {"Settings": create_model("Own", __base__=Section, **fields)})


def test_a_setting_with_no_default_is_needed_only_by_its_own_method(own_registry):
    register_method("mine", method_with(weight=(float, ...)))
    assert resolve("cpu", {}).method == "bdmatch"
    with pytest.raises(bdkeras.UsageError, match=r"'mine\.weight' is missing"):
        resolve("cpu", {"method": "mine"})


@pytest.mark.parametrize(
    ("name", "method", "message"),
    [
        ("Mine", Counting, "lower-case"),
        ("my.method", Counting, "cannot name a method"),
        (Counting, "mine", "cannot name a method"),
        ("train", Counting, "recipes use that key"),
        ("fixmatch", FixMatch, "already names the method FixMatch"),
        ("taken", FixMatch, "already names the method Counting"),
        ("mine", Section, "needs a subclass of Method"),
        ("mine", PseudoLabeling, "must define loss_terms.$"),
        ("mine", Method, "must define decide, loss_terms, make_heads, views, threshold, threshold_rule"),
        ("mine", type("Mine", (Supervised,), {"threshold": None}), "must define learned_threshold"),
        ("mine", type("Mine", (Supervised,), {"Settings": dict}), "must be a subclass of Section"),
        ("mine", method_with(base=(str, "fixmatch")), "Literal of registered methods"),
        ("mine", method_with(base=(Literal["unheard-of"], "unheard-of")), "Literal of registered methods"),
        ("mine", method_with(base=(Literal["fixmatch", "mixmatch"], "mixmatch")), "its default first"),
    ],
)
def test_a_wrong_registration_is_refused(name, method, message, own_registry):
    register_method("taken", Counting)
    before = dict(METHODS)
    with pytest.raises(bdkeras.UsageError, match=message):
        register_method(name, method)
    assert before == METHODS
