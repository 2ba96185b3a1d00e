"""The ONNX export."""

from functools import partial
from pathlib import Path

import keras
import onnx
import onnxruntime
import tensorflow as tf
import tf2onnx

from bdkeras.exporting.signature import input_spec, output_names, serving_function
from bdkeras.exporting.verification import verify
from bdscreen import __version__
from bdscreen.files import replacing
from bdscreen.metadata import ONNX_KEY, Metadata
from bdscreen.model_file import Outputs, open_session
from bdscreen.reading import Pixels

OPSET = 17


def convert(classifier: keras.Model) -> onnx.ModelProto:
    signature = [input_spec(classifier)]
    function = tf.function(serving_function(classifier), input_signature=signature, autograph=False)
    model, _ = tf2onnx.convert.from_function(function, input_signature=signature, opset=OPSET)
    outputs = {output.name: output for output in model.graph.output}
    del model.graph.output[:]
    for name in output_names(classifier):
        shape = ["N", *classifier.output[name].shape[1:]]
        model.graph.output.append(onnx.helper.make_tensor_value_info(outputs[name].name, onnx.TensorProto.FLOAT, shape))
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "N"
    return model


def write_onnx(classifier: keras.Model, metadata: Metadata, samples: Pixels, path: Path) -> float:
    """`path` changes only once the new file has passed verification. Returns the largest difference."""
    model = convert(classifier)
    model.producer_name, model.producer_version = "bdkeras", __version__
    onnx.helper.set_model_props(model, {ONNX_KEY: metadata.to_json()})
    with replacing(path) as temporary:
        temporary.write_bytes(model.SerializeToString())
        return verify(classifier, partial(_run, open_session(temporary, cpu_only=True)), samples)


def _run(session: onnxruntime.InferenceSession, images: Pixels) -> Outputs:
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, {"image": images}), strict=True))
