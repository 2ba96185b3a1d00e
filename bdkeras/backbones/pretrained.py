"""Finding pretrained weights, on Hugging Face or in a folder, and what their authors say about their input."""

import hashlib
import json
import logging
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bdkeras.backbones.base import IMAGENET_DEVIATION, IMAGENET_MEAN
from bdscreen.console import say
from bdscreen.errors import Error, UsageError

ALIASES = {f"dinov2-{size}": f"hf://facebook/dinov2-{size}" for size in ("small", "base", "large")}
CONFIG, WEIGHTS, PREPROCESSOR = "config.json", "model.safetensors", "preprocessor_config.json"
IMAGE_SIZE = 224


@dataclass(frozen=True)
class Pretrained:
    """`patch_size` is None for a convolutional network. `digest` covers the weights and the preprocessing."""

    folder: Path
    patch_size: int | None
    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    digest: str


def is_pretrained(name: str) -> bool:
    return name in ALIASES or name.startswith("hf://") or (Path(name) / CONFIG).is_file()


def find_weights(name: str, image_size: int) -> Pretrained:
    source = ALIASES.get(name, name)
    folder = _downloaded(source.removeprefix("hf://")) if source.startswith("hf://") else Path(source).absolute()
    try:
        config = json.loads((folder / CONFIG).read_bytes())
        if config.get("model_type") in ("dinov2", "dinov2_with_registers"):
            stated = json.loads((folder / PREPROCESSOR).read_bytes()) if (folder / PREPROCESSOR).exists() else {}
            patch_size, mean, deviation = config["patch_size"], stated.get("image_mean"), stated.get("image_std")
        elif config.get("architecture", "").startswith("resnet"):
            stated = config.get("pretrained_cfg", {})
            patch_size, mean, deviation = None, stated.get("mean"), stated.get("std")
        else:
            raise UsageError(f"'{name}' is not a supported backbone: it must be a DINOv2 or one of timm's ResNets.")
    except (ValueError, KeyError, AttributeError) as error:
        raise Error(f"The configuration of the backbone in {folder} is damaged.") from error
    if not (folder / WEIGHTS).is_file():
        raise UsageError(f"The backbone folder {folder} lacks {WEIGHTS}.")
    if patch_size and image_size % patch_size:
        raise UsageError(f"With {name}, data.image_size must be a multiple of {patch_size}, such as {IMAGE_SIZE}.")
    mean, deviation = tuple(mean or IMAGENET_MEAN), tuple(deviation or IMAGENET_DEVIATION)
    with (folder / WEIGHTS).open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    digest.update(json.dumps([config, mean, deviation], sort_keys=True).encode())
    return Pretrained(folder, patch_size, mean, deviation, digest.hexdigest()[:16])


def _downloaded(repository: str) -> Path:
    """The network is asked only if Hugging Face's cache lacks the model."""
    import huggingface_hub
    from huggingface_hub import errors

    cached = (
        [huggingface_hub.try_to_load_from_cache(repository, file) for file in (CONFIG, WEIGHTS)]
        if "/" in repository
        else []
    )
    if cached and all(isinstance(path, str) for path in cached):
        return Path(str(cached[0])).parent
    say(f"Downloading {repository} from Hugging Face, once.")
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        if "model_type" in Path(huggingface_hub.hf_hub_download(repository, CONFIG)).read_text(encoding="utf-8"):
            with suppress(errors.EntryNotFoundError):
                huggingface_hub.hf_hub_download(repository, PREPROCESSOR)
        return Path(huggingface_hub.hf_hub_download(repository, WEIGHTS)).parent
    except Exception as error:  # The hub's errors, and those of its HTTP client.
        raise Error(
            f"Could not download {repository}: there is no network, or no such model with {WEIGHTS} "
            f"({type(error).__name__}). Copy the weights to a folder and pass --backbone FOLDER (see "
            "docs/backbones.md), or train from scratch with `bdkeras fit cpu`."
        ) from error
