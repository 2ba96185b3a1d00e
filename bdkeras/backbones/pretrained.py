"""Finding pretrained weights, on Hugging Face or on disk."""

from pathlib import Path

from bdkeras.backbones import registry
from bdkeras.backbones.family import CONFIG, EncoderOptions, Family, Pretrained
from bdkeras.backbones.hub import HUB_PREFIX, HubModel
from bdscreen.common.console import warn
from bdscreen.common.errors import Error, UsageError


def is_on_hub(name: str) -> bool:
    """Return whether the name is an `hf://` name, or an alias of one."""
    return name.startswith(HUB_PREFIX) or name in registry.aliases()


def holds_weights(path: Path) -> bool:
    """Return whether the path looks like a pretrained backbone, of a known family or not."""
    return (path / CONFIG).is_file() or registry.family_of_file(path) is not None


def file_family(name: str) -> Family | None:
    """Return the family of a pretrained backbone that is a single file, such as an ONNX encoder. It reads nothing."""
    return None if is_on_hub(name) else registry.family_of_file(Path(name))


def find_weights(name: str, image_size: int, options: EncoderOptions | None = None) -> Pretrained:
    """Return the weights of a pretrained backbone, downloading them if need be."""
    source = registry.aliases().get(name, name)
    path = _from_hub(name) if is_on_hub(source) else Path(source).absolute()
    try:
        if family := registry.family_of_weights(path):
            return family.describe(path, image_size, options or EncoderOptions())
    except (ValueError, KeyError, AttributeError) as error:
        raise Error(f"The configuration of the backbone in {path} is damaged.") from error
    *titles, last = (family.title for family in registry.all_families().values())
    raise UsageError(f"'{name}' is not a supported backbone: it must be {', '.join(titles)} or {last}.")


def _from_hub(name: str) -> Path:
    """Return the folder, in Hugging Face's cache, of an `hf://` name or an alias."""
    model = HubModel.named(registry.aliases().get(name, name))
    try:
        return model.downloaded()
    except Error:
        # A machine that was stocked with `hf download` and then cut off has the main branch, wherever that then was.
        if name not in registry.aliases() or not (folder := HubModel(model.repository).cached()):
            raise
    warn(f"{name} is pinned to commit {model.revision}, which could not be fetched. Using the cached {folder.name}.")
    return folder
