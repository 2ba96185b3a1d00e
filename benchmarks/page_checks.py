"""Whether what the pages could show is true: is attention a faithful heat map, and do the groups follow the objects?

python benchmarks/page_checks.py RUN TASK

RUN is a fit on TASK, which has pool-truth.csv for the path and label of each pool image. No test image is used.
"""

import csv
import sys
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from bdkeras.data.listing import list_labeled
from bdkeras.runs.folder import RunFolder
from bdscreen.images.reading import read_image
from bdscreen.model.file import ModelFile

IMAGES = 200


def hidden(image: np.ndarray, cells: np.ndarray, side: int) -> np.ndarray:
    """Return the image with some cells of a square grid painted in its mean colour."""
    mask = np.isin(np.arange(side * side), cells).reshape(side, side)
    scale = len(image) // side
    return np.where(mask.repeat(scale, 0).repeat(scale, 1)[..., None], image.mean(axis=(0, 1)), image).astype(np.uint8)


def faithfulness(model: ModelFile, paths: list[Path]) -> None:
    generator, moves, flagged = np.random.default_rng(0), [], []
    for index in generator.permutation(len(paths))[:IMAGES]:
        image = read_image(paths[index], model.metadata.image_size, model.metadata.resize)
        assert isinstance(image, np.ndarray)
        whole = model.run(image[None])
        attention, closest = whole["attention"][0], whole["scores"].argmax()
        quarters = np.argsort(-attention.ravel()), generator.permutation(attention.size)
        parts = model.run(np.stack([hidden(image, cells[: attention.size // 4], len(attention)) for cells in quarters]))
        moves.append(np.abs(parts["scores"][:, closest] - whole["scores"][0, closest]))
        flagged.append(whole["novelty"][0] > model.metadata.threshold)
    for name, some in (("images", np.array(moves)), ("flagged images", np.array(moves)[flagged])):
        hottest, random = some.T
        print(
            f"On {len(some)} {name}, hiding the hottest quarter moves the score {hottest.mean() / random.mean():.2f} "
            f"times as far as a random one, and less far for {np.mean(hottest < random):.0%} of them."
        )


def purity(run: RunFolder, truth: dict[str, str]) -> None:
    groups = defaultdict(list)
    with run.groups.open(encoding="utf-8-sig", newline="") as file:
        for row in csv.DictReader(file):
            groups[row["group"]].append(truth[Path(row["path"]).name])
    groups.pop("", None)
    commonest = {number: Counter(names).most_common(1)[0][0] for number, names in groups.items()}
    for title, share in (("a group", 1), ("its first half", 0.5)):
        right = [name == commonest[n] for n, names in groups.items() for name in names[: round(share * len(names))]]
        print(f"{np.mean(right):.0%} of {title} is of the group's commonest class ({len(groups)} groups).")


if __name__ == "__main__":
    run, task = map(Path, sys.argv[1:])
    pool = list_labeled([task / "pool-truth.csv"])
    purity(RunFolder(run), {path.name: label for path, label in pool})
    faithfulness(ModelFile(run), [path for path, _ in pool])
