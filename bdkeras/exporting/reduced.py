"""`export --precision`: a smaller model, compared with the fp32 one on real images before it is kept."""

import csv
import hashlib
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np
import onnx
from scipy.stats import binom

from bdkeras.calibration.threshold import moved_like
from bdkeras.data.listing import NOVEL_CLASS
from bdkeras.exporting.metadata_update import stamped
from bdkeras.exporting.quantization import to_fp16, to_int8
from bdkeras.runs.folder import RunFolder
from bdkeras.runs.labels_used import labeled_files
from bdscreen.common import console
from bdscreen.common.errors import Error, first_line
from bdscreen.common.files import native, path_hash, replacing
from bdscreen.common.parallel import map_ahead
from bdscreen.images.reading import Pixels, read_image
from bdscreen.inputs.scanning import find_images, require_existing
from bdscreen.model.file import OUTPUTS, ModelFile, is_student
from bdscreen.model.metadata import Metadata, Reduction
from bdscreen.model.sessions import Device
from bdscreen.model.training_summary import ONNX_KEY as SUMMARY_KEY
from bdscreen.model.training_summary import TrainingSummary, summary_of

SMALLEST_AGREEMENT = 0.97
# A model is refused once it is this sure to agree less. One change among 20 images shows nothing.
SURE_ENOUGH = 0.8
IMAGES_COMPARED, ENOUGH_TO_COMPARE = 300, 100
# An int8 model is fitted on these, and they take no part in the comparison.
IMAGES_FOR_FITTING = 100
FEWEST_IMAGES = 10
NO_FASTER = "unchanged: a student still computes in fp32, and only its file shrinks"


@dataclass(frozen=True)
class _Measurement:
    """One model's outputs for the images of the comparison, and the time that it took."""

    closest: np.ndarray
    novelty: np.ndarray
    mean_embedding: np.ndarray
    seconds: float

    def answers(self, threshold: float) -> np.ndarray:
        return np.where(self.novelty > threshold, NOVEL_CLASS, self.closest)

    @property
    def images_per_second(self) -> float:
        return len(self.novelty) / self.seconds


