"""Gives a `gpu` folder the metadata of the project above it, with onnxruntime-gpu in the place of onnxruntime.

Those two own the same files, so whichever is installed last wins, and an extra can only add to the requirements.
"""

import tomllib
from pathlib import Path
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface

# The opposite of onnxruntime-gpu's marker. Markers have no `not`.
WITHOUT_A_GPU_BUILD = "platform_machine != 'AMD64' and (sys_platform != 'linux' or platform_machine != 'x86_64')"


class GpuMetadata(MetadataHookInterface):
    """Fills in the fields that the folder's pyproject.toml calls dynamic."""

    def update(self, metadata: dict[str, Any]) -> None:
        """Copy the parent's fields, require its `gpu` extra, and keep onnxruntime only where that brings none."""
        parent = tomllib.loads((Path(self.root).parent / "pyproject.toml").read_text(encoding="utf-8"))["project"]
        metadata.update({field: parent[field] for field in metadata["dynamic"] if field in parent})
        metadata["dependencies"] = [
            f"{requirement}; {WITHOUT_A_GPU_BUILD}" if requirement.startswith("onnxruntime") else requirement
            for requirement in parent["dependencies"]
        ] + parent["optional-dependencies"]["gpu"]
