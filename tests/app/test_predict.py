import csv
import io
import json
import os
import shutil
from pathlib import Path

import pytest

import bdkeras
from bdscreen.outputs.cells import as_text
from helpers import finish, invoke, start, without, write_image


def test_classes_keep_their_names(run, task):
    rows = [row for row in bdkeras.predict(run, task / "test").rows if "other" not in row.path]
    assert len(rows) == 15
    assert [row.closest_class for row in rows] == [Path(row.path).parent.name for row in rows]


def test_predict_needs_neither_tensorflow_nor_keras(run, task):
    result = finish(start("predict", run / "model.onnx", task / "test", before=without("tensorflow", "keras")))
    header, *rows = result.stdout.splitlines()
    assert header == "path,status,label,is_novel,novelty,closest_class,confidence,error,model"
    assert len(rows) == 20 and result.stderr.startswith("20 images: ")


def test_help_loads_nothing_heavy():
    result = finish(start("--help", before=without("tensorflow", "keras", "numpy", "onnxruntime", "pydantic", "rich")))
    assert result.returncode == 0 and "predict" in result.stdout


def test_the_threshold_decides_the_flag(run, task):
    novelties = sorted(row.novelty for row in bdkeras.predict(run, task / "test").rows)
    threshold = (novelties[11] + novelties[12]) / 2
    result = bdkeras.predict(run, task / "test", threshold=threshold)
    assert (result.novel, sum(result.known.values())) == (8, 12)
    for row in result.rows:
        assert row.is_novel == (row.novelty > threshold)
        assert row.label == ("novel" if row.is_novel else row.closest_class)


def test_every_image_file_gets_a_row_in_every_format(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    good = write_image(Path("=sum(1)") / "a, b.PNG")
    (good.parent / "cut.png").write_bytes(good.read_bytes()[:200])
    (good.parent / "notes.txt").write_text("no image")
    result = invoke("predict", run, good.parent)
    assert result.exit_code == 0 and "skipped 1 unreadable file" in result.stderr and "cut.png" in result.stderr
    ok, error = csv.DictReader(io.StringIO(result.stdout))
    assert ok["path"].startswith(".") and good.samefile(ok["path"]) and ok["is_novel"] in ("true", "false")
    assert (error["status"], error["novelty"], error["label"]) == ("error", "", "") and "truncated" in error["error"]
    for name in ("rows.csv", "rows.jsonl"):
        invoke("predict", run, good.parent, "--out", name)
    assert Path("rows.csv").read_bytes() == result.stdout_bytes
    rows = [json.loads(line) for line in Path("rows.jsonl").read_text().splitlines()]
    assert [row["novelty"] for row in rows] == [float(ok["novelty"]), None]


@pytest.mark.parametrize(
    ("name", "cell"), [("=1+1", "'=1+1"), ("@a", "'@a"), ("-1+a", "'-1+a"), ("-1", "-1"), ("a=", "a=")]
)
def test_names_are_no_formulas(name, cell):
    assert as_text(name) == cell


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")
def test_an_image_reached_twice_gets_one_row(run, tmp_path):
    image = write_image(tmp_path / "a" / "0.png")
    (tmp_path / "a" / "up").symlink_to(tmp_path)
    for inputs in (tmp_path, [tmp_path, image], [image, image, tmp_path]):
        assert len(bdkeras.predict(run, inputs).rows) == 1


def test_a_result_does_not_depend_on_its_batch(run, task):
    together = bdkeras.predict(run, task / "test").rows
    assert [bdkeras.predict(run, row.path).rows[0] for row in together[::4]] == together[::4]


def test_info_reads_a_lone_onnx_file(run, tmp_path):
    shutil.copy(run / "model.onnx", tmp_path / "lone.onnx")
    result = finish(start("info", tmp_path / "lone.onnx", "--json", before=without("tensorflow", "keras")))
    described = json.loads(result.stdout)
    assert (described["class_names"], described["format_version"]) == (["1", "2", "10"], 1)
    assert described["model_id"] == bdkeras.info(run)["model_id"]
