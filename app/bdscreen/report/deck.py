"""The images of a page that can be opened and labelled, and the data that its scripts read."""

import hashlib
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypedDict

from bdscreen.common.content import content_key
from bdscreen.common.files import portable
from bdscreen.common.parallel import map_ahead
from bdscreen.common.urls import is_url
from bdscreen.images.rendering import AUTOMATIC, Rendering
from bdscreen.images.video.names import frame_in
from bdscreen.model.examples import Examples
from bdscreen.model.file import Outputs
from bdscreen.model.metadata import Metadata
from bdscreen.report.explanation import Explanation, explain
from bdscreen.report.originals import glance_at
from bdscreen.report.overlay import Overlay, overlay_of
from bdscreen.report.pictures import OPENED_SIDE, SMALL_SIDE, Picture, picture_of
from bdscreen.report.replaced import Move, folder_of, moves_of

NEAREST_SHOWN = 4
LABELS_FILE = "labels.csv"
# How many images of a page's long lists get a picture. It is what bounds the page's size.
SMALL_PICTURES = 5000
# How much is read, of the files that get no picture, for their content keys. It bounds the time that those take.
KEYED_BYTES = 4 * 10**9


@dataclass(frozen=True)
class Judge:
    """The model whose verdicts a page shows, with the threshold and the referred classes that were used."""

    metadata: Metadata
    threshold: float
    examples: Examples | None
    refer: Collection[str] = ()


class Verdict(TypedDict):
    """What a card's caption says. `closest` is a class."""

    flagged: bool
    novelty: float
    closest: str


@dataclass(frozen=True)
class Shown:
    """An image to put on a page.

    Attributes:
        outputs: The model's, if there is one.
        note: Says why it is on the page.
        picked: "random" if it is a fair draw from the pool. It goes into the labels' `how_picked` column.
        label: The label that it has, if that is to be checked.
        source: Where to read it, if `path` is a URL without its secret.
        verdict: The model's, if its outputs were not kept.
        file: Where it is saved, if it is a video's frame. The downloaded labels name that.
    """

    path: str
    outputs: Outputs | None = None
    note: str = ""
    picked: str = "chosen"
    label: str | None = None
    source: str | None = None
    verdict: Verdict | None = None
    file: str | None = None


class Card(TypedDict, total=False):
    """An image as the scripts read it. If an earlier card of the page has its picture, it has only its `path`.

    `content_key` is that of the file which its label would name, and `nearest` has indices of the model's examples.
    """

    path: str
    file: str
    is_frame: bool
    link: str
    content_key: str
    is_viewable: bool
    picture: str
    is_small: bool
    note: str
    picked: str
    label: str
    verdict: Verdict
    explanation: Explanation
    overlay: Overlay
    nearest: list[int]


class PageData(TypedDict):
    """What the scripts read besides the cards. choices.js explains `edition`.

    `page` stands for where the page is written, which is in `folder`. `examples` has the label and the picture of each
    one that is shown.
    """

    page: str
    folder: str
    moves: list[Move]
    edition: str
    model: str | None
    file: str
    classes: list[str]
    examples: dict[int, tuple[str | None, str]]


class _Job(NamedTuple):
    """What to read for a card: a picture with this `side`, and the content key of the file `keyed`."""

    image: Shown
    side: int | None
    keyed: Path | None
    is_viewable: bool


