"""After `update`, the nightly job keeps the earlier model's rows and screens only what is new."""

import csv
import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import bdscreen
from bdscreen.outputs.row_outputs import RowsToFile
from bdscreen.review.list_file import ListFile
from color_model import write_color_model
from helpers import contents, write_image
from spot_model import write_part, write_spot_model

RED, GREEN, BLUE, DARK = (220, 40, 40), (40, 220, 40), (40, 40, 220), (60, 60, 60)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """The updated model has `teal` in place of `blue`, and a threshold that keeps the dark images."""
    monkeypatch.chdir(tmp_path)
    write_color_model("old.onnx")
    provenance = {"updated_from": ["mfirst", "mcolors"]}
    write_color_model("new.onnx", ("red", "green", "teal"), model_id="mnext", threshold=4.0, provenance=provenance)
    for index, (name, color) in enumerate({"a": RED, "b": BLUE, "c": DARK, "d": GREEN}.items()):
        write_image(Path("in", f"{name}.png"), color, index)


def next_day():
    write_image(Path("in/d.png"), BLUE, 5)
    write_image(Path("in/e.png"), (0, 0, 0), 6)


def table(out):
    if out.endswith(".parquet"):
        return pq.read_table(out).to_pylist()
    lines = Path(out).read_text().splitlines()
    if out.endswith(".csv"):
        return [{name: cell or None for name, cell in row.items()} for row in csv.DictReader(lines)]
    return [row | {f"score_{name}": score for name, score in row["scores"].items()} for row in map(json.loads, lines)]


@pytest.mark.parametrize("out", ["rows.csv", "rows.jsonl", "rows.parquet"])
def test_every_output_goes_on(out):
    options = {"out": out, "resume": True, "scores": True, "sort_into": "sorted", "report": "page.html"}
    bdscreen.predict("old.onnx", "in", **options)
    before = table(out)
    next_day()
    result = bdscreen.predict("new.onnx", "in", **options, refer="teal", review="list.csv")
    rows = table(out)
    assert [(row["label"], row["model"]) for row in rows] == [
        *[("red", "mcolors"), ("blue", "mcolors"), ("novel", "mcolors")],
        *[("teal", "mnext"), ("novel", "mnext")],
    ]
    assert all(old.items() <= new.items() for old, new in zip(before[:3], rows[:3], strict=True))
    assert [row.get("score_teal") is None for row in rows] == [True] * 3 + [False] * 2
    assert [row.get("score_blue") is None for row in rows] == [False] * 3 + [True] * 2
    assert [str(row["referred"]).lower() for row in rows] == ["false", "false", "true", "true", "true"]
    placed = sorted(f"{path.parent.name}/{path.stem}" for path in Path("sorted").glob("[!.]*/*"))
    assert placed == ["blue/b", "novel/c", "novel/e", "red/a", "teal/d"]
    assert sorted(Path(row["path"]).stem for row in table("list.csv")) == ["d", "e"]
    assert (result.resumed, result.inherited, result.former_classes, result.novel) == (3, 3, {"blue": 1}, 2)
    assert "Kept 3 rows from before the model's update" in str(result) and "without --resume" in str(result)

    assert bdscreen.predict("new.onnx", "in", **options, refer="teal").resumed == 5
    assert table(out) == rows
    bdscreen.predict("new.onnx", "in", **options | {"resume": False})
    assert {row["model"] for row in table(out)} == {"mnext"} and not any(Path("sorted/blue").iterdir())


@pytest.mark.parametrize(("model_id", "is_kept"), [("mfirst", True), ("mcolors-int8-12ab", True), ("mcolors2", False)])
def test_only_an_ancestors_rows_are_kept(model_id, is_kept):
    bdscreen.predict(write_color_model("other.onnx", model_id=model_id), "in", out="rows.csv")
    if is_kept:
        assert bdscreen.predict("new.onnx", "in", out="rows.csv", resume=True).inherited == 4
    else:
        with pytest.raises(bdscreen.Error, match="another model, mcolors2"):
            bdscreen.predict("new.onnx", "in", out="rows.csv", resume=True)


def test_two_models_embeddings_are_never_mixed():
    options = {"out": "out/rows.csv", "embeddings": "out/e.npy", "resume": True, "scores": True}
    bdscreen.predict("old.onnx", "in", **options)
    before = contents(Path("out"))
    next_day()
    with pytest.raises(bdscreen.Error, match="two models' embeddings cannot be compared"):
        bdscreen.predict("new.onnx", "in", **options)
    assert contents(Path("out")) == before


@pytest.mark.parametrize(("output", "method"), [(ListFile, "finish"), (RowsToFile, "add")])
def test_a_stopped_jobs_images_reach_the_next_models_list(monkeypatch, output, method):
    write_image(Path("in/e.png"), (0, 0, 0), 6)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(output, method, lambda *_: 1 / 0)
        bdscreen.predict("old.onnx", "in", out="rows.csv", review="list.csv")
    bdscreen.predict("new.onnx", "in", out="rows.csv", review="list.csv", resume=True)
    assert [Path(row["path"]).stem for row in table("list.csv")] == ["e"]


def test_the_summary_tells_tonight_from_all_nights():
    bdscreen.predict("old.onnx", "in", out="rows.csv")
    write_image(Path("in/e.png"), DARK, 6)
    result = bdscreen.predict("old.onnx", "in", out="rows.csv", resume=True, max_novel_rate=0.5)
    lines = str(result).splitlines()
    assert lines[0] == "New in this job: 1 image: 0 known, 1 novel, 0 unreadable."
    assert lines[2].startswith("Flagged: 100.0% of the new images; calibration expects")
    assert "With earlier jobs: 5 images: 3 known, 2 novel, 0 unreadable. Flagged: 40.0%." in lines
    assert result.new.too_many_novel and not result.too_many_novel


def test_the_rate_limit_leaves_out_an_earlier_models_flags():
    assert bdscreen.predict("old.onnx", "in", out="rows.csv", max_novel_rate=0.1).too_many_novel
    write_image(Path("in/e.png"), DARK, 6)
    assert not bdscreen.predict("new.onnx", "in", out="rows.csv", resume=True, max_novel_rate=0.1).too_many_novel


def test_an_earlier_models_maps_and_flags_stay():
    write_part("parts/a.png", (0.25, 0.25))
    options = {"out": "rows.csv", "resume": True, "maps": "maps", "report": "page.html"}
    bdscreen.predict(write_spot_model("old.onnx"), "parts", **options)
    before = contents(Path("maps"))
    write_part("parts/b.png", (0.75, 0.75))
    updated = write_spot_model("new.onnx", model_id="mnext", provenance={"updated_from": ["mspots"]})
    bdscreen.predict(updated, "parts", **options)
    assert before.items() < contents(Path("maps")).items() and Path("maps/parts/b.png.png").exists()
    assert "parts/a.png" in Path("page.html").read_text(encoding="utf-8")
