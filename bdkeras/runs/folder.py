"""A run folder: its files, its record, and the rules that keep one `fit` from harming another's work."""

import gc
import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from filelock import FileLock, Timeout

from bdkeras.backbones import absolute_name
from bdkeras.data.store import KEY_BYTES
from bdkeras.runs.findings import Findings
from bdkeras.settings.recipes import PATH_KEYS, flattened
from bdkeras.settings.schema import Settings, WrnSettings
from bdscreen.console import warn
from bdscreen.errors import Error, UsageError, first_line
from bdscreen.files import StrPath, replacing, write_text
from bdscreen.images.formats import is_clutter
from bdscreen.model.examples import FILE_NAME as EXAMPLES_NAME
from bdscreen.model.file import ONNX_NAME
from bdscreen.model.metadata import Metadata

FORMAT_VERSION = 1
OVERWRITE_ADVICE = "Choose another --out, or pass --overwrite to replace it."


@dataclass(kw_only=True)
class Record:
    """run.json: what was asked for, what was settled by the clock, and what came of it."""

    format_version: int = FORMAT_VERSION
    request: dict[str, Any]
    data_fingerprint: str
    unreadable_keys: list[str] = field(default_factory=list)
    steps: int
    metadata: Metadata | None = None
    findings: Findings = field(default_factory=Findings)
    # Of the images that set the threshold. None without --val, and in the runs of version 0.1.0.
    validation_fingerprint: str | None = None

    @property
    def features(self) -> str:
        """A pretrained run's `frozen.features`, which version 0.1.0 had no setting for."""
        return self.request.get("frozen.features", "first-release")


class RunFolder:
    """The paths of a run's files, and the operations on the folder as a whole."""

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path)
        self.record_file = self.path / "run.json"
        self.config = self.path / "config.yaml"
        self.keras_model = self.path / "model.keras"
        self.onnx_model = self.path / ONNX_NAME
        self.saved_model = self.path / "saved_model"
        self.samples = self.path / "samples.npy"
        self.checkpoints = self.path / "checkpoints"
        self.adaptation = self.checkpoints / "adaptation.npz"
        self.metrics = self.path / "metrics.jsonl"
        self.tensorboard = self.path / "tensorboard"
        self.report = self.path / "report.html"
        self.skipped = self.path / "skipped.csv"
        self.pool_predictions = self.path / "pool_predictions.csv"
        self.groups = self.path / "pool_groups.csv"
        self.group_record = self.path / "pool_groups.npz"
        self.labels_used = self.path / "labels_used.csv"
        self.label_record = self.path / "labels_used.npz"
        self.examples = self.path / EXAMPLES_NAME
        self.result = self.path / "result.json"
        self.image_keys = self.path / "image_keys.npy"
        self.scratch = self.path / ".scratch"

    def read_record(self) -> Record | None:
        """Return the run's record, or None if the folder has none."""
        if not self.record_file.is_file():
            return None
        try:
            stored = json.loads(self.record_file.read_bytes())
            if stored["format_version"] > FORMAT_VERSION:
                raise Error(
                    f"{self.path} has run format {stored['format_version']}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade to use it."
                )
            known = {entry.name: stored[entry.name] for entry in fields(Record) if entry.name in stored}
            if known.get("metadata"):
                known["metadata"] = Metadata.from_json(json.dumps(known["metadata"]), self.record_file)
            return Record(**known)
        except (ValueError, KeyError, TypeError) as error:
            raise Error(f"{self.record_file} is damaged, or bdkeras did not write it.") from error

    def write_record(self, record: Record) -> None:
        """Replace run.json, atomically."""
        write_text(self.record_file, json.dumps(asdict(record), indent=1) + "\n")

    def read_sources(self) -> dict[str, list[Path]]:
        """Return the files and folders that the run's images came from, by setting; none if config.yaml is lost."""
        try:
            data = yaml.safe_load(self.config.read_bytes())["data"]
            return {key: [Path(source) for source in data.get(key, [])] for key in PATH_KEYS}
        except (OSError, yaml.YAMLError, KeyError, TypeError):
            return {key: [] for key in PATH_KEYS}

    def read_image_keys(self) -> set[bytes] | None:
        """Return the content keys of the images that this run trains on, or None if they are not written yet."""
        return read_keys(self.image_keys) if self.image_keys.exists() else None

    def write_image_keys(self, keys: set[bytes]) -> None:
        """Write down which images this run trains on."""
        with replacing(self.image_keys) as temporary:
            np.save(temporary, np.frombuffer(b"".join(sorted(keys)), np.uint8).reshape(len(keys), -1))

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder for one `fit`. The system frees the lock if the process dies."""
        existed = self.path.exists()
        if existed and not self.path.is_dir():
            raise UsageError(f"{self.path} is a file, so it cannot be the run folder.")
        if existed and not self.is_a_run() and any(not is_clutter(entry.name) for entry in self.path.iterdir()):
            raise UsageError(f"{self.path} holds other files and is not a run folder. Choose a new or empty one.")
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock", timeout=0)
        try:
            lock.acquire()
        except Timeout:
            raise Error(f"Another `fit` is using {self.path}. Wait for it, or choose another --out.") from None
        try:
            yield
        except Error:
            if not existed and not self.record_file.exists():
                # Bad input should leave no empty run behind.
                shutil.rmtree(self.path, ignore_errors=True)
            raise
        finally:
            lock.release()

    def is_a_run(self) -> bool:
        """Tell whether bdkeras wrote this folder's run.json, which other tools write too.

        It looks without parsing, so that a damaged run can be overwritten.
        """
        text = self.record_file.read_bytes() if self.record_file.is_file() else b""
        return b'"request"' in text and b'"backbone"' in text

    def require_same_request(self, record: Record, settings: Settings) -> None:
        """Raise an Error that names the first setting in which the folder's run differs."""
        request = dict(record.request)
        if "features" in settings.frozen.model_fields_set:
            request["frozen.features"] = record.features
        if change := first_change(request, request_of(settings)):
            raise Error(f"{self.path} holds a run with other settings ({change}). {OVERWRITE_ADVICE}")

    def require_same_data(self, record: Record, fingerprint: str) -> None:
        """Raise an Error if the folder's run is on other images or labels."""
        if record.data_fingerprint != fingerprint:
            raise Error(f"{self.path} holds a run on other images or labels. {OVERWRITE_ADVICE}")

    def remove_scratch(self) -> None:
        """Remove the decoded images, which only training needs."""
        gc.collect()  # Windows cannot remove a file that is still mapped.
        shutil.rmtree(self.scratch, ignore_errors=True)
        if self.scratch.exists():
            warn(f"could not remove {self.scratch}, which is no longer needed.")

    def start(self, record: Record, settings: Settings, pool_is_cut: bool = False) -> None:
        """Begin a run here. What an earlier run wrote is removed, and nothing that the user added.

        With `pool_is_cut`, the run uses only a part of the pool that its settings name, and config.yaml says which.
        """
        models = (self.onnx_model, self.keras_model, self.samples, self.result, self.examples)
        # labels_used.csv stays until the end, as it may be this run's own --labeled.
        records = (self.groups, self.group_record, self.label_record, self.image_keys)
        for file in (*models, *records, self.report, self.metrics, self.skipped, self.pool_predictions):
            file.unlink(missing_ok=True)
        for precision in ("fp16", "int8"):
            (self.path / f"model-{precision}.onnx").unlink(missing_ok=True)
        for folder in (self.checkpoints, self.tensorboard, self.saved_model):
            with suppress(FileNotFoundError):
                shutil.rmtree(folder)
        self.write_record(record)
        self._write_config(settings, record.steps, pool_is_cut)

    def _write_config(self, settings: Settings, steps: int, pool_is_cut: bool) -> None:
        """Write config.yaml: a recipe that repeats this run from any working directory, whatever the clock says."""
        recipe: dict[str, Any] = settings.as_recipe() | {"steps": steps, "time_limit": None}
        recipe["data"].pop("pool_keys", None)
        if pool_is_cut:
            recipe["data"]["pool_keys"] = self.image_keys.name
        for key in recipe["data"].keys() & PATH_KEYS:
            recipe["data"][key] = [str(Path(path).absolute()) for path in recipe["data"][key]]
        if settings.data.folder:
            recipe["data"]["folder"] = str(settings.data.folder.absolute())
        recipe["backbone"] = absolute_name(settings.backbone)
        if (tfds := recipe["data"]["tfds"]) and tfds["data_dir"] and "://" not in tfds["data_dir"]:
            tfds["data_dir"] = str(Path(tfds["data_dir"]).expanduser().absolute())
        write_text(self.config, yaml.safe_dump(recipe, sort_keys=False))


