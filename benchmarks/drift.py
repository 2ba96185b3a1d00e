"""How often changed images are noticed, and how often unchanged ones raise an alarm.

python benchmarks/drift.py MODEL TEST WORK

TEST has class folders, with novel classes among them. The model's outputs are kept in WORK, so it can be started again.
"""

import argparse
import io
from collections.abc import Callable, Sequence
from itertools import combinations
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from bdkeras.data.listing import list_labeled
from bdscreen.images.in_memory import InMemory
from bdscreen.images.reading import Unreadable
from bdscreen.model.drift import Drift, Observed, judge
from bdscreen.model.file import OUTPUTS, ModelFile
from bdscreen.model.training_summary import summary_of

Change = Callable[[Image.Image], Image.Image]

BATCH, BATCHES = 50, 400
HARM = 0.05


def blur(radius: float) -> Change:
    return lambda image: image.filter(ImageFilter.GaussianBlur(radius))


def cast(red: float, blue: float) -> Change:
    return lambda image: Image.fromarray((np.asarray(image) * [red, 1, blue]).clip(0, 255).astype(np.uint8))


def jpeg(quality: int) -> Change:
    def compressed(image: Image.Image) -> Image.Image:
        image.save(file := io.BytesIO(), "JPEG", quality=quality)
        return Image.open(file).convert("RGB")

    return compressed


CHANGES = {
    "blur": {"radius 1.2": blur(1.2), "radius 3": blur(3)},
    "cast": {"mild": cast(1.1, 0.85), "strong": cast(1.25, 0.65)},
    "JPEG": {"quality 15": jpeg(15), "quality 5": jpeg(5)},
}


def observe(model: ModelFile, paths: Sequence[Path], change: Change, kept: Path) -> list[Observed]:
    if not kept.exists():
        images = (InMemory(str(path), change(Image.open(path).convert("RGB"))) for path in paths)
        results = [outputs for batch in model.run_batches(images, OUTPUTS) for _, outputs in batch]
        observed = [Observed.of(outputs) for outputs in results if not isinstance(outputs, Unreadable)]
        assert len(observed) == len(paths)
        kept.parent.mkdir(parents=True, exist_ok=True)
        np.savez(kept, *map(np.array, zip(*observed, strict=True)))
    return [Observed(*image) for image in zip(*np.load(kept).values(), strict=True)]


def main(model: Path, test: Path, work: Path) -> None:
    model_file = ModelFile(model)
    metadata, summary = model_file.metadata, summary_of(model_file)
    paths, labels = zip(*list_labeled([test]), strict=True)
    truth = np.array([metadata.class_names.index(name) if name in metadata.class_names else -1 for name in labels])
    work /= metadata.model_id
    generator = np.random.default_rng(0)

    def verdict(images: list[Observed], batch: np.ndarray) -> Drift:
        return judge(summary, [images[index] for index in batch], metadata.class_names, metadata.threshold)

    def accuracies(images: list[Observed], batch: np.ndarray) -> np.ndarray:
        """Return the share of known images with the right class, and that of all images with the right answer."""
        closest = np.array([images[index].closest for index in batch])
        answers = np.where([images[index].novelty > metadata.threshold for index in batch], -1, closest)
        return np.array([np.mean((closest == truth[batch])[truth[batch] >= 0]), np.mean(answers == truth[batch])])

    def drawn(among: Sequence[str]) -> np.ndarray:
        return generator.permutation(np.flatnonzero(np.isin(labels, among)))[:BATCH]

    clean = observe(model_file, paths, lambda image: image, work / "unchanged.npz")
    names, everything = sorted(set(labels)), np.arange(len(paths))
    pairs = list(combinations(names, 2))
    batches = [drawn(names) for _ in range(BATCHES)]
    for kind, unchanged in {
        "any classes": batches,
        "two classes": [drawn(pairs[index % len(pairs)]) for index in range(BATCHES)],
        "one class": [drawn([names[index % len(names)]]) for index in range(BATCHES)],
        "the whole set": [everything],
    }.items():
        verdicts = [verdict(clean, batch) for batch in unchanged]
        print(
            f"unchanged, {kind}: alarms in {np.mean([bool(each.images_changed) for each in verdicts]):.1%}, "
            f"change at most {max(each.change or 0 for each in verdicts):.2f}; "
            f"another mix in {np.mean([bool(each.mix_changed) for each in verdicts]):.1%}",
            flush=True,
        )

    for kind, strengths in CHANGES.items():
        noticed_if_harmful = []
        for strength, change in strengths.items():
            changed = observe(model_file, paths, change, work / f"{kind} {strength}.npz")
            noticed = np.array([bool(verdict(changed, batch).images_changed) for batch in batches])
            harmful = np.array([max(accuracies(clean, b) - accuracies(changed, b)) >= HARM - 1e-9 for b in batches])
            noticed_if_harmful += noticed[harmful].tolist()
            inlier, overall = 100 * (accuracies(clean, everything) - accuracies(changed, everything))
            print(
                f"{kind}, {strength}: costs {inlier:.1f} points on known images and {overall:.1f} overall; "
                f"change {verdict(changed, everything).change:.1f}; noticed in {noticed.mean():.1%}, "
                f"and in {noticed[harmful].sum()} of the {harmful.sum()} batches that lose {100 * HARM:g} points",
                flush=True,
            )
        print(f"{kind}: noticed in {sum(noticed_if_harmful)} of {len(noticed_if_harmful)} harmed batches", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "test", "work"):
        parser.add_argument(name, type=Path)
    main(**vars(parser.parse_args()))
