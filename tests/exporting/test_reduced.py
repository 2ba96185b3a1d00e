"""`export --precision`."""

import shutil

import numpy as np
import onnx
import onnx.parser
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
    def swapped(model, _):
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


def encoder_of(operator, weights):
    """Return a model from an `image` of 4 x 4 pixels to `tokens`, and on to an `embedding`."""
    text = f"""<ir_version: 8, opset_import: ["": 17]>
    encoder (uint8[N, 4, 4, 3] image) => (float[N, 700] embedding) <int64[4] sides = {{0, 48, 1, 1}}> {{
        pixels = Cast<to = 1>(image)
        x = {"Reshape(pixels, sides)" if operator == "Conv" else "Flatten(pixels)"}
        [layer] tokens = {operator}(x, weights)
        embedding = Flatten(tokens)
    }}"""
    model = onnx.parser.parse_model(text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights.astype("f4"), "weights"))
    return model


def embedded(model, images):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(["embedding"], {"image": images})[0]


def test_a_pretrained_convolutional_backbone_is_quantised():
    generator = np.random.default_rng(0)
    model, images = (
        encoder_of("Conv", generator.normal(size=(700, 48, 1, 1))),
        generator.integers(256, size=(9, 4, 4, 3), dtype="u1"),
    )
    expected = embedded(model, images)
    np.testing.assert_allclose(embedded(reduced.to_int8(model, images), images), expected, atol=0.1 * expected.std())


@pytest.mark.parametrize("operator", ["Conv", "MatMul"])
def test_int8_weights_keep_the_channels_whose_weights_are_all_small(operator):
    generator = np.random.default_rng(0)
    weights = generator.normal(size=(48, 700)) * np.geomspace(1, 1000, 700)
    weights[0], weights[1], weights[:, 0] = 1000 * weights[0], 0, 0
    images = generator.integers(256, size=(9, 4, 4, 3), dtype="u1")
    images[:, 0, 0, 0] = 0  # The large weights add nothing.
    model = encoder_of(operator, weights.T[..., None, None] if operator == "Conv" else weights)
    expected, size = embedded(model, images), model.ByteSize()
    small = reduced.to_int8(model, images, weights_only=True)
    onnx.checker.check_model(small, full_check=True)
    errors = np.abs(embedded(small, images) - expected)[:, 1:] / expected.std(axis=0)[1:]
    assert np.median(errors) < 0.1 and small.ByteSize() < 0.35 * size


@pytest.mark.parametrize(
    ("changes", "images", "refused"), [(1, 20, False), (3, 20, True), (9, 300, False), (13, 300, True)]
)
def test_a_refusal_needs_evidence(changes, images, refused):
    assert reduced._disagrees(changes, images) == refused


def test_int8_is_compared_on_other_images_than_it_was_fitted_on(run, tmp_path, monkeypatch):
    fitted, compared, measure = set(), set(), reduced._measure
    monkeypatch.setattr(reduced, "to_int8", lambda model, images, _: fitted.update(map(bytes, images)) or model)
    monkeypatch.setattr(
        reduced, "_measure", lambda model, images: compared.update(map(bytes, images)) or measure(model, images)
    )
    bdkeras.export(shutil.copytree(run, tmp_path / "run"), precision="int8")
    assert len(compared) > len(fitted) > 0 and not fitted & compared
