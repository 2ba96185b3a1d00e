"""A narrow MobileNetV3 with random weights, in the files that timm publishes."""

import json

import numpy as np
from safetensors.numpy import save_file

WIDTH, HIDDEN = 8, 12
BLOCKS = [f"blocks.{stage}.{number}" for stage, count in enumerate([0, 2, 3, 4, 2, 3]) for number in range(count)]


def write_tiny_mobilenet(folder):
    generator, weights = np.random.default_rng(0), {}

    def convolution(name, norm, outputs, inputs, side=1):
        kernel = generator.normal(0, 1, (outputs, inputs, side, side)) / side / inputs**0.5
        weights[f"{name}.weight"] = kernel
        if norm:
            for part, center in {"weight": 1.2, "bias": 0.1, "running_mean": 0, "running_var": 1}.items():
                weights[f"{norm}.{part}"] = center + generator.normal(0, 0.1, outputs)
        else:
            weights[f"{name}.bias"] = 1 + generator.normal(0, 0.1, outputs)

    convolution("conv_stem", "bn1", WIDTH, 3, 3)
    convolution("blocks.0.0.conv_dw", "blocks.0.0.bn1", WIDTH, 1, 3)
    convolution("blocks.0.0.conv_pw", "blocks.0.0.bn2", WIDTH, WIDTH)
    for block in BLOCKS:
        convolution(f"{block}.conv_pw", f"{block}.bn1", HIDDEN, WIDTH)
        convolution(f"{block}.conv_dw", f"{block}.bn2", HIDDEN, 1, 5 if block.startswith("blocks.2") else 3)
        if block in ("blocks.2.0", "blocks.5.1"):
            convolution(f"{block}.se.conv_reduce", None, 4, HIDDEN)
            convolution(f"{block}.se.conv_expand", None, HIDDEN, 4)
        convolution(f"{block}.conv_pwl", f"{block}.bn3", WIDTH, HIDDEN)
    convolution("blocks.6.0.conv", "blocks.6.0.bn1", HIDDEN, WIDTH)
    convolution("conv_head", None, 4, HIDDEN)

    save_file({name: values.astype("float32") for name, values in weights.items()}, folder / "model.safetensors")
    config = {"architecture": "mobilenetv3_large_100", "pretrained_cfg": {"mean": [0.5] * 3, "std": [0.25] * 3}}
    (folder / "config.json").write_text(json.dumps(config))
    return folder
