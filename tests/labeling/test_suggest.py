"""Which images `suggest` picks. test_tutorial.py runs it on a backbone's features, round after round."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest

import bdkeras
from bdkeras.data.label_csv import read_label_csv
from bdkeras.labeling import picking
from bdkeras.vectors import unit_length
from bdscreen.common.content import content_key
from color_model import write_color_model
from helpers import invoke, write_image

SIZES = [300, 200, 100, 30, 12]


def clustered(seed=0):
    generator = np.random.default_rng(seed)
    kinds = generator.permutation(np.repeat(np.arange(len(SIZES)), SIZES))
    return kinds, unit_length(np.eye(64)[kinds] + generator.normal(0, 0.07, (len(kinds), 64))).astype("f")


def test_a_first_set_finds_every_cluster_and_a_third_of_it_is_the_start_of_the_draw_order():
    kinds, places = clustered()
    picks = picking.pick(places, places, np.ones(len(kinds)), 0, 9)
    assert {kinds[pick.index] for pick in picks} == set(range(5))
    assert [pick.index for pick in picks[1::3]] == [0, 1, 2] == [pick.index for pick in picks if pick.at_random]
    assert sum(pick.stands_for for pick in picks) == len(kinds)


def test_the_shortcut_picks_what_plain_herding_does(monkeypatch):
    monkeypatch.setattr(picking, "GAINS_AT_ONCE", 7)
    _, places = clustered()
    doubt = np.random.default_rng(1).random(len(places))
    likeness = np.exp(-((places[:, None] - places) ** 2).sum(axis=2))
    cover, expected = likeness[:9].max(axis=0), []
    for _ in range(8):
        expected.append(int((np.maximum(likeness - cover, 0)[:, 5:] @ doubt[5:]).argmax()))
        cover = np.maximum(cover, likeness[expected[-1]])
    assert [pick.index for pick in picking.pick(places, places, doubt, 5, 12) if not pick.at_random] == expected


def test_with_a_model_a_small_flagged_group_comes_before_those_that_are_known_or_ruled_out():
    kinds, places = clustered()
    scores = np.where(kinds[:, None] == np.arange(4), 0.95, 0.02)
    scores[kinds == 4, 0] = 0.9
    scores[kinds == 3] = 0.02
    [pick] = picking.pick(
        places, places, picking.uncertainties(scores, flagged=kinds >= 3, beside_examples=kinds == 3), 0, 1
    )
    assert kinds[pick.index] == 4


def test_near_duplicates_of_labels_and_of_picks_are_skipped():
    _, places = clustered()
    frames = np.tile(np.arange(6), 20)
    images = unit_length(places[frames] + np.random.default_rng(0).normal(0, 0.003, (120, 64))).astype("f")
    picks = picking.pick(images, images, np.ones(120), 2, 30)
    assert sorted(frames[pick.index] for pick in picks) == [2, 3, 4, 5]


@pytest.fixture
def pool(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, color in enumerate(np.random.default_rng(0).integers(0, 256, (60, 3))):
        write_image(Path("pool", f"{seed}.png"), color, seed)
    Path("pool", "broken.png").write_text("no")
    write_color_model("model.onnx", ["=red", "green", "blue"])


def suggested(*words):
    result = invoke("suggest", "pool", "--model", "model.onnx", "--count", 6, *words)
    assert result.exit_code == 0, result.stderr
    return result


def test_the_csv_offers_guesses_and_is_a_label_file_once_it_is_filled_in(pool):
    result = suggested("--out", "lists/picks.csv")
    assert "broken.png" in result.stderr and "does not say which images are labelled" in result.stderr
    assert "bdkeras fit --labeled lists/picks.csv --unlabeled pool --out run-1" in result.stdout
    with Path("lists/picks.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0])[:2] == ["path", "label"] and {row["label"] for row in rows} == {""}
    answers = bdkeras.predict("model.onnx", [row["path"] for row in rows]).rows
    assert [row["guess"].lstrip("'") for row in rows] == ["" if row.is_novel else row.label for row in answers]
    assert not read_label_csv(Path("lists/picks.csv"))

    suggested("--out", "lists/picks.csv")  # Nothing is lost yet.
    Path("lists/picks.csv").write_text("\n".join(["path,label", *(f"{row['path']},green" for row in rows)]))
    with pytest.raises(bdkeras.UsageError, match="has labels in it"):
        bdkeras.suggest("pool", model="model.onnx", out="lists/picks.csv")
    for row in rows:
        shutil.copy(row["path"], Path("pool", f"copy of {Path(row['path']).name}"))
    again = bdkeras.suggest("pool", model="model.onnx", out="more.csv", labeled="lists/picks.csv", count=6)["picks"]
    assert len({content_key(Path(row["path"])) for row in rows + again}) == 12


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("nowhere --out p.csv", 2, "nowhere does not exist"),
        ("pool --out p.txt", 2, "ends in .csv"),
        ("pool --out p.csv --count 0", 2, "--count must be 1 or more"),
        ("pool --out p.csv --model model.onnx --profile light", 2, "has its own backbone"),
        ("pool --out p.csv --backbone wrn-28-2", 2, "pretrained backbone"),
        ("pool --out other.csv", 2, "not an unused list of picks"),
        ("pool/0.png pool/1.png --out p.csv --model model.onnx --labeled all.csv", 1, "nothing to suggest"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(pool, words, status, message):
    Path("other.csv").write_text("sample,weight\n1,2\n")
    Path("all.csv").write_text("path,label\npool/0.png,a\npool/1.png,b\n")
    result = invoke("suggest", *words.split())
    assert result.exit_code == status and message in result.stderr and not Path("p.csv").exists()
