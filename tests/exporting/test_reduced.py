"""`export --precision`."""

import shutil

import numpy as np
import onnx
import onnxruntime
import pytest

import bdkeras
from bdkeras.exporting import reduced
from bdscreen.model.file import ModelFile
from helpers import contents
from precisions import assert_close_to_fp32


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_a_convolutional_network(precision, run, task, tmp_path):
    assert_close_to_fp32(shutil.copytree(run, tmp_path / "run"), precision, task / "test")


def test_a_model_that_disagrees_is_refused_unless_forced(run, tmp_path, monkeypatch):
    def swapped(model):
        next(node for node in model.graph.node if node.op_type == "Sigmoid").op_type = "Neg"
        return model

    monkeypatch.setattr(reduced, "to_fp16", swapped)
    copy = shutil.copytree(run, tmp_path / "run")
    with pytest.raises(bdkeras.Error, match=r"under 97%.*--force"):
        bdkeras.export(copy, precision="fp16")
    assert contents(copy) == contents(run)
    assert bdkeras.info(bdkeras.export(copy, precision="fp16", force=True))["provenance"]["reduced"]["agreement"] < 0.97
    with pytest.raises(bdkeras.Error, match="--images"):
        bdkeras.export(copy, precision="int8", images=copy)
    with pytest.raises(bdkeras.UsageError, match="keeps a file of its own there"):
        bdkeras.export(copy, precision="int8", out=copy / "model.onnx")


def test_the_threshold_and_its_table_follow_a_shift_in_novelty(run):
    metadata = ModelFile(run).metadata
    metadata.calibration["known_novelty"] = [-3.0, 1.0]
    before = np.random.default_rng(0).permutation(np.linspace(-4, 4, 50))
    moved = reduced.recalibrated(metadata, before, 2 * before + 1)
    assert moved.threshold == pytest.approx(1) and moved.calibration["known_novelty"] == pytest.approx([-5, 3])


@pytest.mark.parametrize("opset", [17, 18, 21])
def test_a_transformer_s_products_are_quantised_in_any_opset(opset):
    generator, floats = np.random.default_rng(0), onnx.TensorProto.FLOAT
    weights, tokens = generator.normal(size=(16, 8)).astype("f4"), generator.normal(size=(2, 3, 16)).astype("f4")
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("MatMul", ["x", "weights"], ["embedding"], "product")],
        "one product",
        [onnx.helper.make_tensor_value_info("x", floats, tokens.shape)],
        [onnx.helper.make_tensor_value_info("embedding", floats, (2, 3, 8))],
        [onnx.numpy_helper.from_array(weights, "weights")],
    )
    model = onnx.helper.make_model_gen_version(graph, opset_imports=[onnx.helper.make_opsetid("", opset)])
    quantised = reduced.to_int8(model, tokens)
    assert "MatMulInteger" in [node.op_type for node in quantised.graph.node]
    (result,) = onnxruntime.InferenceSession(quantised.SerializeToString()).run(None, {"x": tokens})
    np.testing.assert_allclose(result, tokens @ weights, atol=0.2)


@pytest.mark.parametrize(
    ("changes", "images", "refused"), [(1, 20, False), (3, 20, True), (9, 300, False), (13, 300, True)]
)
def test_a_refusal_needs_evidence(changes, images, refused):
    assert reduced._disagrees(changes, images) == refused


def test_int8_is_compared_on_other_images_than_it_was_fitted_on(run, tmp_path, monkeypatch):
    fitted, compared, measure = set(), set(), reduced._measure
    monkeypatch.setattr(reduced, "to_int8", lambda model, images: fitted.update(map(bytes, images)) or model)
    monkeypatch.setattr(
        reduced, "_measure", lambda model, images: compared.update(map(bytes, images)) or measure(model, images)
    )
    bdkeras.export(shutil.copytree(run, tmp_path / "run"), precision="int8")
    assert len(compared) > len(fitted) > 0 and not fitted & compared
