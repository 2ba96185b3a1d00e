"""`--engine ray`: the same batches, run by the workers of a Ray cluster."""

import logging
import os
import pickle
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import redirect_stdout
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from bdscreen.common.errors import Error, first_line
from bdscreen.common.files import StrPath
from bdscreen.common.parallel import batched
from bdscreen.common.urls import is_url
from bdscreen.images.fetching import Downloads
from bdscreen.model.file import ModelFile, Name, Results, batch_size_for
from bdscreen.model.sessions import Device

BATCHES_IN_A_TASK = 16
# Ray Data wants a list, so the paths go to it in parts.
PATHS_AT_ONCE = 50_000
PATH_SEPARATOR = b"\0\0"


class RayModelFile(ModelFile):
    """A model whose batches are run by the workers of a Ray cluster.

    The model file and the images must be at the same absolute paths or URLs on every machine.
    """

    def __init__(self, model: StrPath, device: Device) -> None:
        if find_spec("ray") is None:
            raise Error('--engine ray needs Ray. Install it with `pip install "ray[data]"`.')
        super().__init__(model, "cpu")
        # Only a task that asks Ray for a GPU is given one.
        self._device: Device = "gpu" if device == "gpu" else "cpu"

    def run_batches(self, paths: Iterable[Name], names: Sequence[str] | None = None) -> Iterator[Results[Name]]:
        """Yield the files' results batch by batch, in order, as the cluster returns them."""
        import ray

        try:
            self._connect(ray)
            for part in batched(paths, PATHS_AT_ONCE):
                yield from self._run_on_cluster(ray, part, names)
        except (ray.exceptions.RayError, ConnectionError) as error:
            cause = getattr(error, "cause", None) or error
            raise Error(f"Ray failed: {first_line(cause)}.") from error

    def _run_on_cluster(self, ray: Any, paths: list[Name], names: Sequence[str] | None) -> Iterator[Results[Name]]:
        on_gpu = self._device == "gpu"
        tasks = list(batched(paths, BATCHES_IN_A_TASK * batch_size_for(self.metadata.image_size, on_gpu)))
        items = [{"paths": PATH_SEPARATOR.join(map(_from_anywhere, task))} for task in tasks]
        dataset = ray.data.from_items(items, override_num_blocks=len(items))
        arguments = (str(self.path.absolute()), self.metadata.model_id, self._device, names)
        # Unless told otherwise, Ray starts a new process for every task that has a GPU.
        resources = {"num_gpus": 1, "max_calls": 0} if on_gpu else {}
        rows = dataset.map(_screen, fn_args=arguments, **resources).iter_rows()
        for task, row in zip(tasks, rows, strict=True):
            provider, outputs = pickle.loads(row["outputs"])  # Written just below, by this job's own tasks.
            self.provider = f"{provider} through Ray"
            yield from batched(zip(task, outputs, strict=True), self.batch_size)

    def _connect(self, ray: Any) -> None:
        """Join the cluster that RAY_ADDRESS names or that runs here, or else start one for this job."""
        if not ray.is_initialized():
            os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
            with redirect_stdout(sys.stderr):
                ray.init(include_dashboard=False, logging_level="ERROR", log_to_driver=False)
        if self._device == "gpu" and not ray.cluster_resources().get("GPU"):
            raise Error("No GPU can be used: the Ray cluster has none.")
        context = ray.data.DataContext.get_current()
        context.execution_options.preserve_order = True
        context.enable_progress_bars = False
        context.raise_original_map_exception = True  # Otherwise all that a task says is "UDF failed".
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)


def _from_anywhere(path: object) -> bytes:
    """Return a file's name as it holds in any working directory."""
    return os.fsencode(str(path) if is_url(path) else Path(str(path)).absolute())


@lru_cache(maxsize=1)
def _opened(path: str, model_id: str, device: Device) -> ModelFile:
    model = ModelFile(path, device)
    if model.metadata.model_id != model_id:
        raise Error(f"{path} is another model on one of the cluster's machines")
    return model


def _screen(
    row: dict[str, bytes], path: str, model_id: str, device: Device, names: Sequence[str] | None
) -> dict[str, bytes]:
    """Run one task on a worker: a row of joined paths in, and their pickled outputs out."""
    model = _opened(path, model_id, device)
    paths = map(os.fsdecode, row["paths"].split(PATH_SEPARATOR))
    if device == "gpu":
        batches = list(model.run_batches(paths, names))
    else:  # The task has one core.
        downloads = Downloads()
        try:
            files = [downloads.start(path) for path in paths]
            batches = [model.screen(batch, names) for batch in batched(files, model.batch_size)]
        finally:
            downloads.stop()
    outputs = [outputs for batch in batches for _, outputs in batch]
    return {"outputs": pickle.dumps((model.provider, outputs))}
