import re
from typing import get_args

import pytest
import yaml

from bdkeras import UsageError
from bdkeras.config.migrations import without_later_defaults
from bdkeras.config.resolving import resolve, setting_names
from bdkeras.methods import METHODS
from bdkeras.models.options import model_settings
from bdkeras.settings.recipes import read_recipe, shipped_recipes
from bdkeras.settings.schema import Settings


@pytest.mark.parametrize("name", shipped_recipes())
def test_shipped_recipes_resolve(name):
    assert resolve(name, {}).backbone == read_recipe(name)["backbone"]


def test_the_cifar10_recipe_is_the_published_one():
    settings = resolve("cifar10", {})
    train, own = settings.train, settings.section("bdmatch")
    assert (settings.backbone, settings.steps, settings.image_size) == ("wrn-28-2", 262144, 32)
    assert (train.labeled_batch, train.unlabeled_batch, train.learning_rate, train.weight_decay) == (
        64,
        448,
        0.03,
        5e-4,
    )
    assert (own.attention_heads, own.pseudo_labels, own.warmup_steps, own.rotation_weight) == (4, "exclusive", 1024, 1)


@pytest.mark.parametrize(
    ("recipe", "overrides", "thresholds"),
    [
        ("digits", {}, (0.99, 0.1)),
        ("cpu", {}, (0.99, 0.1)),
        ("cpu", {"steps": 99_999}, (0.99, 0.1)),
        ("cpu", {"steps": 100_000}, (0.99, None)),
        ("cpu", {"bdmatch.confidence_threshold": 0.99}, (0.99, None)),
        ("cpu", {"bdmatch.negative_threshold": 0.3}, (0.99, 0.3)),
        ("cpu", {"bdmatch.negative_threshold": None}, (0.99, None)),
        ("cifar100", {"steps": 100}, (0.99, None)),
        ("imagenet30", {"steps": 100}, (0.99, None)),
        (None, {}, (0.99, None)),
    ],
)
def test_only_a_short_run_from_scratch_with_no_threshold_given_gets_more_negatives(recipe, overrides, thresholds):
    settings = resolve(recipe, overrides)
    own = settings.method_sections["bdmatch"]
    assert (own.confidence_threshold, own.negative_threshold) == thresholds
    assert resolve(None, settings.as_recipe()).method_sections["bdmatch"] == own


def test_a_subclass_gets_the_short_runs_threshold_unless_it_has_its_own_or_its_run_is_older(monkeypatch, capsys):
    def negatives(settings):
        return settings.method_sections["mine"].negative_threshold

    mine = type("Mine", (METHODS["bdmatch"],), {})
    monkeypatch.setitem(METHODS, "mine", mine)
    settings = resolve("cpu", {"method": "mine"})
    assert negatives(settings) == negatives(without_later_defaults(settings, ["mine.negative_threshold"])) == 0.1
    assert negatives(without_later_defaults(settings, [])) is None and "is kept without it" in capsys.readouterr().err
    for own, expected in (({"negative_threshold": 0.3}, 0.3), ({"confidence_threshold": 0.7}, None)):
        mine.defaults = {f"bdmatch.{name}": value for name, value in own.items()}
        assert negatives(resolve("cpu", {"method": "mine"})) == expected


def test_a_keras_model_keeps_the_published_thresholds():
    assert model_settings("bdmatch", 100, 0, (), {}).method_sections["bdmatch"].negative_threshold is None


def test_only_a_pretrained_backbone_seeds_the_pool_and_published_recipes_never_do():
    assert resolve(None, {}).backbone == "dinov2-small" and resolve(None, {}).section("bdmatch").pool_seeding
    published = resolve("cifar10", {"backbone": "dinov2-small", "train.test_every": None, "bdmatch.rotation_weight": 0})
    assert not published.section("bdmatch").pool_seeding and published.novelty.threshold == "method"


