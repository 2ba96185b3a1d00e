"""A two-block DINOv2 with random weights, in the files that Hugging Face serves."""

import json

import numpy as np
from safetensors.numpy import load_file, save_file

WIDTH, PATCH, SIZE = 64, 4, 16
MEAN, DEVIATION = [0.5, 0.4, 0.3], [0.2, 0.25, 0.3]


def write_tiny_dinov2(folder, size=SIZE, patch=PATCH, **changes):
    config = {"model_type": "dinov2", "hidden_size": WIDTH, "patch_size": patch, "image_size": size, "mlp_ratio": 1}
    config |= {"num_hidden_layers": 2, "num_attention_heads": 2, "layerscale_value": 1.0, "use_swiglu_ffn": False}
    config |= {"hidden_dropout_prob": 0.0, "drop_path_rate": 0.0} | changes
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": MEAN, "image_std": DEVIATION}))

    shapes = {
        "embeddings.cls_token": (1, 1, WIDTH),
        "embeddings.mask_token": (1, WIDTH),
        "embeddings.position_embeddings": (1, 1 + (size // patch) ** 2, WIDTH),
        "embeddings.patch_embeddings.projection.weight": (WIDTH, 3, patch, patch),
        "embeddings.patch_embeddings.projection.bias": (WIDTH,),
    }
    norms, ones = ["layernorm"], []
    for block in (f"encoder.layer.{number}" for number in range(2)):
        attention = [f"attention.attention.{part}" for part in ("query", "key", "value")]
        for dense in (*attention, "attention.output.dense", "mlp.fc1", "mlp.fc2"):
            shapes |= {f"{block}.{dense}.weight": (WIDTH, WIDTH), f"{block}.{dense}.bias": (WIDTH,)}
        norms += [f"{block}.norm1", f"{block}.norm2"]
        ones += [f"{block}.layer_scale1.lambda1", f"{block}.layer_scale2.lambda1"]
    shapes |= {f"{norm}.bias": (WIDTH,) for norm in norms}
    generator = np.random.default_rng(0)
    weights = {name: generator.normal(0, 0.1, shape).astype("float32") for name, shape in shapes.items()}
    weights |= {name: np.ones(WIDTH, "float32") for name in [*ones, *(f"{norm}.weight" for norm in norms)]}
    save_file(weights, folder / "model.safetensors")
    return folder


def shard(folder):
    """Replace the folder's model.safetensors with two shards and their index, as transformers writes them."""
    weights = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    files = {name: f"model-0000{1 + place % 2}-of-00002.safetensors" for place, name in enumerate(weights)}
    for file in set(files.values()):
        save_file({name: weights[name] for name in weights if files[name] == file}, folder / file)
    index = {"metadata": {"total_size": sum(weight.nbytes for weight in weights.values())}, "weight_map": files}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    return folder
