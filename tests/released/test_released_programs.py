"""Programs written against a release must keep working. Add to these; bend them only by the changelog's steps."""

import csv
import io
import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

import bdkeras
import bdkeras.layers
import bdscreen
from bdkeras.methods import METHODS
from helpers import invoke
from places import RELEASE
from releases import RELEASES, stored, stored_runs, work_in_a_copy
from surface import public_surface, resolve

RUNS = stored_runs("f52c1f0")
REMOVED_SETTINGS = {"frozen.features", "frozen.views"}  # As the changelog says.
SMALL = RUNS["scratch"]["arguments"]["settings"]
SMALL_FLAGS = [word for key, value in SMALL.items() for word in ("--set", f"{key}={value}")]
SPLIT = "method: supervised\ndata.split: {known: 3, labels_per_class: 2}\nbenchmark: {cases: {one: {}, two: {}}}"
COLUMNS = ["path", "status", "label", "is_novel", "novelty", "closest_class", "confidence", "error", "model"]
FIGURES = {"inlier_accuracy", "overall_accuracy", "balanced_accuracy", "geometric_mean", "minority_accuracy", "auroc"}
FIGURES |= {"fpr95", "novel_recall", "false_flag_rate", "class_recall", "known_images", "novel_images", "threshold"}
FIGURES |= {"novel_classes", "unreadable", "model"}

pytestmark = pytest.mark.usefixtures("tiny_backbone")


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    work_in_a_copy("f52c1f0", tmp_path, monkeypatch)


@pytest.fixture
def data_set():
    for part in ("train", "test"):
        shutil.copytree("task/test", f"set/{part}")
    Path("split.yaml").write_text(SPLIT)


def succeeds(line, *more):
    result = invoke(*line.split(), *more)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def surface_of(release):
    parts = stored(release, "surface").items()
    return {name: {key: part[key] for key in part if key not in REMOVED_SETTINGS} for name, part in parts}


def test_every_released_argument_flag_variant_and_default_is_still_there():
    now = public_surface()
    now |= {name: now[name.removesuffix(", pretrained")] | part for name, part in now.items()}  # It lists only changes.
    for surface in map(surface_of, RELEASES):
        surface["recipe digits"]["bdmatch.confidence_threshold"] = 0.99  # The changelog tells of this one.
        assert {name: {key: now[name].get(key, "gone") for key in part} for name, part in surface.items()} == surface


@pytest.mark.parametrize("release", RELEASES)
def test_every_released_settings_key_can_be_set(release):
    for name, released in surface_of(release).items():
        if name.startswith("recipe") or (name.startswith("settings") and "pretrained" not in name):
            settings = resolve(None, released)
            assert settings.method == released["method"] and settings == resolve(None, settings.as_recipe())


def test_the_functions(data_set):
    described = bdkeras.fit(
        "digits",
        out="run",
        labeled=["task/labeled"],
        unlabeled=["task/unlabeled"],
        val="task/test",
        data=None,
        method="fixmatch",
        backbone="tiny",
        finetune=False,
        augment=["no-flip"],
        steps=2,
        time_limit=None,
        seed=1,
        settings=SMALL,
        overwrite=True,
    )
    assert described == bdkeras.info("run") and described.keys() >= RUNS["scratch"]["info"].keys()
    assert described["provenance"].keys() >= RUNS["scratch"]["info"]["provenance"].keys()
    assert described["calibration"].keys() >= RUNS["frozen"]["info"]["calibration"].keys()
    assert bdkeras.evaluate(model="run", test_dir="task/test", report="e.html", keep_known=0.8).keys() >= FIGURES
    assert bdkeras.evaluate("run", "task/test", threshold=1e6)["false_flag_rate"] == 0
    assert bdkeras.calibrate(model="run", known_dir="task/test", keep_known=0.5, out="c.onnx")["status"] == "finished"
    arguments = {"format": "onnx", "precision": "int8", "out": "8.onnx", "images": "task/unlabeled", "force": True}
    assert bdkeras.export(run="run", **arguments) == Path("8.onnx")
    assert bdkeras.cache(clear=False).keys() >= {"path", "bytes"}
    table = bdkeras.benchmark(
        recipe="split.yaml",
        out="table",
        methods=["supervised"],
        cases=["one"],
        seeds=[4],
        data="set",
        backbone="tiny",
        steps=2,
        time_limit=None,
        settings=SMALL,
        keep_models=False,
        overwrite=True,
    )
    assert table["rows"] and "supervised" in table["markdown"] and table["failed"] == []
    with pytest.raises(bdkeras.UsageError):
        bdkeras.demo(directory="task")
    assert issubclass(bdkeras.UsageError, bdkeras.Error) and bdkeras.Error is bdscreen.Error