def test_flags_override_a_recipe_whose_paths_start_from_its_folder(tmp_path):
    (tmp_path / "r.yaml").write_text("time_limit: 5m\nseed: 3\ndata: {labeled: here}\ntrain: {learning_rate: 1e-2}\n")
    settings = resolve(tmp_path / "r.yaml", {"steps": 7, "train": {"momentum": 0}})
    assert (settings.steps, settings.time_limit, settings.seed) == (7, None, 3)
    assert (settings.train.learning_rate, settings.train.momentum) == (0.01, 0)
    assert settings.data.labeled == [tmp_path / "here"]


def test_a_flag_sets_what_the_recipe_took_away_from_the_one_that_it_extends(tmp_path):
    (tmp_path / "r.yaml").write_text("extends: cifar10\ndata: {tfds: null}\n")
    assert resolve(tmp_path / "r.yaml", {"data.tfds.name": "mnist"}).data.tfds.name == "mnist"


def test_a_recipe_s_pool_keys_hold_only_for_its_own_images(tmp_path):
    (tmp_path / "r.yaml").write_text("data: {labeled: known, unlabeled: pool, pool_keys: keys.npy}")
    for same in ({}, {"data.unlabeled": [tmp_path / "pool"]}):
        assert resolve(tmp_path / "r.yaml", same).data.pool_keys == tmp_path / "keys.npy"
    for key in ("data.unlabeled", "data.labeled"):
        assert resolve(tmp_path / "r.yaml", {key: "elsewhere"}).data.pool_keys is None


@pytest.mark.parametrize(("name", "value"), [("learning_rate", 0.5), ("labeled_batch", 3), ("unlabeled_batch", 3)])
def test_fine_tuning_warns_of_a_train_setting_that_it_replaces(name, value, tmp_path, capsys):
    def warning(recipe, overrides):
        (tmp_path / "r.yaml").write_text(yaml.safe_dump(recipe))
        resolve(tmp_path / "r.yaml", overrides)
        return " ".join(capsys.readouterr().err.split())

    tuned, ignored, used = {"finetune.enabled": True}, {f"train.{name}": value}, {f"finetune.{name}": value}
    config = resolve(None, tuned | ignored, warn_of_unused=False).as_recipe()
    for recipe, overrides in (({}, tuned | ignored), (ignored, tuned), (config, ignored)):
        assert re.search(f"train.{name} applies only .* reads finetune.{name}", warning(recipe, overrides))
    for recipe, overrides in ((config, {}), ({}, tuned), ({}, ignored), (ignored, tuned | used)):
        assert warning(recipe, overrides) == ""


@pytest.mark.parametrize(("text", "seconds"), [("90", 90), ("10m", 600), ("1h30m", 5400), ("1.5 min", 90)])
def test_durations(text, seconds):
    assert resolve(None, {"time_limit": text}).time_limit == seconds


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"learning_rate": 1}, "did you mean 'train.learning_rate'"),
        ({"bdmatch.margn": "none"}, "did you mean 'bdmatch.margin'"),
        ({"bdmatch.margin": "big"}, "'bdmatch.margin' cannot be 'big'.*'per_class'"),
        ({"method": "bdmach"}, "did you mean 'bdmatch'"),
        ({"backbone": "wrn-27-2"}, "10, 16, 22"),
        ({"finetune.enabled": True}, "needs a pretrained backbone"),
        ({"bdmatch.pool_seeding": True}, "pretrained backbone"),
        ({"steps": 0}, "'steps' cannot be 0"),
        ({"time_limit": "soon"}, "such as 90s"),
        ({"train": 3}, "'train' cannot be 3"),
        ({"data.tfds.name": "cifar10"}, "needs a split"),
        ({"data.split.known": 3}, "'data.split.labels_per_class' is missing"),
        ({"method": "abc:hard"}, "no variant 'hard'"),
        ({"method": "abc", "abc.base": "fixmach"}, "'abc.base' cannot be"),
        ({"method": "abc", "abc.base": "bdmatch"}, "abc cannot wrap bdmatch. It needs"),
        ({"method": "darp:supervised"}, "a base that makes pseudo-labels.*: fixmatch"),
        ({"method": "crt:darp:crt"}, "darp cannot wrap crt"),
        ({"method": "iomatch:fixmatch"}, "wraps no other"),
        ({"method": "crest", "crest.generations": 1}, "between generations"),
        ({"method": "crest", "steps": 5}, "6 generations"),
        ({"method": "mtcf", "steps": 5}, "only its detector for at least 5 steps"),
        ({"method": "zzzzzz"}, r"sar \(a reconstruction\)"),
        ({"method": "crt:darp:mixmatch", "backbone": "dinov2-small"}, "mixmatch changes pixels"),
        ({"method": "abc:remixmatch", "backbone": "dinov2-small"}, "remixmatch changes pixels"),
        ({"augment.presets": "any-rotation", "bdmatch.rotation_weight": 1}, "rotation task"),
    ],
)
def test_a_wrong_setting_is_named(overrides, message):
    with pytest.raises(UsageError, match=message):
        resolve("cpu", overrides)


