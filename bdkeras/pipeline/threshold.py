"""Setting a trained model's threshold from whatever images were kept from its training."""

from pathlib import Path

import numpy as np

from bdkeras.calibration.known_in_pool import known_sample_with_pool
from bdkeras.calibration.threshold import calibrated, calibrated_on_held_out, supported_share, with_novel_examples
from bdkeras.data.calibration_images import known_images
from bdkeras.data.listing import options_of
from bdkeras.data.results import readable
from bdkeras.evaluation.scoring import novelty_of
from bdkeras.pipeline.steps import Inputs, Trained
from bdkeras.screener.config import ScreenerConfig
from bdscreen.common import console
from bdscreen.common.errors import Error
from bdscreen.model.metadata import Metadata
from bdscreen.model.thresholds import highest_supported_share


def with_threshold(inputs: Inputs, trained: Trained, metadata: Metadata) -> Metadata:
    """Set the threshold from the `--val` images, or else from cross-validation. With neither, leave the method's.

    With `--catch-novel`, the examples of "none of these" set it instead.
    """
    settings = inputs.settings.novelty
    if settings.threshold == "calibrated" and len(novelty := _validation_novelty(inputs, trained)):
        metadata = calibrated(metadata, novelty, supported_share(settings.keep_known, len(novelty)), "validation")
    elif settings.threshold == "calibrated" and (known := _known_with_pool(inputs, trained, metadata)) is not None:
        share = supported_share(settings.keep_known, len(known))
        metadata = calibrated(metadata, known, share, "pool-cross-validation")
    elif settings.threshold == "calibrated" and trained.held_out:
        metadata = calibrated_on_held_out(metadata, trained.held_out, settings.keep_known)
    elif trained.method.threshold is None and not len(trained.images.dataset.unlabeled.rows):
        console.warn(
            f"{inputs.settings.method} has learned its threshold from labelled images alone, so it will flag many "
            "known images. Set it with `bdkeras calibrate`."
        )

    novelty, fair = _unseen_examples(inputs, trained)
    if len(novelty):
        return with_novel_examples(metadata, novelty, fair, settings.catch_novel)
    if settings.catch_novel:
        console.warn("no novel example could be held out, so --catch-novel has no effect.")
    return metadata


def _known_with_pool(inputs: Inputs, trained: Trained, metadata: Metadata) -> np.ndarray | None:
    """Return the novelty of known images as the labels and the pool show it, if there is only one good class."""
    good = list(map(metadata.class_names.index, metadata.good_classes))
    if len(good) > 1 or not trained.held_out:
        return None
    held_out, dataset = trained.held_out, trained.images.dataset
    in_pool = {inputs.keys[path] for path in inputs.listing.unlabeled}
    from_pool = np.array([dataset.labeled_keys[image] in in_pool for image in held_out.labeled.images])
    is_good = dataset.labeled.columns["label"][held_out.labeled.images] == good[0]
    # All of those are held out, and only a share of the other pool images.
    reviewed = (from_pool & is_good & ~held_out.fair) * min(1, len(held_out.pool.images) / max(len(in_pool), 1))
    known = known_sample_with_pool(ScreenerConfig.of(inputs.settings).novel_share, held_out, good[0], reviewed)
    # Where even these are too few, chosen labels must have their say.
    is_enough = known is not None and inputs.settings.novelty.keep_known <= highest_supported_share(len(known))
    return known if is_enough or trained.held_out.fair.all() else None


def _validation_novelty(inputs: Inputs, trained: Trained) -> np.ndarray:
    """Return the novelty of the `--val` images. That none can be read by now must not cost the trained model."""
    if inputs.validation:
        try:
            images = _good_validation_images(inputs, trained.defect_classes)
            return novelty_of(trained.classify(images), len(images))
        except Error as error:
            console.warn(f"the threshold is set without --val; `bdkeras calibrate` can set it later. {error}")
    return np.empty(0)


def _good_validation_images(inputs: Inputs, defects: list[str] | None) -> list[Path]:
    """Return the `--val` images less those of `defects`, which were not known to be such when they were listed."""
    if not defects:
        return inputs.validation
    data, names = inputs.settings.data, inputs.listing.class_names
    good = {path for source in data.val for path in known_images(source, names, options_of(data), defects)}
    return [path for path in inputs.validation if path in good]


def _unseen_examples(inputs: Inputs, trained: Trained) -> tuple[np.ndarray, np.ndarray]:
    """Return the novelty of the examples of "none of these" that were held out, and which of them are a fair sample."""
    novelty, picked = [], []
    if inputs.held_back:
        outputs = readable(trained.classify(inputs.held_back))
        novelty = [float(each["novelty"]) for each in outputs.values()]
        picked = [inputs.listing.picked.get(path) for path in outputs]
    elif held_out := trained.held_out:
        dataset = trained.images.dataset
        novelty = held_out.examples.novelty.tolist()
        picked = [dataset.picked[dataset.pool_keys[index]] for index in held_out.examples.images]
    return np.array(novelty), np.array([how != "chosen" for how in picked], bool)
