"""`bdkeras update`."""

from collections.abc import Iterable, Mapping
from time import monotonic
from typing import Any, TypedDict

from bdkeras.api.arguments import LabelSource, LabelSources, image_paths, one_path
from bdkeras.api.compare import compare_models
from bdkeras.api.info import info
from bdkeras.config.resolving import resolve
from bdkeras.data.labels import label_options
from bdkeras.data.listing import options_of
from bdkeras.evaluation.comparison import Comparison
from bdkeras.labeling.reviewed import labels_after_review
from bdkeras.pipeline.next_run import finished_record, inherited_settings, lineage_of, pool_begun_with
from bdkeras.pipeline.run import fit_run
from bdkeras.runs.description import Description
from bdkeras.runs.folder import RunFolder
from bdkeras.runs.labels_used import write_label_table
from bdscreen.common.errors import UsageError
from bdscreen.common.files import StrPath
from bdscreen.common.storage import require_local
from bdscreen.model.file import ModelFile
from bdscreen.model.sessions import Device


class Update(TypedDict):
    """`info` of the new run, and what `compare` says of the old one, A, and the new one, B."""

    run: Description
    comparison: Comparison


def update(
    run: StrPath,
    *,
    labeled: LabelSource | Iterable[LabelSource],
    out: StrPath,
    unlabeled: StrPath | Iterable[StrPath] = (),
    test: LabelSource | None = None,
    settings: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    device: Device = "auto",
    path_column: str | None = None,
    label_column: str | None = None,
    image_folder: StrPath | None = None,
    as_given: bool = False,
) -> Update:
    """Train the next run, on a run's labels and the reviewed images, and compare the two. The same call resumes it.

    Args:
        run: A finished run folder. It stays as it is.
        labeled: Filled-in review lists, or any other label tables, DataFrames or class folders. They correct the run's
            own labels. They count as chosen, and so measure nothing, unless `how_picked` says "random".
        out: The new run folder.
        unlabeled: Folders to add to the run's pool.
        test: Labelled images on which to compare the two, in place of any that the run had.
        settings: Those that should differ from the run's, as in `fit`.
        overwrite: Replace the run that is in `out`.
        device: As in `fit`.
        path_column, label_column, image_folder, as_given: How `labeled` is read, as in `fit`.
    """
    began = monotonic()
    for place, name in ((run, "The run"), (out, "--out")):
        require_local(place, name)
    old, new = RunFolder(one_path(run, "run")), RunFolder(one_path(out, "out"))
    record = finished_record(old)
    assert record.metadata
    if new.path.resolve().is_relative_to(old.path.resolve()):
        raise UsageError(f"--out must be a folder outside {old.path}, which stays as it is so that you can go back.")
    options = label_options(path_column, label_column, image_folder, as_given)
    with LabelSources() as sources:
        reviewed, tests = sources.several(labeled, "labeled", "train"), sources.several(test, "test", "test")
        sources.write(options)
        inherited = inherited_settings(old, record, image_paths(unlabeled, "unlabeled"), tests)
        inherited |= {} if overwrite else pool_begun_with(new)
        table = sources.temporary_table("labeled")
        write_label_table(table, labels_after_review(old, record.metadata.class_names, reviewed, options))
        resolved = resolve(old.config, inherited | dict(settings or {}) | {"data.labeled": [table]})
        fit_run(resolved, new, overwrite, began, device=device, lineage=lineage_of(record.metadata, reviewed, new))
        models = ModelFile(old.path), ModelFile(new.path)
        comparison = compare_models(models, resolved.data.test, options_of(resolved.data))
    return {"run": info(new.path), "comparison": comparison}
