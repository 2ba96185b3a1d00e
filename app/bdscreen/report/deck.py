"""The images of a page that can be opened and labelled, and the data that its script reads."""

import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from bdscreen.common.files import portable
from bdscreen.common.parallel import map_ahead
from bdscreen.common.urls import is_url
from bdscreen.images.rendering import AUTOMATIC, Rendering
from bdscreen.model.examples import Examples
from bdscreen.model.file import Outputs
from bdscreen.model.metadata import Metadata
from bdscreen.report.explanation import Explanation, explain
from bdscreen.report.overlay import Overlay, overlay_of
from bdscreen.report.pictures import OPENED_SIDE, Picture, picture_of

NEAREST_SHOWN = 4
LABELS_FILE = "labels.csv"


@dataclass(frozen=True)
class Judge:
    """The model whose verdicts a page shows, with the threshold and the referred classes that were used."""

    metadata: Metadata
    threshold: float
    examples: Examples | None
    refer: Collection[str] = ()


@dataclass(frozen=True)
class Shown:
    """An image to put on a page.

    Attributes:
        outputs: The model's, if there is one.
        note: Says why it is on the page.
        picked: "random" if it is a fair draw from the pool. It goes into the labels' `how_picked` column.
        label: The label that it has, if that is to be checked.
        source: Where to read it, if `path` is a URL without its secret.
    """

    path: str
    outputs: Outputs | None = None
    note: str = ""
    picked: str = "chosen"
    label: str | None = None
    source: str | None = None


@dataclass(frozen=True)
class Card:
    """An image on a page. `number` is its index in the script's data."""

    number: int
    name: str
    picture: str
    shown: Shown
    explanation: Explanation | None
    overlay: Overlay | None


class _ImageData(TypedDict):
    """`id` names the image in the browser's storage, and `nearest` has indices of the model's examples."""

    id: str
    path: str
    link: str
    note: str
    picked: str
    label: str | None
    explanation: Explanation | None
    overlay: Overlay | None
    nearest: list[int]


class PageData(TypedDict):
    """What labels.js and viewer.js read. `examples` has the label and the picture of each one that is shown."""

    scope: str
    file: str
    classes: list[str]
    images: list[_ImageData]
    examples: dict[int, tuple[str | None, str]]


class Deck:
    """Makes a page's cards. An image gets one, however many parts of the page show it.

    Pictures are read as the judge's model reads them, or with no judge by `rendering`.
    """

    def __init__(self, judge: Judge | None, rendering: Rendering = AUTOMATIC) -> None:
        self._rendering = judge.metadata.rendering if judge else rendering
        self._judge = judge
        self._cards: dict[str, Card] = {}

    def cards(self, images: Sequence[Shown]) -> list[Card]:
        """Return the cards of those images that can still be read."""
        new = list({image.path: image for image in images if image.path not in self._cards}.values())
        pictures = map_ahead(lambda image: picture_of(image.source or image.path, OPENED_SIDE, self._rendering), new)
        for image, picture in zip(new, pictures, strict=True):
            if picture:
                name = portable(Path(image.path).name)
                explanation, overlay = self._explained(image), self._overlay(image, picture)
                self._cards[image.path] = Card(len(self._cards), name, picture.address, image, explanation, overlay)
        return [self._cards[image.path] for image in images if image.path in self._cards]

    def data(self, file: str = LABELS_FILE, classes: Sequence[str] = ()) -> PageData:
        """Return the script's data. The labels are downloaded as `file`, and `classes` add to the model's own."""
        judge = self._judge
        images = [self._image_data(card) for card in self._cards.values()]
        used = {index for image in images for index in image["nearest"]}
        examples = judge.examples if judge else None
        return {
            "scope": judge.metadata.model_id if judge else "no model",
            "file": file,
            "classes": list(dict.fromkeys([*(judge.metadata.class_names if judge else []), *classes])),
            "images": images,
            "examples": {index: (examples.labels[index], examples.pictures[index]) for index in used}
            if examples
            else {},
        }

    def _explained(self, image: Shown) -> Explanation | None:
        judge = self._judge
        return explain(image.outputs, judge.metadata, judge.threshold, judge.refer) if judge and image.outputs else None

    def _overlay(self, image: Shown, picture: Picture) -> Overlay | None:
        return overlay_of(image.outputs, picture, self._judge.metadata) if self._judge and image.outputs else None

    def _image_data(self, card: Card) -> _ImageData:
        shown, file = card.shown, Path(card.shown.path).absolute()
        path, link = (shown.path, shown.path) if is_url(shown.path) else (portable(str(file)), file.as_uri())
        examples = self._judge.examples if self._judge else None
        return {
            # The picture counts too, so that another image under the same name does not inherit a label.
            "id": f"{zlib.crc32(card.picture.encode()):x} {link}",
            "path": path,
            "link": link,
            "note": shown.note,
            "picked": shown.picked,
            "label": shown.label,
            "explanation": card.explanation,
            "overlay": card.overlay,
            "nearest": examples.nearest(shown.outputs["embedding"], NEAREST_SHOWN)
            if examples and shown.outputs
            else [],
        }
