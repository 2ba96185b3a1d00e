"""The pretrained ResNets of the timm library. Each model card states its own licence."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from bdkeras.backbones.family import HubFamily, Preprocessing
from bdkeras.runtime import keras


class TimmResNet(HubFamily):
    """ResNets of version 1 or 2, from 18 to 152 layers."""

    title = "one of timm's ResNets"
    keras_class = "ResNetBackbone"
    reads_preprocessor_file = False
    example_config: ClassVar = {"architecture": "resnet18", "pretrained_cfg": {"mean": [0.5] * 3, "std": [0.25] * 3}}

    def recognizes_config(self, config: Mapping[str, Any]) -> bool:
        """Go by timm's name of the architecture."""
        return config.get("architecture", "").startswith("resnet")

    def preprocessing(self, config: Mapping[str, Any], folder: Path) -> Preprocessing:
        """Return the normalisation, which timm keeps in config.json."""
        stated = config.get("pretrained_cfg", {})
        return Preprocessing(stated.get("mean"), stated.get("std"))

    def blocks(self, network: Any) -> list[list[Any]]:
        """Return the residual blocks without their batch norm: small batches of strong views would spoil it."""
        by_block: dict[str, list[Any]] = {}
        for layer in network.layers:
            if layer.name.startswith("stack") and not isinstance(layer, keras.layers.BatchNormalization):
                stack, block, _ = layer.name.split("_", maxsplit=2)  # As in `stack2_block1_2_conv`.
                by_block.setdefault(f"{stack}_{block}", []).append(layer)
        return list(by_block.values())


FAMILY = TimmResNet()