def run_of(model_file: Path) -> RunFolder | None:
    """Return the run whose own model.onnx this is, if any."""
    run = RunFolder(model_file.parent)
    return run if model_file == run.onnx_model and run.is_a_run() else None


def read_keys(file: Path) -> set[bytes]:
    """Return the content keys in a run's image_keys.npy."""
    try:
        rows = np.load(file)
        if rows.dtype != np.uint8 or rows.shape[1:] != (KEY_BYTES,):
            raise ValueError(f"it holds {rows.dtype} of shape {rows.shape}")
    except (OSError, ValueError, EOFError, AttributeError) as error:
        raise UsageError(f"{file} cannot be read as a run's image_keys.npy: {first_line(error)}.") from error
    return {row.tobytes() for row in rows}


def first_change(stored: Mapping[str, Any], request: Mapping[str, Any]) -> str | None:
    """Return, in words, the first setting in which a request differs from a stored one; or None if they agree."""
    earlier = spelled_out(stored)
    for key, value in spelled_out(request).items():
        # A setting that is newer than the run is not in its record.
        if (before := earlier.get(key, value)) != value:
            return f"{key} was {before}, and is now {value}"
    return None


def spelled_out(request: Mapping[str, Any]) -> dict[str, Any]:
    """Return a request with the settings that it leaves out while they are at their defaults."""
    return dict(flattened({"wrn": WrnSettings().model_dump(), "novelty.catch_novel": None})) | dict(request)


def request_of(settings: Settings) -> dict[str, Any]:
    """Return the settings that make a run the same run. Images go by content, so their paths may change."""
    places = {f"data.{key}" for key in (*PATH_KEYS, "folder", "tfds.data_dir", "pool_keys")}
    free = places | {"train.log_every", "train.checkpoint_every", "train.xla", "train.steps_per_execution"}
    request = {key: value for key, value in flattened(settings.as_recipe()) if key not in free}
    return request | {
        f"data.{key}": "given" if getattr(settings.data, key) else "absent" for key in ("val", "test", "other_test")
    }