def write_reduced(run: RunFolder, precision: str, path: Path, folder: Path | None, force: bool) -> None:
    """Write the run's model to `path` in "fp16" or "int8", and print how it compares with the fp32 model.

    They are compared on the images in `folder`, or else on the run's own.
    Unless `force` is set, a model that disagrees too often is refused.
    """
    device: Device = "cpu" if precision == "int8" else "auto"  # Where the new model will run.
    full = ModelFile(run.path, device)
    images = _comparison_images(run, folder, full.metadata)
    fitting, images = np.split(images, [min(IMAGES_FOR_FITTING, len(images) // 3) if precision == "int8" else 0])
    images = images[:IMAGES_COMPARED]
    console.say(f"Comparing {precision} with fp32 on {len(images):,} images.")
    if len(images) < ENOUGH_TO_COMPARE:
        console.warn("so few images show only a large loss. Give a folder of a few hundred typical ones as --images.")
    weights_only = is_student(full.metadata)
    model = _converted(full.path, precision, fitting, weights_only)
    with replacing(path) as temporary:
        temporary.write_bytes(stamped(model, full.metadata, {}))
        before = _measure(full, images)
        after = _measure(ModelFile(temporary, device), images)
        if not np.isfinite(after.novelty).all():
            raise Error(f"The {precision} model gives scores that are not finite, so it was not written.")

        metadata = recalibrated(full.metadata, before.novelty, after.novelty)
        old_answers = before.answers(full.metadata.threshold)
        new_answers = after.answers(metadata.threshold)
        agreement = float(np.mean(old_answers == new_answers))
        other_flag = int(np.sum((old_answers == NOVEL_CLASS) != (new_answers == NOVEL_CLASS)))
        other_class = int(np.sum(old_answers != new_answers)) - other_flag
        speed = f"{before.images_per_second:,.1f} -> {after.images_per_second:,.1f} images/s on {full.provider}"
        console.say(
            f"Size       {full.path.stat().st_size / 1e6:,.1f} MB -> {temporary.stat().st_size / 1e6:,.1f} MB\n"
            f"Speed      {NO_FASTER if weights_only else speed}\n"
            f"Threshold  {full.metadata.threshold:.4g} -> {metadata.threshold:.4g}\n"
            f"Decisions  {agreement:.1%} the same; {other_flag:,} differ in the flag, and {other_class:,} in the class"
        )
        if _disagrees(other_flag + other_class, len(images)) and not force:
            raise Error(
                f"The {precision} model agrees with fp32 on {agreement:.1%} of the images, which is under "
                f"{SMALLEST_AGREEMENT:.0%}, so it was not written. Pass --force to have it anyway."
            )
        reduction: Reduction = {"precision": precision, "agreement": agreement, "images": len(images)}
        summary = _moved(summary_of(full), before, after)
        properties = {SUMMARY_KEY: summary.to_json()} if summary else {}
        temporary.write_bytes(stamped(model, _marked_as_reduced(metadata, reduction, temporary), properties))


def _disagrees(changes: int, images: int) -> bool:
    """Tell whether a model that just met SMALLEST_AGREEMENT would most likely have changed fewer decisions."""
    return bool(binom.cdf(changes - 1, images, 1 - SMALLEST_AGREEMENT) >= SURE_ENOUGH)


def _converted(source: Path, precision: str, images: Pixels, weights_only: bool) -> onnx.ModelProto:
    try:
        model = onnx.load(source)
        return to_fp16(model, weights_only) if precision == "fp16" else to_int8(model, images, weights_only)
    except OSError:
        raise
    except Exception as error:  # onnxruntime's tools raise many kinds.
        raise Error(f"The conversion to {precision} failed: {first_line(error)}.") from error


def _marked_as_reduced(metadata: Metadata, reduction: Reduction, model_file: Path) -> Metadata:
    """Return the metadata with an id of its own, so that this model's rows are never taken for the fp32 model's."""
    digest = hashlib.sha256(model_file.read_bytes()).hexdigest()[:4]
    provenance = metadata.provenance.copy()
    provenance["reduced"] = reduction
    return replace(metadata, model_id=f"{metadata.model_id}-{reduction['precision']}-{digest}", provenance=provenance)


def recalibrated(metadata: Metadata, before: np.ndarray, after: np.ndarray) -> Metadata:
    """Move the threshold and the calibration table as the same images' novelty has moved, rank for rank.

    The images that the table came from may be gone, or be held out of folds that no longer exist.
    """
    moved = partial(moved_like, before=before, after=after)
    calibration = metadata.calibration.copy()
    calibration["rule"] += "; adjusted to the lower precision"
    if "known_novelty" in calibration:
        calibration["known_novelty"] = moved(calibration["known_novelty"]).round(5).tolist()
    if "novel_novelty" in calibration:
        calibration["novel_novelty"] = moved(calibration["novel_novelty"]).round(5).tolist()
    return replace(metadata, threshold=float(moved(metadata.threshold)), calibration=calibration)


def _moved(summary: TrainingSummary | None, before: _Measurement, after: _Measurement) -> TrainingSummary | None:
    """Move the summary of the training images as the outputs have moved, or the rounding would look like drift."""
    if summary is None:
        return None
    landmarks = summary.landmarks + (after.mean_embedding - before.mean_embedding)
    return replace(summary, landmarks=landmarks, novelty=moved_like(summary.novelty, before.novelty, after.novelty))


def _measure(model: ModelFile, images: Pixels) -> _Measurement:
    batches = np.split(images, range(model.batch_size, len(images), model.batch_size))
    model.run(batches[0])  # The first call is slow, and must not be timed.
    began = perf_counter()
    scores, novelty, embeddings = [], [], []
    with console.progress("Comparing", len(images)) as advance:
        for outputs in map_ahead(lambda batch: model.run(batch, OUTPUTS), batches):
            scores.append(outputs["scores"])
            novelty.append(outputs["novelty"])
            embeddings.append(outputs["embedding"])
            advance(len(outputs["novelty"]))
    return _Measurement(
        closest=np.concatenate(scores).argmax(axis=1),
        novelty=np.concatenate(novelty).astype(np.float64),
        mean_embedding=np.concatenate(embeddings).mean(axis=0),
        seconds=perf_counter() - began,
    )


def _comparison_images(run: RunFolder, folder: Path | None, metadata: Metadata) -> Pixels:
    """Read a fair sample of the folder's images, or else of those of the run that are still where they were."""
    if folder:
        require_existing([folder])
    paths = set(find_images([folder]) if folder else _training_images(run))
    shuffled = sorted(paths, key=lambda path: path_hash(str(path)))
    sample = [path for path in shuffled if path.exists()][: IMAGES_FOR_FITTING + IMAGES_COMPARED]
    results = map_ahead(
        lambda path: read_image(path, metadata.image_size, metadata.resize, rendering=metadata.rendering), sample
    )
    images = [image for image in results if isinstance(image, np.ndarray)]
    if len(images) < FEWEST_IMAGES:
        raise Error(
            f"The comparison with fp32 needs {FEWEST_IMAGES} images or more, and found {len(images)}. "
            "Give a folder of typical ones as --images."
        )
    return np.stack(images)


def _training_images(run: RunFolder) -> list[Path]:
    """Return the paths of the run's readable pool images, and of its labelled images."""
    try:
        with run.pool_predictions.open(encoding="utf-8", errors="surrogateescape", newline="") as file:
            rows = csv.DictReader(file)
            if not {"path", "status"} <= set(rows.fieldnames or ()):
                raise csv.Error("other columns")
            pool = [Path(native(row["path"])) for row in rows if row["status"] == "ok"]
    except (FileNotFoundError, csv.Error):
        console.warn(f"{run.pool_predictions} is missing or damaged, so the comparison has no pool images.")
        pool = []
    return pool + list(labeled_files(run))