class Deck:
    """Makes the cards of the page at `path`. An image gets one picture, however many parts of the page show it.

    Pictures are read as the judge's model reads them, or with no judge by `rendering`.
    """

    def __init__(self, path: Path, judge: Judge | None, rendering: Rendering = AUTOMATIC) -> None:
        self._path = path
        self._page = _digest(str(path.resolve()))
        self._moves = moves_of(path, self._page)
        self._rendering = judge.metadata.rendering if judge else rendering
        self._judge = judge
        self._pictured: set[str] = set()
        self._small_pictures = 0
        self._keyed_bytes = 0
        self._examples_used: set[int] = set()

    def cards(self, images: Iterable[Shown]) -> list[Card]:
        """Return cards with large pictures, of those images that can still be read."""
        jobs = (self._job(image, None if image.path in self._pictured else OPENED_SIDE) for image in images)
        cards = [(job.image, self._card(job, picture, key)) for job, picture, key in map_ahead(self._read, jobs)]
        return [card for image, card in cards if image.path in self._pictured]

    def long_list(self, images: Iterable[Shown], large: int = 0) -> Iterator[Card]:
        """Yield a card for every image, in bounded memory.

        The first `large` get large pictures, and the rest small ones until the page has SMALL_PICTURES of those.
        """

        def jobs() -> Iterator[_Job]:
            for place, image in enumerate(images):
                if image.path in self._pictured:
                    yield self._job(image, None)
                elif place < large:
                    yield self._job(image, OPENED_SIDE)
                else:
                    self._small_pictures += 1
                    yield self._job(image, SMALL_SIDE if self._small_pictures <= SMALL_PICTURES else None)

        return (self._card(*read) for read in map_ahead(self._read, jobs()))

    def data(self, file: str = LABELS_FILE, classes: Sequence[str] = (), contents: str = "") -> PageData:
        """Return the scripts' data, once all the cards are made.

        The labels are downloaded as `file`, and `classes` add to the model's own. Other `contents`, like another
        model, begin a new round, whose download leaves out the hidden labels that were downloaded before.
        """
        judge = self._judge
        model, examples = (judge.metadata.model_id, judge.examples) if judge else (None, None)
        used = sorted(self._examples_used)
        return {
            "page": self._page,
            "folder": portable(str(folder_of(self._path))),
            "moves": self._moves,
            "edition": _digest(f"{model} {contents}"),
            "model": model,
            "file": file,
            "classes": list(dict.fromkeys([*(judge.metadata.class_names if judge else []), *classes])),
            "examples": {each: (examples.labels[each], examples.pictures[each]) for each in used} if examples else {},
        }

    def _job(self, image: Shown, side: int | None) -> _Job:
        is_read = not (is_url(image.path) or frame_in(image.path) or image.path in self._pictured)
        file = Path(image.file or image.path)
        if not ((is_read or image.file) and (original := glance_at(file))):
            return _Job(image, side, None, False)
        if not (side or image.file):
            self._keyed_bytes += original.size
        is_keyed = side or image.file or self._keyed_bytes <= KEYED_BYTES
        return _Job(image, side, file if is_keyed else None, is_read and original.is_viewable)

    def _read(self, job: _Job) -> tuple[_Job, Picture | None, bytes]:
        key = content_key(job.keyed) if job.keyed else b""
        source = job.image.source or job.image.path
        return job, picture_of(source, job.side, self._rendering) if job.side else None, key

    def _card(self, job: _Job, picture: Picture | None, key: bytes) -> Card:
        image = job.image
        file = Path(image.path).absolute()
        card: Card = {"path": image.path if is_url(image.path) else portable(str(file))}
        if image.note:
            card["note"] = image.note
        if image.label is not None:
            card["label"] = image.label
        if image.picked != "chosen":
            card["picked"] = image.picked
        if image.file:
            card["file"] = portable(str(Path(image.file).absolute()))
        if key:
            card["content_key"] = key.hex()
        if image.path in self._pictured:
            return card
        card["link"] = image.path if is_url(image.path) else file.as_uri()
        if frame := frame_in(image.path):
            file = Path(frame[0]).absolute()
            card |= {"is_frame": True, "link": f"{file.as_uri()}#t={frame[1]}"}
        if job.is_viewable:
            card["is_viewable"] = True
        if picture:
            card["picture"] = picture.address
            self._pictured.add(image.path)
            if max(picture.size) == SMALL_SIDE < max(picture.image_size):
                card["is_small"] = True
        return card | self._judgment(image, picture)

    def _judgment(self, image: Shown, picture: Picture | None) -> Card:
        judge, outputs = self._judge, image.outputs
        if not (judge and outputs):
            return {"verdict": image.verdict} if image.verdict else {}
        explanation = explain(outputs, judge.metadata, judge.threshold, judge.refer)
        flagged, novelty, closest = explanation["flagged"], explanation["novelty"], explanation["scores"][0][0]
        card: Card = {"verdict": {"flagged": flagged, "novelty": round(novelty, 6), "closest": closest}}
        if not picture:
            return card
        card["explanation"] = explanation
        if overlay := overlay_of(outputs, picture, judge.metadata):
            card["overlay"] = overlay
        if judge.examples:
            card["nearest"] = judge.examples.nearest(outputs["embedding"], NEAREST_SHOWN)
            self._examples_used.update(card["nearest"])
        return card


def _digest(text: str) -> str:
    return hashlib.blake2b(os.fsencode(text), digest_size=8).hexdigest()
