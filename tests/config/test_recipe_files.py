"""Recipes as people save them, and as nobody should."""

from itertools import pairwise
from pathlib import Path

import pytest

from bdkeras import UsageError
from bdkeras.bench.cells import plan_table
from bdkeras.config.resolving import resolve
from bdkeras.runs.folder import RunFolder
from bdkeras.settings import bounded_yaml
from bdkeras.settings.recipe_text import parsed_value
from bdkeras.settings.recipes import read_recipe, recipe_content
from helpers import invoke

RECIPE = "# Größe – 32 px\nbackbone: wrn-10-1\ndata:\n  labeled: café\ntrain:\n  learning_rate: 1e-3\n"
SPLIT = "backbone: wrn-10-1\ndata.folder: set\ndata.split.labels_per_class: 2\n"
CASES = "benchmark:\n  cases:\n    1e-3: {data.split.classes: [010, no]}"
NAMES = ["a", *(f"a{level}" for level in range(9))]


def multiplied(template):
    """Nine lines, each of which holds the one before nine times."""
    pairs = pairwise(NAMES)
    return "a: &a {k: v}\n" + "".join(f"{new}: &{new} {template % ', '.join([f'*{old}'] * 9)}\n" for old, new in pairs)


PAST_A_LIMIT = {
    "itself": ("train: &t {a: *t}", "refers to itself: \\*t on line 1"),
    "merges itself": ("train: &t {<<: *t}", "refers to itself"),
    "deep": ("a: " + "[" * 100, "limit of 32 levels"),
    "deep by aliases": ("a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(40)), "32 levels"),
    "aliases": (multiplied("[%s]"), "limit of 50,000 values"),
    "merges": (multiplied("{<<: [%s]}"), "limit of 50,000 values"),
    "long aliases": (f"a: &a {'x' * 9000}\nb: [{'*a, ' * 500}]", "limit of 4,000,000 characters"),
    "long value": ("seed: " + "1:" * 6000 + "1", "over 10,000 characters"),
    "long key": (f"{'k' * 400}: 1", "key of over 300 characters"),
}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(text, name="r.yaml", encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return Path(name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_recipe_reads_the_same_however_it_is_saved(encoding, newline):
    settings = resolve(written(RECIPE.replace("\n", newline), encoding=encoding), {})
    assert (settings.data.labeled, settings.train.learning_rate) == ([Path("café")], 0.001)


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_a_limit_holds_wherever_yaml_is_read(case, capsys):
    text, message = PAST_A_LIMIT[case]
    config, child = written(text, "config.yaml"), written("extends: config.yaml")
    for read in (lambda: resolve(child, {}), lambda: plan_table(config, None, None, {})):
        with pytest.raises(UsageError, match=f"config.yaml .*{message}"):
            read()
    result = invoke("fit", "--out", "run", "--set", f"data={text}")
    assert result.exit_code == 2 and result.stderr.startswith("Error: --set data ")
    assert RunFolder(".").read_sources()["labeled"] == [] and "config.yaml is damaged" in capsys.readouterr().err


def test_a_large_file_and_a_long_chain_are_refused():
    with pytest.raises(UsageError, match="limit of 4 MB"):
        recipe_content(written("#" * (bounded_yaml.MOST_BYTES + 1)))
    for number in range(33):
        written(f"extends: {number - 1}.yaml" if number else "seed: 7", f"{number}.yaml")
    assert read_recipe("31.yaml") == {"seed": 7}
    with pytest.raises(UsageError, match="limit of 32 recipes"):
        read_recipe("32.yaml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nsteps: 2\nseed: 3", "'seed' twice, on lines 1 and 3"),
        ("train:\n  xla: true\nseed: 1\ntrain:\n  log_every: 2", "'train' twice, on lines 1 and 4"),
        ("train.log_every: 1\ntrain:\n  log_every: 2", "'train.log_every' twice, on lines 1 and 3"),
        ("data:\n  split: {known: 2}\ndata.split:\n  known: 3", "'data.split.known' twice, on lines 2 and 4"),
        ("data.split.known: 2\ndata:\n  split:", "'data.split.known' on line 1, and then empties 'data.split'"),
        ("benchmark:\n  cases:\n    a: {seed: 1}\n    a: {}", "'benchmark.cases.a' twice, on lines 3 and 4"),
    ],
)
def test_a_key_that_would_hide_another_is_named(text, message):
    with pytest.raises(UsageError, match=message):
        recipe_content(written(text))


def test_merge_keys_and_harmless_repeats_load():
    text = "seed: 1\nseed: 1\ntrain.xla: false\ntrain: &t {labeled_batch: 4, learning_rate: 0.1}\n"
    assert read_recipe(written(text + "finetune: {<<: *t, learning_rate: 0.2}")) == {
        "seed": 1,
        "train.xla": False,
        "train.labeled_batch": 4,
        "train.learning_rate": 0.1,
        "finetune.labeled_batch": 4,
        "finetune.learning_rate": 0.2,
    }


@pytest.mark.parametrize("section", ["data", "train", "finetune", "bdmatch", "crest"])
def test_a_section_whose_keys_are_commented_out_changes_nothing(section):
    recipe = written(f"extends: digits\n{section}:\n  # key: value\n")
    assert resolve(recipe, {}) == resolve("digits", {})


def test_names_and_paths_stay_as_they_are_written():
    names = ["010", "007", "no", "on", "1.10", "1_000", "12:30", "2024-13-01", "null", "3"]
    listed = f"[{', '.join(names)}]"
    settings = resolve(written(f"{SPLIT}data.split.classes: {listed}\ndata.unlabeled: [2024_01, C:\\new\\t]"), {})
    assert settings.data.split.classes == parsed_value("data.split.classes", listed) == names
    assert settings.data.unlabeled == [Path("2024_01"), Path("C:\\new\\t")]
    table, _ = plan_table(written(SPLIT + CASES), None, None, {})
    assert table.cases == {"1e-3": {"data.split.classes": ["010", "no"]}}


def test_numbers_and_switches_are_read_by_their_settings(capsys):
    settings = resolve(written("steps: 1e4\ntrain.xla: on\nfinetune.enabled: 'no'\nseed: 010"), {})
    assert (settings.steps, settings.train.xla, settings.finetune.enabled, settings.seed) == (10_000, True, False, 8)
    assert resolve(written("finetune.enabled: 'false'"), {}) == resolve(None, {})
    assert "line 4: seed is 8, as YAML takes 010 for octal" in capsys.readouterr().err
    assert parsed_value("data.labeled", "a: b: [c") == "a: b: [c"


def test_a_windows_path_in_double_quotes_gets_advice(capsys):
    with pytest.raises(UsageError, match=r"line 1.*single quotes"):
        recipe_content(written(r'data.labeled: "C:\data"'))
    recipe_content(written(r'data.labeled: "C:\new"'))
    assert "single quotes" in capsys.readouterr().err


def test_tabs_may_separate_and_other_slips_are_named():
    assert recipe_content(written("seed:\t3\t# mine\nsteps: [1,\t2]\t\n")) == {"seed": 3, "steps": [1, 2]}
    slips = {"a:\n\tb: 1": "Indent with spaces", "a:\xa01\nb: 2": "Line 1 has a no-break", "```\na: 1": "``` lines"}
    for text, advice in slips.items():
        with pytest.raises(UsageError, match=advice):
            recipe_content(written(text))
