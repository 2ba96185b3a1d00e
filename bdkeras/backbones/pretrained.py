"""Finding pretrained weights, on Hugging Face or on disk."""

import logging
from contextlib import suppress
from pathlib import Path

from bdkeras.backbones import registry
from bdkeras.backbones.family import CONFIG, IMAGE_SIZE, PREPROCESSOR, WEIGHTS, EncoderOptions, Pretrained
from bdscreen.console import say
from bdscreen.errors import Error, UsageError

HUB_PREFIX = "hf://"


def is_on_hub(name: str) -> bool:
    """Return whether the name is an `hf://` name, or an alias of one."""
    return name.startswith(HUB_PREFIX) or name in registry.aliases()


def holds_weights(path: Path) -> bool:
    """Return whether the path looks like a pretrained backbone, of a known family or not."""
    return (path / CONFIG).is_file() or registry.family_of_file(path) is not None


def is_encoder_file(name: str) -> bool:
    """Return whether a pretrained backbone's name is that of a single file, such as an ONNX encoder."""
    return not is_on_hub(name) and registry.family_of_file(Path(name)) is not None


def pretrained_image_size(name: str) -> int:
    """Return the side of a pretrained backbone's input, for a run that does not set one. It downloads nothing."""
    path = Path(name).absolute()
    family = None if is_on_hub(name) else registry.family_of_file(path)
    return family.image_size(path) if family else IMAGE_SIZE


def find_weights(name: str, image_size: int, options: EncoderOptions | None = None) -> Pretrained:
    """Return the weights of a pretrained backbone, downloading them if need be."""
    source = registry.aliases().get(name, name)
    path = _downloaded(source.removeprefix(HUB_PREFIX)) if is_on_hub(source) else Path(source).absolute()
    try:
        if family := registry.family_of_weights(path):
            return family.describe(path, image_size, options or EncoderOptions())
    except (ValueError, KeyError, AttributeError) as error:
        raise Error(f"The configuration of the backbone in {path} is damaged.") from error
    *titles, last = (family.title for family in registry.all_families().values())
    raise UsageError(f"'{name}' is not a supported backbone: it must be {', '.join(titles)} or {last}.")


def _downloaded(repository: str) -> Path:
    """Return the repository's folder in Hugging Face's cache. The network is asked only if the cache lacks it."""
    import huggingface_hub
    from huggingface_hub import errors

    if folder := _in_hub_cache(repository):
        return folder
    say(f"Downloading {repository} from Hugging Face, once.")
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        config = Path(huggingface_hub.hf_hub_download(repository, CONFIG))
        if "model_type" in config.read_text(encoding="utf-8"):  # timm's models have no preprocessor file.
            with suppress(errors.EntryNotFoundError):
                huggingface_hub.hf_hub_download(repository, PREPROCESSOR)
        return Path(huggingface_hub.hf_hub_download(repository, WEIGHTS)).parent
    except errors.GatedRepoError as error:
        raise Error(
            f"{repository} is gated. Accept its licence at https://huggingface.co/{repository}, wait for access, and "
            "run `hf auth login`."
        ) from error
    except Exception as error:  # The hub's errors, and those of its HTTP client.
        raise Error(
            f"Could not download {repository}: there is no network, or no such model with {WEIGHTS} "
            f"({type(error).__name__}). Copy the weights to a folder and pass --backbone FOLDER (see "
            "docs/using/backbones.md), or train from scratch with `bdkeras fit cpu`."
        ) from error


def _in_hub_cache(repository: str) -> Path | None:
    import huggingface_hub

    if "/" not in repository:
        return None
    config, weights = (huggingface_hub.try_to_load_from_cache(repository, file) for file in (CONFIG, WEIGHTS))
    return Path(config).parent if isinstance(config, str) and isinstance(weights, str) else None
