"""A student's file: at a lower precision, and on an image that comes alone."""

import shutil

import numpy as np
import onnx
import pytest

import bdkeras
import bdscreen
from bdscreen.model import file
from bdscreen.model.file import ModelFile
from helpers import invoke
from tiny_dinov2 import SIZE, write_tiny_dinov2
from tiny_mobilenet import write_tiny_mobilenet


@pytest.fixture(scope="module")
def student(task, tmp_path_factory):
    folder = tmp_path_factory.mktemp("student")
    settings = {"data.image_size": SIZE, "frozen.grid": 2, "novelty.folds": 2, "steps": 20, "student.enabled": True}
    network = write_tiny_mobilenet(tmp_path_factory.mktemp("network"))
    settings |= {"student.network": str(network), "student.image_size": 64, "student.steps": 0}
    teacher = str(write_tiny_dinov2(tmp_path_factory.mktemp("teacher")))
    bdkeras.fit(labeled=task / "labeled", unlabeled=task / "unlabeled", out=folder, backbone=teacher, settings=settings)
    return folder


@pytest.mark.parametrize(("precision", "bytes_saved_a_weight"), [("fp16", 2), ("int8", 3)])
def test_only_the_file_shrinks(student, task, tmp_path, monkeypatch, precision, bytes_saved_a_weight):
    run = shutil.copytree(student, tmp_path / "run")
    result, path = invoke("export", run, "--precision", precision), run / f"model-{precision}.onnx"
    assert result.exit_code == 0 and "Speed      unchanged" in result.stderr and "images/s" not in result.stderr
    full, small = onnx.load(run / "model.onnx"), onnx.load(path)
    largest = max(np.prod(each.dims) for each in full.graph.initializer if each.name.startswith("encoder/"))
    assert full.graph.ByteSize() - small.graph.ByteSize() > 0.9 * bytes_saved_a_weight * largest
    assert not any("Quantize" in node.op_type for node in small.graph.node)
    before, after = (bdkeras.predict(model, task / "test").rows for model in (run, path))
    assert np.mean([a.label == b.label for a, b in zip(before, after, strict=True)]) >= 0.97

    moved = []
    monkeypatch.setattr(file, "gpu_session", lambda path: moved.append(path) or file.open_session(path))
    ModelFile(path)
    assert moved == [path]  # Other int8 models stay on the CPU.


def test_each_image_runs_alone(student, task, monkeypatch):
    sizes, run = set(), ModelFile.run
    monkeypatch.setattr(
        ModelFile, "run", lambda model, images, *rest: sizes.add(len(images)) or run(model, images, *rest)
    )
    together = bdkeras.predict(student, task / "test", device="cpu", scores=True).rows
    predictor = bdscreen.Predictor(student, device="cpu")
    assert [predictor.predict(row.path)[0] for row in together] == together and sizes == {1}
