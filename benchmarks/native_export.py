"""A run's ONNX graph beside PyTorch's own export of dinov2-small: python benchmarks/native_export.py RUN/model.onnx

It needs PyTorch, transformers, onnx and onnxruntime, and not bdkeras.
"""

import io
import sys
from statistics import median
from time import process_time

import numpy as np
import onnxruntime
import torch
from transformers import AutoModel

if __name__ == "__main__":
    network, native = AutoModel.from_pretrained("facebook/dinov2-small").eval(), io.BytesIO()
    torch.onnx.export(network, (torch.zeros(1, 3, 224, 224),), native, input_names=["image"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    images = np.random.default_rng(0).integers(0, 256, (1, 224, 224, 3), dtype=np.uint8)
    rivals = {
        "bdkeras": (onnxruntime.InferenceSession(sys.argv[1], options), images),
        "PyTorch's export": (
            onnxruntime.InferenceSession(native.getvalue(), options),
            images.transpose(0, 3, 1, 2) / np.float32(255),
        ),
    }
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(21):
        for name, (session, inputs) in rivals.items():
            began = process_time()
            session.run(None, {"image": inputs})
            times[name].append(process_time() - began)
    for name, seconds in times.items():
        print(f"{name}: {1000 * median(seconds):.0f} ms an image on one core")
