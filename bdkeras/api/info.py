"""`bdkeras info`."""

from bdkeras.runs.description import Description, describe
from bdscreen.common.files import StrPath


def info(model: StrPath) -> Description:
    """Describe a run folder or an ONNX file, and return what `info --json` prints.

    `status` is "finished", "not exported" or "unfinished". Only the first two come with the model's metadata.
    """
    return describe(model)
