"""`bdkeras info`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from bdkeras.run_folder import RunFolder
from bdkeras.training.checkpoints import Checkpoints
from bdscreen.files import StrPath
from bdscreen.model_file import ModelFile


def info(model: StrPath) -> dict[str, Any]:
    """Describe a run folder or an ONNX file, and return what `info --json` prints.

    `status` is "finished", "not exported" or "unfinished". Only the first two come with the model's metadata.
    """
    run = RunFolder(model)
    record = run.read_record() if Path(model).is_dir() else None
    if record and record.metadata is None:
        return {"status": "unfinished", "step": Checkpoints(run.checkpoints).newest_step(), "steps": record.steps}
    findings = {"findings": record.findings} if record else {}
    if record and record.metadata and not run.onnx_model.exists():
        return {"status": "not exported", **asdict(record.metadata), **findings}
    return {"status": "finished", **asdict(ModelFile(model).metadata), **findings}
