"""What the gallery keeps of a screening: two numbers for each image, a few rows, and the flagged on disk."""

import heapq
import json
import math
import os
from array import array
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from bdscreen.common.files import path_hash
from bdscreen.images.reading import Unreadable
from bdscreen.inputs.path_set import TemporaryDatabase
from bdscreen.model.file import Outputs
from bdscreen.outputs.rows import Prediction, image_of
from bdscreen.report.deck import Verdict

MOST_NOVEL = 120
FLAGGED = 360
BORDERLINE_EACH_SIDE = 18
OF_EACH_CLASS = 12
ERRORS = 100


@dataclass
class SampledImage:
    """An image's row and the model's outputs for it, which are None for a row of an earlier, resumed job."""

    row: Prediction
    outputs: Outputs | None


class TopK:
    """Keeps the `count` images of the highest priority among all that are offered."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._heap: list[tuple[float, str, SampledImage]] = []

    def offer(self, priority: float, row: Prediction, outputs: Outputs | None) -> None:
        """Keep an image if there is room, or in place of one of a lower priority."""
        is_full = len(self._heap) == self._count
        if is_full and priority <= self._heap[0][0]:
            return
        # Copied, because a row of an array would keep its whole batch alive.
        image = SampledImage(row, outputs and {name: values.copy() for name, values in outputs.items()})
        tie_breaker = f"{image_of(row)}\0{id(image)}"
        push = heapq.heapreplace if is_full else heapq.heappush
        push(self._heap, (priority, tie_breaker, image))

    def in_order(self) -> list[SampledImage]:
        """Return the images, highest priority first."""
        return [image for *_, image in sorted(self._heap, reverse=True)]


class AllFlagged:
    """The name and the verdict of every image that needs a person, in constant memory."""

    def __init__(self) -> None:
        self.count = 0
        self._database = TemporaryDatabase("CREATE TABLE images (inherited INT, novelty REAL, name BLOB, verdict TEXT)")

    def add(self, row: Prediction, is_inherited: bool) -> None:
        """Keep the image of a row that is no error. An inherited row is an earlier model's."""
        verdict = json.dumps({"flagged": row.is_novel, "novelty": row.novelty, "closest": row.closest_class})
        name = os.fsencode(image_of(row))
        self._database.run("INSERT INTO images VALUES (?, ?, ?, ?)", is_inherited, row.novelty, name, verdict)
        self.count += 1

    def __iter__(self) -> Iterator[tuple[str, Verdict, bool]]:
        """Yield them, the most novel first. The inherited come last, as their novelty is on another scale."""
        query = "SELECT name, verdict, inherited FROM images ORDER BY inherited, novelty DESC, name"
        for name, verdict, is_inherited in self._database.run(query):
            yield os.fsdecode(name), json.loads(verdict), bool(is_inherited)


class Sample:
    """The images that the gallery will show, and every image's novelty and closest class for its histogram."""

    def __init__(self, class_names: list[str], threshold: float) -> None:
        self.threshold = threshold
        self.flags = 0
        self.novelty = array("d")
        self.closest = array("i")
        self.most_novel = TopK(MOST_NOVEL)
        self.flagged = TopK(FLAGGED)
        self.just_flagged = TopK(BORDERLINE_EACH_SIDE)
        self.just_kept = TopK(BORDERLINE_EACH_SIDE)
        self.by_class: dict[str, TopK] = defaultdict(lambda: TopK(OF_EACH_CLASS))
        self.errors: list[Prediction] = []
        self._number_of = {name: number for number, name in enumerate(class_names)}

    def add(self, row: Prediction, outputs: Outputs | Unreadable | None) -> None:
        """Count an image, and offer it to each part of the gallery that could show it."""
        if row.novelty is None or row.closest_class is None or isinstance(outputs, Unreadable):
            if len(self.errors) < ERRORS:
                self.errors.append(row)
            return
        # By the name, so that a resumed job shows the same images as one that ran through.
        random_priority = path_hash(image_of(row))
        if row.is_novel:
            self.flags += 1
            self.most_novel.offer(row.novelty, row, outputs)
            self.just_flagged.offer(-row.novelty, row, outputs)
            self.flagged.offer(random_priority, row, outputs)
        else:
            self.just_kept.offer(row.novelty, row, outputs)
            self.by_class[row.closest_class].offer(random_priority, row, outputs)
        # Rounding must not move an image across the threshold.
        above = math.nextafter(self.threshold, math.inf)
        self.novelty.append(max(row.novelty, above) if row.is_novel else min(row.novelty, self.threshold))
        self.closest.append(self._number_of[row.closest_class])