def test_every_method_that_needs_no_pixels_can_be_fine_tuned(capsys):
    for name in (name for name, method in METHODS.items() if not method.needs_pixels):
        assert resolve(None, {"method": name, "finetune.enabled": True}).finetune.enabled
    assert capsys.readouterr().err == ""


def test_a_recipe_cannot_run_code(tmp_path):
    (tmp_path / "r.yaml").write_text("seed: !!python/object/apply:os.getpid []")
    with pytest.raises(UsageError, match="not valid YAML"):
        resolve(tmp_path / "r.yaml", {})


def test_every_setting_has_a_description():
    described = set()
    for prefix, section in {"": Settings, **{f"{name}.": method.Settings for name, method in METHODS.items()}}.items():
        described |= {key for key, field in fields_of(section, prefix) if field.description}
    assert set(setting_names()) - described == {*METHODS, "profile"}


def fields_of(section, prefix):
    for name, field in section.model_fields.items():
        yield prefix + name, field
        for kind in (field.annotation, *get_args(field.annotation)):
            if hasattr(kind, "model_fields"):
                yield from fields_of(kind, f"{prefix}{name}.")


def test_a_profile_stands_for_a_backbone_and_for_a_student(tmp_path):
    def chosen(recipe, overrides):
        settings = resolve(recipe, overrides)
        return settings.backbone, settings.image_size, settings.student.enabled

    assert resolve(None, {"profile": "standard"}) == resolve(None, {})
    assert chosen(None, {"profile": "strong"}) == ("dinov2-base", 224, False)
    assert chosen(None, {"profile": "light", "data.image_size": 140}) == ("dinov2-small", 140, True)
    (recipe := tmp_path / "light.yaml").write_text("profile: light")
    assert chosen(recipe, {}) == ("dinov2-small", 224, True)
    assert chosen(recipe, {"profile": "standard"}) == ("dinov2-small", 224, False)
    assert chosen(recipe, {"backbone": "dinov2-base"}) == ("dinov2-base", 224, False)
    with pytest.raises(UsageError, match="did you mean 'light'"):
        resolve(None, {"profile": "lite"})
    with pytest.raises(UsageError, match="Give one of the two"):
        resolve(None, {"profile": "strong", "backbone": "resnet18"})
    with pytest.raises(UsageError, match="A student needs a pretrained backbone"):
        resolve(None, {"student.enabled": True, "backbone": "resnet18"})
    assert resolve(None, {"profile": "light", "finetune.enabled": True}) == resolve(None, {"profile": "light"})


@pytest.mark.parametrize("method", ["mixmatch", "mtcf"])
@pytest.mark.parametrize(("recipe", "weight"), [("cifar10", 100), ("cifar100", 150), ("cifar100-authors", 150)])
def test_mixmatch_has_the_published_weight_of_each_data_set(recipe, weight, method):
    assert resolve(recipe, {"method": method}).section(method).consistency_weight == weight
