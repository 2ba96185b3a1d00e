"""training_summary.json: the run's copy of the summary that each ONNX export carries."""

from bdkeras.runs.folder import RunFolder
from bdscreen.common.console import warn_once
from bdscreen.model.training_summary import DAMAGE, ONNX_KEY, TrainingSummary


def is_damaged(run: RunFolder, model_id: str) -> bool:
    """Tell whether the run has such a file that cannot be used for this model."""
    try:
        return TrainingSummary.from_json(run.training_summary.read_bytes()).model_id != model_id
    except FileNotFoundError:
        return False
    except DAMAGE:
        return True


def summary_properties(run: RunFolder, model_id: str) -> dict[str, str]:
    """Return the run's summary as ONNX metadata, which is empty if it has none."""
    if is_damaged(run, model_id):
        warn_once(
            f"{run.training_summary} is damaged, so this export cannot tell drift. The run's own `bdkeras fit` "
            "command makes it again."
        )
        return {}
    return {ONNX_KEY: run.training_summary.read_text("ascii")} if run.training_summary.exists() else {}