def test_predict_from_python():
    options = {"resume": True, "report": "r.html", "sort_into": "sorted", "copy": True, "embeddings": "e.npy"}
    options |= {"keep_known": 0.8, "max_novel_rate": 1.0, "device": "cpu", "shard": "1/1", "engine": "local"}
    result = bdkeras.predict(model="frozen", inputs=["task/test"], out="rows.jsonl", **options)
    assert isinstance(result, bdscreen.Screening) and result.novel + sum(result.known.values()) == 12
    assert result.novel_rate == result.novel / 12 and not result.too_many_novel and "12 images" in str(result)
    assert list(json.loads(Path("rows.jsonl").read_text().splitlines()[0])) == COLUMNS
    assert np.load("e.npy").shape == (12, 16) and len(list(Path("sorted").rglob("*.png"))) == 12
    bdscreen.predict("frozen", "task/test", out=(stream := io.StringIO()), threshold=-1e6)
    assert {row["label"] for row in csv.DictReader(io.StringIO(stream.getvalue()))} == {"novel"}
    assert isinstance(bdscreen.predict("frozen/model.onnx", "task/test/*/0.png").rows[0], bdscreen.Prediction)


def test_the_commands(data_set):
    fit = "fit split.yaml --data set --out run --backbone tiny --method supervised --augment no-flip --seed 1"
    assert "supervised with tiny" in succeeds(f"{fit} --steps 2 --time-limit 1h --overwrite", *SMALL_FLAGS)
    folders = ("--labeled", "task/labeled", "--unlabeled", "task/unlabeled", "--val", "task/test")
    refused = invoke("fit", "cpu", *folders, "--finetune", "--out", "other")
    assert refused.exit_code == 2 and "pretrained backbone" in refused.stderr
    assert json.loads(succeeds("info frozen --json")).items() >= RUNS["frozen"]["info"].items()
    assert json.loads(succeeds("evaluate frozen task/test --json --keep-known 0.8 --report e.html")).keys() >= FIGURES
    assert "AUROC" in succeeds("evaluate frozen task/test --threshold 0")
    assert "50.0%" in succeeds("calibrate frozen task/test --keep-known 0.5 --out c.onnx")
    assert succeeds("export run --format onnx --precision fp16 --out h.onnx --images task/test --force") == "h.onnx\n"
    predict = "predict frozen task/test --device cpu --shard 1/1 --engine local"
    assert succeeds(predict).splitlines()[0].split(",") == COLUMNS
    succeeds(f"{predict} --out r.csv --resume --report r.html --sort-into s --copy --embeddings e.npy --keep-known 0.8")
    assert invoke(*f"{predict} --threshold -99 --max-novel-rate 0.5".split()).exit_code == 3
    benchmark = "benchmark split.yaml --out table --methods supervised --cases two --seeds 4 --data set --backbone tiny"
    assert "supervised" in succeeds(f"{benchmark} --steps 2 --keep-models --overwrite", *SMALL_FLAGS)
    assert len(list(Path("table").rglob("model.onnx"))) == 1
    assert succeeds("cache --clear").endswith(": 0 MB\n")
    assert invoke("demo", "task").exit_code == 2


def test_the_layers_and_a_run_s_keras_model():
    attention = bdkeras.layers.LabelSpecificAttention(num_classes=3, num_heads=2, project_queries=True)
    features, maps = attention(np.ones((2, 4, 5, 8), np.float32))
    logits = bdkeras.layers.TwinHeads(3, standard_group=True, paired_units=True, kernel_initializer="ones")(features)
    assert maps.shape == (2, 3, 4, 5) and logits["balanced"].shape == logits["standard"].shape == (2, 3)
    outputs = keras.saving.load_model("frozen/model.keras")(np.load("frozen/samples.npy"))
    assert outputs.keys() >= {"scores", "novelty", "embedding", "attention"}


def test_the_example_method_of_the_release_s_docs(monkeypatch):
    program = (RELEASE / "example_method.txt").read_text()
    steps = {"bdkeras.section": "bdkeras.settings.section", "Lesson": "LossTerms", "hardened": "one_hot_argmax"}
    for old, new in (steps | {"lesson": "loss_terms"}).items():  # The changelog's steps.
        program = program.replace(old, new)
    exec(program, names := {})
    monkeypatch.setitem(METHODS, "follower", names["Follower"])
    settings = SMALL | {"follower.decay": 0.9}
    bdkeras.fit(out="run", **RUNS["scratch"]["arguments"] | {"method": "follower", "settings": settings})
    last = json.loads(Path("run/metrics.jsonl").read_text().splitlines()[-1])
    assert last["supervised"] > 0 and last["consistency"] > 0 and 0 < last["accepted"] < 1
