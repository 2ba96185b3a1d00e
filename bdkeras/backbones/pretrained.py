"""Finding pretrained weights, on Hugging Face or on disk."""

import logging
from contextlib import suppress
from pathlib import Path

from bdkeras.backbones import registry
from bdkeras.backbones.family import CONFIG, IMAGE_SIZE, PREPROCESSOR, WEIGHTS, EncoderOptions, Pretrained
from bdscreen.console import say
from bdscreen.errors import Error, UsageError, first_line
from bdscreen.files import NO_RIGHT, is_for_want_of_room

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
    from huggingface_hub import constants, errors

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        with suppress(errors.LocalEntryNotFoundError):
            return _fetched(repository, local_files_only=True)
        say(f"Downloading {repository} from Hugging Face, once.")
        return _fetched(repository, local_files_only=False)
    except errors.GatedRepoError as error:
        raise Error(
            f"{repository} is gated. Accept its licence at https://huggingface.co/{repository}, wait for access, and "
            "run `hf auth login`."
        ) from error
    except Exception as error:  # The hub's errors, and those of its HTTP client.
        if is_for_want_of_room(error) or (isinstance(error, OSError) and error.errno in NO_RIGHT):
            cause = getattr(error, "strerror", None) or first_line(error)
            raise Error(
                f"Could not download {repository} to {constants.HF_HUB_CACHE}: {cause}. Set HF_HOME to a writable "
                "folder that has room."
            ) from error
        raise Error(
            f"Could not download {repository}: there is no network, or no such model with {WEIGHTS} "
            f"({type(error).__name__}). Copy the weights to a folder and pass --backbone FOLDER (see "
            "docs/using/backbones.md), or train from scratch with `bdkeras fit cpu`."
        ) from error


def _fetched(repository: str, local_files_only: bool) -> Path:
    from huggingface_hub import errors, hf_hub_download

    hf_hub_download(repository, CONFIG, local_files_only=local_files_only)
    with suppress(errors.EntryNotFoundError):  # timm's models have none.
        hf_hub_download(repository, PREPROCESSOR, local_files_only=local_files_only)
    return Path(hf_hub_download(repository, WEIGHTS, local_files_only=local_files_only)).parent
