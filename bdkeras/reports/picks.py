"""What `suggest` writes: a row for each image to label, and the page on which to label them."""

from pathlib import Path
from typing import Literal, TypedDict

import numpy as np

from bdkeras.data.label_csv import is_unanswered
from bdkeras.labeling.picking import Pick
from bdscreen.common.destinations import Kind
from bdscreen.images.rendering import Rendering
from bdscreen.model.examples import examples_of
from bdscreen.model.file import ModelFile, Outputs
from bdscreen.model.metadata import Metadata
from bdscreen.report.deck import Deck, Judge, Shown
from bdscreen.report.explanation import CLOSE_SECOND
from bdscreen.report.page import page_kind, write_page

COLUMNS = ("path", "label", "none_of_these", "how_picked", "guess", "reason")
PICKS = Kind("an unused list of picks", (".csv",), lambda file: is_unanswered(file, COLUMNS))
PICKS_PAGE = page_kind("a page of images to label", r"\d+ images to label")


class PickRow(TypedDict):
    """An image to label. `guess` is the model's closest class, or empty if it flags the image or there is no model."""

    path: str
    how_picked: Literal["random", "chosen"]
    guess: str
    reason: str


def pick_row(path: Path, pick: Pick, outputs: Outputs | None, metadata: Metadata | None) -> PickRow:
    """Return a pick's row, which says why it was picked."""
    guess, doubt = "", ""
    if outputs and metadata:
        best, *rivals = np.argsort(-outputs["scores"], kind="stable")[:2]
        if float(outputs["novelty"]) > metadata.threshold:
            doubt = "seems novel; "
        else:
            guess = metadata.class_names[best]
            if rivals and outputs["scores"][rivals[0]] >= CLOSE_SECOND * outputs["scores"][best]:
                doubt = f"may be {guess} or {metadata.class_names[rivals[0]]}; "
    reason = f"{doubt}typical of {pick.stands_for:,} images" if pick.stands_for > 1 else f"{doubt}unlike the others"
    return {
        "path": str(path.absolute()),
        "how_picked": "random" if pick.at_random else "chosen",
        "guess": guess,
        "reason": "drawn at random, to measure the model" if pick.at_random else reason,
    }


def write_picks_page(
    path: Path,
    rows: list[PickRow],
    outputs: list[Outputs | None],
    model: ModelFile | None,
    classes: list[str],
    file: Path,
    next_command: str,
    rendering: Rendering,
) -> None:
    """Write the page on which the picks are labelled. Its download takes the place of the CSV `file`."""
    judge = Judge(model.metadata, model.metadata.threshold, examples_of(model)) if model else None
    deck = Deck(path, judge, rendering)
    images = [Shown(row["path"], own, row["reason"], row["how_picked"]) for row, own in zip(rows, outputs, strict=True)]
    write_page(
        path,
        "bdkeras.reports",
        "picks.html",
        cards=deck.cards(images),
        file=file,
        next_command=next_command,
        has_model=model is not None,
        data=deck.data(file.name, classes, contents="\n".join(row["path"] for row in rows)),
    )
