"""The tasks that screening.py and ablation.py run on. They lie in folders called TASKS/POOL/NAME-LABELS-DRAW."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mode

import numpy as np

from bdkeras.data.listing import Labeled, list_labeled

# The kinds of pool that TASKS has a folder for.
LAID_OUT = ("lopsided", "rare", "clean", "balanced")
# Further cases are made from those. All but the first use draw 0 alone.
DERIVED = {
    "none": "clean",
    "lopsided, 30 more labels": "lopsided",
    "lopsided labels": "lopsided",
    "lopsided, many novel": "lopsided",
    "long tail": "balanced",
    "two classes, one label": "balanced",
    "10% wrong labels": "balanced",
}
POOLS = (*LAID_OUT, *DERIVED)
TAIL_RATIO = 20


@dataclass(frozen=True)
class Task:
    """`main` is the class that fills the lopsided pool of the same draw, if there is one."""

    labeled: Labeled
    pool: Labeled
    test: Labeled
    main: str | None = None


def read_task(folder: Path) -> Task:
    labeled, pool, test = (list_labeled([folder / part]) for part in ("labeled", "pool-truth.csv", "test"))
    task = Task(labeled, pool, test)
    lopsided = folder.parent.with_name("lopsided") / folder.name / "pool-truth.csv"
    return replace(task, main=mode(name for _, name in list_labeled([lopsided]))) if lopsided.exists() else task


def cases_of(tasks: Path, pool: str) -> Iterator[tuple[Path, Task]]:
    for folder in sorted(tasks.glob(f"{DERIVED.get(pool, pool)}/*")):
        task = read_task(folder)
        if pool in (*LAID_OUT, "none") or (folder.name.endswith("-0") and task.main):
            yield folder, varied(task, pool, folder.parent.with_name("balanced") / folder.name)


def varied(task: Task, pool: str, balanced: Path) -> Task:
    generator, classes = np.random.default_rng(0), sorted({label for _, label in task.labeled})
    known, novel = ([pair for pair in task.pool if (pair[1] in classes) == wanted] for wanted in (True, False))
    if pool == "none":
        return replace(task, pool=[])
    if pool in ("lopsided, 30 more labels", "lopsided labels"):
        of_main = [pair for pair in known if pair[1] == task.main]
        more = [of_main[i] for i in generator.permutation(len(of_main))[: 40 if pool == "lopsided labels" else 30]]
        labeled = task.labeled
        if pool == "lopsided labels":
            by_class = ([pair for pair in labeled if pair[1] == name] for name in classes)
            labeled = [
                pair
                for rank, own in enumerate(by_class)
                for pair in own[: None if own[0][1] == task.main else 1 + rank % 5]
            ]
        return replace(task, labeled=labeled + more, pool=[pair for pair in task.pool if pair not in more])
    if pool == "lopsided, many novel":
        others = [pair for pair in read_task(balanced).pool if pair[1] not in classes]
        return replace(task, pool=known + [others[i] for i in generator.permutation(len(others))[: len(known) // 3]])
    if pool == "long tail":
        for rank, name in enumerate(classes):
            members = [pair for pair in known if pair[1] == name]
            novel += members[: round(len(members) * TAIL_RATIO ** (-rank / (len(classes) - 1)))]
        return replace(task, pool=novel)
    if pool == "two classes, one label":
        parts = (task.labeled, task.pool, task.test)
        labeled, unlabeled, test = (
            [(path, classes[0] if name == classes[-1] else name) for path, name in part] for part in parts
        )
        return Task(labeled, unlabeled, test, classes[0] if task.main == classes[-1] else task.main)
    if pool == "10% wrong labels":
        labeled = list(task.labeled)
        for index in generator.permutation(len(labeled))[: round(len(labeled) / 10)]:
            path, name = labeled[index]
            labeled[index] = (path, str(generator.choice([other for other in classes if other != name])))
        return replace(task, labeled=labeled)
    return task


def paths_of(images: Labeled) -> list[Path]:
    return [path for path, _ in images]
