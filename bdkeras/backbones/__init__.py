"""Backbones by name: networks that train from scratch, and the families of pretrained ones.

A name is built in, or else a path. Built-in names come first, so a folder that is called `resnet18` changes nothing;
it can be given as `./resnet18`. Nothing here imports Keras.
"""

import re
from functools import partial
from pathlib import Path
from typing import Any

from bdkeras.backbones import registry
from bdkeras.backbones.base import Backbone
from bdkeras.backbones.family import (
    IMAGE_SIZE,
    EncoderOptions,
    Family,
    HubFamily,
    Preprocessing,
    Pretrained,
    TransformerFamily,
)
from bdkeras.backbones.from_keras_cv import PREFIX, keras_cv_backbone, load_keras_cv, require_keras_cv
from bdkeras.backbones.pretrained import file_family, holds_weights, is_on_hub
from bdkeras.backbones.resnet import resnet18
from bdkeras.backbones.wide_resnet import wide_resnet
from bdscreen.common.errors import UsageError

__all__ = [
    "Backbone",
    "EncoderOptions",
    "Family",
    "HubFamily",
    "Preprocessing",
    "Pretrained",
    "TransformerFamily",
    "register_backbone",
]

BUILT_IN = {"resnet18": Backbone(resnet18, image_size=224, batch_norm_momentum=0.9)}
WIDE_RESNET = re.compile(r"wrn-(\d+)-([1-9]\d*)")
_names_of_users: set[str] = set()


def register_backbone(name: str, backbone: Backbone | Family) -> None:
    """Add a backbone from outside the package. Registering a name again replaces it, unless it is built in.

    Args:
        name: For a `Backbone`, what `--backbone` calls it. A family is recognised by its weights and its aliases, and
            this only tells it from the other families.
        backbone: A network that trains from scratch, or a family of pretrained ones.
    """
    if isinstance(backbone, Family):
        registry.add_family(name, backbone)
        return
    if not isinstance(backbone, Backbone):
        raise UsageError(f"register_backbone takes an instance of Backbone or of a Family, and got {backbone!r}.")
    if _is_built_in(name) and name not in _names_of_users:
        raise UsageError(f"The backbone '{name}' is built in. Register yours under another name.")
    _names_of_users.add(name)
    BUILT_IN[name] = backbone


def find_backbone(name: str, **wrn_settings: Any) -> Backbone:
    """Return the network that trains from scratch under this name. Only a wide ResNet reads `wrn_settings`."""
    if name in BUILT_IN:
        return BUILT_IN[name]
    if name.startswith(PREFIX):
        require_keras_cv()
        layers = partial(keras_cv_backbone, name=name.removeprefix(PREFIX))
        return Backbone(layers, image_size=224, batch_norm_momentum=0.9)
    if match := WIDE_RESNET.fullmatch(name):
        depth, width = int(match[1]), int(match[2])
        if depth < 10 or (depth - 4) % 6:
            raise UsageError(f"There is no '{name}': the depth of a wide ResNet is 10, 16, 22, 28, and so on.")
        layers = partial(wide_resnet, depth=depth, width=width, **wrn_settings)
        return Backbone(layers, image_size=32, batch_norm_momentum=0.999)
    raise UsageError(
        f"Unknown backbone '{name}'; choose dinov2-small, an hf:// name, a folder with config.json or an .onnx "
        f"file (pretrained), or {', '.join(BUILT_IN)}, wrn-DEPTH-WIDTH such as wrn-28-2, or keras-cv:NAME (from "
        "scratch)."
    )


def is_pretrained(name: str) -> bool:
    """Return whether the name stands for pretrained weights, on Hugging Face or on disk."""
    return not _is_from_scratch(name) and (is_on_hub(name) or holds_weights(Path(name)))


def default_image_size(name: str) -> int:
    """Return the side of the backbone's input, for a run that does not set one. It downloads nothing."""
    if not is_pretrained(name):
        return find_backbone(name).image_size
    return family.image_size(Path(name).absolute()) if (family := file_family(name)) else IMAGE_SIZE


def name_from_folder(name: str, folder: Path) -> str:
    """Return the name that means here what `name` means in `folder`, as for a recipe that lies there."""
    if _is_built_in(name) or not holds_weights(folder / name):
        return name
    path = str(folder / name)
    return f"./{path}" if _is_built_in(path) else path  # pathlib drops a leading "./".


def absolute_name(name: str) -> str:
    """Return a name that means the same backbone from any working directory."""
    if name.startswith(PREFIX) and name.endswith(".json"):
        return PREFIX + str(Path(name.removeprefix(PREFIX)).absolute())
    return name_from_folder(name, Path.cwd())


def name_without_path(name: str) -> str:
    """Return the name to write in a model file, which travels and should not tell its owner's folders."""
    if name.startswith(PREFIX):
        return re.sub(r":.*[/\\]", ":", name)
    return name if _is_built_in(name) else Path(name).absolute().name


def import_layers_of(name: str) -> None:
    """Import the library that a saved model with this backbone needs in order to load."""
    if name.startswith(PREFIX):
        load_keras_cv()


def _is_from_scratch(name: str) -> bool:
    return name in BUILT_IN or name.startswith(PREFIX) or bool(WIDE_RESNET.fullmatch(name))


def _is_built_in(name: str) -> bool:
    return _is_from_scratch(name) or is_on_hub(name)
