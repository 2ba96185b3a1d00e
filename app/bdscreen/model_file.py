"""An exported ONNX model, ready to run."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import onnxruntime

from bdscreen.errors import Error, UsageError
from bdscreen.files import StrPath
from bdscreen.metadata import ONNX_KEY, Metadata
from bdscreen.parallel import batched, map_ahead
from bdscreen.reading import Pixels, ResizeRule, Unreadable, read_image

Outputs = dict[str, np.ndarray]

ONNX_NAME = "model.onnx"
PIXELS_PER_BATCH = 8 * 224 * 224
LARGEST_BATCH = 64


def locate(model: StrPath) -> Path:
    """The ONNX file that MODEL stands for: itself, or the one in a run folder."""
    path = Path(model)
    if not path.exists():
        raise UsageError(f"{path} does not exist.")
    if not path.is_dir():
        return path
    if (path / ONNX_NAME).is_file():
        return path / ONNX_NAME
    if (path / "model.keras").is_file():
        raise Error(f"{path} has no {ONNX_NAME} yet. Write it with `bdkeras export {path}`.")
    if (path / "run.json").is_file():
        raise Error(f"{path} has not finished training. Run the same `bdkeras fit` again to resume it.")
    raise UsageError(f"{path} is neither a run folder nor an ONNX file.")


def open_session(source: Path | bytes, cpu_only: bool = False) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # Spinning threads would take the cores from those that decode images.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    providers = ["CPUExecutionProvider"]
    if not cpu_only and "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        onnxruntime.preload_dlls()
        providers.insert(0, "CUDAExecutionProvider")
    return onnxruntime.InferenceSession(source, options, providers=providers)


def batch_size_for(image_size: int) -> int:
    return max(1, min(LARGEST_BATCH, PIXELS_PER_BATCH // image_size**2))


class ModelFile:
    def __init__(self, model: StrPath) -> None:
        self.path = locate(model)
        try:
            self._session = open_session(self.path)
        except Exception as error:  # onnxruntime's exceptions share no base class.
            raise Error(f"{self.path} cannot be loaded: it is damaged, or is not an ONNX file.") from error
        stored = self._session.get_modelmeta().custom_metadata_map
        if ONNX_KEY not in stored:
            raise Error(f"{self.path} is an ONNX file, but bdkeras did not export it.")
        self.metadata = Metadata.from_json(stored[ONNX_KEY], self.path)
        self.output_names: list[str] = [output.name for output in self._session.get_outputs()]

    def run(self, images: Pixels, names: Sequence[str] | None = None) -> Outputs:
        """The named outputs, or all, for uint8 images of shape (N, H, W, 3)."""
        names = list(names or self.output_names)
        return dict(zip(names, self._session.run(names, {"image": images}), strict=True))

    def run_files(self, paths: Iterable[Path]) -> Iterator[tuple[Path, Outputs | Unreadable]]:
        """Yield each file, in order, with its own `scores` and `novelty`."""
        size, resize = self.metadata.image_size, self.metadata.resize
        return run_files(lambda images: self.run(images, ["scores", "novelty"]), paths, size, resize)


def run_files(
    run: Callable[[Pixels], Outputs], paths: Iterable[Path], size: int, resize: ResizeRule
) -> Iterator[tuple[Path, Outputs | Unreadable]]:
    return run_inputs(run, map_ahead(lambda path: (path, read_image(path, size, resize)), paths), batch_size_for(size))


def run_inputs(
    run: Callable[[np.ndarray], Outputs], inputs: Iterable[tuple[Path, np.ndarray | Unreadable]], batch_size: int
) -> Iterator[tuple[Path, Outputs | Unreadable]]:
    """Run in batches, and give each file its own row of every output."""
    for batch in batched(inputs, batch_size):
        arrays = [array for _, array in batch if not isinstance(array, Unreadable)]
        outputs = run(np.stack(arrays)) if arrays else {}
        rows = (dict(zip(outputs, row, strict=True)) for row in zip(*outputs.values(), strict=True))
        for path, array in batch:
            yield path, array if isinstance(array, Unreadable) else next(rows)
