"""Screening: files in, one row for each out."""

from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import chain
from typing import TextIO

from bdscreen import console
from bdscreen.errors import Error
from bdscreen.files import StrPath
from bdscreen.model_file import ModelFile
from bdscreen.rows import Prediction, to_row
from bdscreen.scanning import as_paths, find_images, require_existing
from bdscreen.thresholds import choose_threshold
from bdscreen.writers import open_writer


@dataclass(kw_only=True)
class Screening:
    """What `predict` found. `rows` stays empty when they were written to `out`."""

    threshold: float
    known: dict[str, int]
    novel: int = 0
    errors: int = 0
    rows: list[Prediction] = field(default_factory=list, repr=False)

    def __str__(self) -> str:
        known = sum(self.known.values())
        images = console.counted(known + self.novel + self.errors, "image")
        return f"{images}: {known:,} known, {self.novel:,} novel, {self.errors:,} unreadable."


def count_row(screening: Screening, row: Prediction) -> None:
    if row.label is None:
        screening.errors += 1
    elif row.is_novel:
        screening.novel += 1
    else:
        screening.known[row.label] += 1


def predict(
    model: StrPath,
    inputs: StrPath | Iterable[StrPath],
    *,
    out: StrPath | TextIO | None = None,
    keep_known: float | None = None,
    threshold: float | None = None,
) -> Screening:
    """Classify every image under `inputs`, and flag those that belong to none of the model's classes.

    Args:
        model: A run folder or an ONNX file.
        inputs: Folders and image files.
        out: A .csv or .jsonl file, or an open text stream for CSV. Without it the rows are returned.
        keep_known: Use the threshold that aims to keep this share of known images, such as 0.9.
        threshold: Flag images whose novelty is above this, in place of the model's own threshold.
    """
    paths = as_paths(inputs)
    require_existing(paths)
    model_file = ModelFile(model)
    metadata = model_file.metadata
    result = Screening(
        threshold=choose_threshold(metadata, threshold, keep_known), known=dict.fromkeys(metadata.class_names, 0)
    )
    images = find_images(paths)
    if (first := next(images, None)) is None:
        raise Error(f"Found no images in {', '.join(map(str, paths))}.")

    unreadable: dict[str, str] = {}
    writer = nullcontext(result.rows.append) if out is None else open_writer(out)
    rows_on_screen = getattr(out, "isatty", bool)()
    bar = nullcontext(lambda: None) if rows_on_screen else console.progress("Screening", None)
    with writer as write, bar as advance:
        for path, outputs in model_file.run_files(chain([first], images)):
            row = to_row(path, outputs, metadata, result.threshold)
            write(row)
            advance()
            count_row(result, row)
            if row.error and len(unreadable) < console.NAMED_AT_MOST:
                unreadable[row.path] = row.error
    console.warn_unreadable(unreadable, result.errors)
    return result
