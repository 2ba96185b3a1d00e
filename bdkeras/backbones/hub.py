"""Fetching a backbone's files from Hugging Face into its cache. The network is asked only for what that lacks."""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from http import HTTPStatus
from pathlib import Path
from typing import Self

from bdkeras.backbones import registry
from bdkeras.backbones.family import CONFIG, PREPROCESSOR, require_exportable
from bdkeras.backbones.weight_files import INDEX, WEIGHTS, read_index
from bdscreen.common.console import say
from bdscreen.common.errors import Error, UsageError, first_line
from bdscreen.common.files import NO_RIGHT, is_for_want_of_room

HUB_PREFIX = "hf://"
OFFLINE_ADVICE = (
    "Copy the weights to a folder and pass --backbone FOLDER (see docs/using/backbones.md), or train from scratch with "
    "`bdkeras fit cpu`."
)


@dataclass(frozen=True)
class HubModel:
    """A repository at a branch, a tag or a commit; or at its main branch, if `revision` is None.

    `advice` says what to do if it cannot be fetched.
    """

    repository: str
    revision: str | None = None
    advice: str = OFFLINE_ADVICE

    @classmethod
    def named(cls, name: str, advice: str = OFFLINE_ADVICE) -> Self:
        """Return the model that `hf://repository` or `hf://repository@revision` stands for."""
        repository, at, revision = name.removeprefix(HUB_PREFIX).partition("@")
        if not repository or (at and not revision):
            raise UsageError(f"'{name}' is incomplete. Write hf://OWNER/MODEL, or hf://OWNER/MODEL@REVISION.")
        return cls(repository, revision or None, advice)

    def cached(self) -> Path | None:
        """Return the model's folder in the cache, if that has all that is needed."""
        with suppress(_UnavailableError):
            return _snapshot(self, online=False)
        return None

    def downloaded(self) -> Path:
        """Return the model's folder in the cache, after downloading what it lacks."""
        if folder := self.cached():
            return folder
        say(f"Downloading {self.repository} from Hugging Face, once.")
        return _snapshot(self, online=True)


class _UnavailableError(Error):
    """A file that could not be had, and may well exist."""


class _AbsentError(Error):
    """A file for which the hub answered 404."""


def _snapshot(model: HubModel, online: bool) -> Path:
    """Fetch the files that loading reads, and return their folder."""
    folder = _fetch(model, CONFIG, online).parent
    # A branch may move between two requests. The folder has the name of its commit.
    model = replace(model, revision=folder.name)
    if _reads_preprocessor_file(folder):
        _fetch_preprocessor_file(model, folder, online)
    if not (folder / INDEX).is_file():
        with suppress(_AbsentError):
            return _fetch(model, WEIGHTS, online).parent
        try:
            _fetch(model, INDEX, online)
        except _AbsentError as error:
            raise Error(f"{model.repository} has neither {WEIGHTS} nor {INDEX}. Only safetensors load.") from error
    shards, size = read_index(folder)
    require_exportable(size, folder)  # Before many gigabytes are fetched in vain.
    for shard in shards:
        _fetch(model, shard, online)
    return folder


def _reads_preprocessor_file(folder: Path) -> bool:
    try:
        family = registry.family_of_weights(folder)
    except (ValueError, KeyError, AttributeError):  # A damaged config.json is for the caller to report.
        return False
    return family is not None and family.reads_preprocessor_file


def _fetch_preprocessor_file(model: HubModel, folder: Path, online: bool) -> None:
    """Fetch the normalisation, unless the hub says, or once said, that this commit has none."""
    noted_absent = folder.parents[1] / ".no_exist" / folder.name / PREPROCESSOR
    if noted_absent.exists():
        return
    try:
        _fetch(model, PREPROCESSOR, online)
    except _AbsentError:
        # huggingface_hub notes only the hub's own 404. A mirror's would be asked for in every run.
        with suppress(OSError):
            noted_absent.parent.mkdir(parents=True, exist_ok=True)
            noted_absent.touch()


def _fetch(model: HubModel, file: str, online: bool) -> Path:
    """Return one file's path in the cache."""
    from huggingface_hub import hf_hub_download

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        return Path(hf_hub_download(model.repository, file, revision=model.revision, local_files_only=not online))
    except Exception as error:  # The hub's errors, and those of its HTTP client.
        raise _explained(error, model, file) from error


def _explained(error: Exception, model: HubModel, file: str) -> Error:
    """Return the error to raise for a file that could not be fetched."""
    from huggingface_hub import constants, errors

    repository = model.repository
    if isinstance(error, errors.GatedRepoError):
        return Error(
            f"{repository} is gated. Accept its licence at https://huggingface.co/{repository}, wait for access, and "
            "run `hf auth login`."
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return Error(f"{repository} has no branch, tag or commit '{model.revision}'.")
    if is_for_want_of_room(error) or (isinstance(error, OSError) and error.errno in NO_RIGHT):
        cause = getattr(error, "strerror", None) or first_line(error)
        return Error(
            f"Could not download {repository} to {constants.HF_HUB_CACHE}: {cause}. Set HF_HOME to a writable "
            "folder that has room."
        )
    # Every failed request, whatever its cause, comes wrapped in this kind of EntryNotFoundError.
    failure = (error.__cause__ or error) if isinstance(error, errors.LocalEntryNotFoundError) else error
    status = getattr(getattr(failure, "response", None), "status_code", None)
    if isinstance(error, errors.EntryNotFoundError) and status == HTTPStatus.NOT_FOUND and _is_served(model):
        return _AbsentError(f"{repository} has no {file}.")
    return _UnavailableError(
        f"Could not download {file} of {repository}: there is no network, the hub failed, or it has no such model or "
        f"revision ({f'HTTP {status}' if status else type(failure).__name__}). {model.advice}"
    )


def _is_served(model: HubModel) -> bool:
    """Tell whether the hub has the model at all. A mirror answers the same 404 for a file, a commit and a model."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    try:
        get_hf_file_metadata(hf_hub_url(model.repository, CONFIG, revision=model.revision))
    except Exception:  # The hub's errors, and those of its HTTP client.
        return False
    return True
