"""What a run passes on to the one that updates it."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from bdkeras.reports.text import command
from bdkeras.runs.config_file import sources_in
from bdkeras.runs.folder import Record, RunFolder
from bdscreen.common.console import warn
from bdscreen.common.content import content_key
from bdscreen.common.errors import Error, UsageError
from bdscreen.inputs.scanning import find_images, require_existing
from bdscreen.model.file import locate
from bdscreen.model.metadata import Lineage, Metadata


def finished_record(run: RunFolder) -> Record:
    """Return the record of a run that can be updated, or raise an Error that says why it cannot."""
    require_existing([run.path])
    if not run.is_a_run():
        raise UsageError(f"{run.path} is not a run folder. Only that has the labels and the settings to go on from.")
    locate(run.path)  # `compare` will need the exported model.
    record = run.read_record()
    if record is None or record.metadata is None:
        raise Error(f"{run.path} has not finished training. Run the same command again to resume it.")
    if (sources := sources_in(run.config)) is None:
        raise Error(f"{run.config} is missing or damaged. The run's own `bdkeras fit` command writes it again.")
    if not sources["labeled"]:
        raise UsageError(f"{run.path} drew its labels from a whole data set. Only a run on --labeled can be updated.")
    return record


def inherited_settings(run: RunFolder, record: Record, more_pool: list[Path], tests: list[Path]) -> dict[str, Any]:
    """Return what to lay over a run's config.yaml for the next run, apart from the labels."""
    assert record.metadata
    if record.metadata.calibration["source"] == "calibrate":
        again = command("calibrate", "NEW_RUN", "KNOWN_IMAGES")
        warn(f"the threshold of {run.path} came from `calibrate`, and fits no other model. Afterwards, run `{again}`.")
    # config.yaml has the steps and the pool that the request came to, which suit only those labels and images.
    schedule = {key: record.request.get(key) for key in ("steps", "time_limit")}
    return {
        **schedule,
        **_local_score_of(record.metadata),
        "data.pool_keys": None,
        "data.novel": [],  # They are among the labels.
        "data.unlabeled": _pool(run, more_pool),
        **({"data.test": tests} if tests else {}),
    }


def lineage_of(parent: Metadata, label_sources: list[Path], out: RunFolder) -> Lineage:
    """Return what lets a nightly job go on with the next model: whose rows it may keep, and which lists are done.

    An update of the same model that it replaces in `out` may have written rows too.
    """
    ancestors = parent.provenance.get("updated_from", [])
    replaced = (record := _record_in(out)) and record.metadata
    if replaced and parent.model_id in replaced.provenance.get("updated_from", []):
        ancestors = [*replaced.provenance["updated_from"], replaced.model_id]
    tables = [content_key(source).hex() for source in label_sources if source.is_file()]
    return {
        "updated_from": [*(each for each in ancestors if each != parent.model_id), parent.model_id],
        "learned_tables": [*parent.provenance.get("learned_tables", []), *tables],
    }


def pool_begun_with(out: RunFolder) -> dict[str, Any]:
    """Return the setting that keeps an update that has begun to its pool, which a nightly folder has since outgrown."""
    record = _record_in(out)
    return {"data.pool_keys": out.image_keys} if record and not record.clock_chose_pool and out.has_image_keys() else {}


def _record_in(run: RunFolder) -> Record | None:
    with suppress(Error):  # `fit_run` says what is wrong with it.
        return run.read_record()
    return None


def _local_score_of(metadata: Metadata) -> dict[str, Any]:
    """Return the settings that keep a local score. A few labels of a new defect could not show that it is needed."""
    if metadata.map_range is None:
        return {}
    good = metadata.good_classes
    return {"defects.good_class": good[0]} if len(good) == 1 else {"defects.enabled": True}


def _pool(run: RunFolder, more: list[Path]) -> list[Path]:
    """Return the run's pool folders that still have images, and the further ones."""
    require_existing(more)
    pool = []
    for source in run.read_sources()["unlabeled"]:
        if source.exists() and any(find_images([source])):
            pool.append(source)
        elif more:
            warn(f"left out the pool {source}, which has gone or is empty.")
        else:
            raise Error(f"The pool of {run.path}, {source}, has gone or is empty. Give today's as --unlabeled.")
    return list({source.resolve(): source for source in pool + more}.values())
