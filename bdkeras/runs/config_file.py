"""A run's config.yaml: a recipe that repeats it from any working directory, whatever the clock says."""

from pathlib import Path
from typing import Any

import yaml

from bdkeras.backbones import absolute_name
from bdkeras.data.frames import kept_in
from bdkeras.settings.recipes import PATH_KEYS, flattened, recipe_content
from bdkeras.settings.schema import Settings
from bdkeras.settings.values import as_list
from bdscreen.common.errors import UsageError
from bdscreen.common.files import write_text

# A file that lacks one of these has been cut off, though it may still be YAML.
SECTIONS = {"data", "train", "novelty"}


def write_config(file: Path, settings: Settings, steps: int, pool_keys: str | None) -> None:
    """Write the file. `pool_keys` names the list of the pool's images, if the run uses only a part of them."""
    recipe: dict[str, Any] = settings.as_recipe() | {"steps": steps, "time_limit": None}
    recipe["data"].pop("pool_keys", None)
    if pool_keys:
        recipe["data"]["pool_keys"] = pool_keys
    for key in recipe["data"].keys() & PATH_KEYS:
        recipe["data"][key] = [_lasting(Path(path), file.parent) for path in recipe["data"][key]]
    for key in ("folder", "image_folder"):
        if recipe["data"].get(key):
            recipe["data"][key] = str(Path(recipe["data"][key]).absolute())
    recipe["backbone"] = absolute_name(settings.backbone)
    recipe["student"]["network"] = absolute_name(settings.student.network)
    if (tfds := recipe["data"]["tfds"]) and tfds["data_dir"] and "://" not in tfds["data_dir"]:
        tfds["data_dir"] = str(Path(tfds["data_dir"]).expanduser().absolute())
    write_text(file, yaml.safe_dump(recipe, sort_keys=False))


def _lasting(source: Path, run: Path) -> str:
    """Return a source's absolute path; or for a DataFrame, the name of its copy in the run, which may be moved."""
    kept = kept_in(run, source)
    return str(source.absolute()) if kept == source else kept.name


def sources_in(file: Path) -> dict[str, list[Path]] | None:
    """Return the files and folders that the run's images came from, by setting; or None if it is lost or damaged."""
    try:
        values = dict(flattened(recipe_content(file)))
        given = {key: as_list(values.get(f"data.{key}") or []) for key in PATH_KEYS}
        sources = {key: [file.parent / path for path in paths] for key, paths in given.items()}
    except (OSError, UsageError, TypeError):
        return None
    return sources if {key.partition(".")[0] for key in values if "." in key} >= SECTIONS else None
