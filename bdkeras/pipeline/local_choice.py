"""Whether a frozen run gets a local score, and whether some of its classes are defects of another."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache as remembered
from functools import partial
from itertools import islice
from pathlib import Path

import keras
import numpy as np

from bdkeras.backbones.family import Pretrained
from bdkeras.data.dataset import Keys, is_readable
from bdkeras.data.training_set import TrainingSet
from bdkeras.devices.cluster import current_cluster
from bdkeras.features.cache import FeatureCache
from bdkeras.features.encoders import open_encoder, open_with_patches
from bdkeras.pipeline.steps import Inputs
from bdkeras.screener.config import ScreenerConfig
from bdkeras.screener.local.deciding import good_class_among, is_one_product_each, is_varied, may_be_one_product
from bdscreen.common import console
from bdscreen.common.errors import Error, UsageError

GOOD_NAMES = re.compile(r"good|ok|okay|pass(ed)?|intact|flawless|(no|non)[\W_]?defect(ive|s)?|defect[\W_]?free")
# These are also the names of one diagnosis among others, so they count only under --defects.
WEAKER_NAMES = re.compile("normal|healthy")
# With fewer, nothing shows how far apart two good images lie.
FEWEST_GOOD = 3
MOST_CLASSES_TRIED = 50


@dataclass(frozen=True)
class Choice:
    """What a run does about small defects, with the encoder and the cache for that.

    Attributes:
        reason: The choice in words, which the model file keeps.
        good: Under a local score, the number of the only good class, if there is one. Any others are its defects.
    """

    encoder: keras.Model
    cache: FeatureCache
    reason: str
    good: int | None = None

    @property
    def is_on(self) -> bool:
        """Whether the model has a local score."""
        return self.cache.patch_store is not None

    def for_screener(self, data: TrainingSet) -> TrainingSet:
        """Return what the screener learns: only the good class, if there is one, as a defect hardly shows in it."""
        return data if self.good is None else data.of_one_class(self.good)


def choose_local_score(inputs: Inputs, weights: Pretrained) -> Choice:
    """Decide as the settings ask, or else from some of the labelled images, which this encodes. Say what was chosen."""
    choice = _chosen(inputs, weights)
    console.say(f"The local score, which finds small defects, is {choice.reason}.")
    return choice


def _chosen(inputs: Inputs, weights: Pretrained) -> Choice:
    settings, names = inputs.settings, inputs.listing.class_names
    if len(names) == 1 and not _has_readable(inputs, names[0], 2):
        raise Error(f"The only class, '{names[0]}', needs two or more different images that can be read.")
    plain = open_encoder(weights, settings, inputs.devices)
    asked = settings.defects.is_asked_for
    if settings.defects.enabled is False or not settings.novelty.guarded:
        return Choice(*plain, "off, as the settings ask")
    extended = remembered(partial(open_with_patches, *plain, weights, settings.frozen.grid, inputs.devices))

    def off(obstacle: str) -> Choice:
        if asked:
            raise UsageError(f"--defects cannot be used, as {obstacle}.")
        return Choice(*plain, f"off, as {obstacle}")

    if settings.defects.good_class is not None:
        good, is_inspection = names.index(settings.defects.good_class) if len(names) > 1 else None, True
    else:
        good, is_inspection = _judged(inputs, plain[1], lambda: (opened := extended()) and opened[1])
    if not (asked or is_inspection):
        why = "the images are of varied things" if len(names) == 1 else "the classes differ as whole images"
        return Choice(*plain, f"off, as {why}; --defects turns it on")
    if not (opened := extended()):
        return off(f"{weights.family.title} gives no patches")
    for name in names if good is None else [names[good]]:
        if not _has_readable(inputs, name, FEWEST_GOOD):
            return off(f"the class '{name}' has fewer than {FEWEST_GOOD} labelled images that can be read")

    if good is not None:
        others = console.some_of(name for name in names if name != names[good])
        return Choice(*opened, f"on, and takes {others} for defects of '{names[good]}'", good)
    why = "the images look like one product" if len(names) == 1 else "each class looks like one product"
    reason = "on, as --defects asks" if asked else f"on, as {why}; --no-defects turns it off"
    return Choice(*opened, reason, 0 if len(names) == 1 else None)


def _has_readable(inputs: Inputs, name: str, count: int) -> bool:
    files = {inputs.keys[path]: path for path, label in inputs.listing.labeled if label == name}
    readable = (path for path in files.values() if is_readable(path, inputs.settings.data.rendering))
    return len(list(islice(readable, count))) == count


def _judged(
    inputs: Inputs, cache: FeatureCache, with_patches: Callable[[], FeatureCache | None]
) -> tuple[int | None, bool]:
    """Return the class of which the others are defects, if any; and whether the images seem to be of products."""
    config, names = ScreenerConfig.of(inputs.settings).local, inputs.listing.class_names
    patterns = [GOOD_NAMES, WEAKER_NAMES] if inputs.settings.defects.enabled else [GOOD_NAMES]
    called_good = [n for n, name in enumerate(names) if any(each.fullmatch(name.casefold()) for each in patterns)]
    called = called_good[0] if len(called_good) == 1 else None
    if len(names) == 1 and called is not None:  # No image could change that, so none is encoded without its patches.
        return None, True
    own, (files, labels) = config.deciding, _encoded_sample(inputs, cache, config.deciding.labels[1])
    if len(np.unique(labels)) < min(len(names), MOST_CLASSES_TRIED):  # Their files have gone, which is an error later.
        return None, False
    keys = list(files.values())
    first_tokens, good = cache.tokens_of(keys)[:, 0].astype(np.float32), None

    if len(names) == 1:
        is_inspection = not is_varied(own, first_tokens)
    else:
        can_be_shown = len(names) <= own.most_classes and np.bincount(labels).min() >= own.labels[0]
        is_worth_trying = len(names) <= MOST_CLASSES_TRIED and (called is not None or can_be_shown)
        extended = with_patches() if is_worth_trying and may_be_one_product(own, first_tokens, labels) else None
        if extended and not extended.add_files(files):
            good = good_class_among(config, first_tokens, extended.patches_of(keys), labels, called)
        is_inspection = good is not None or is_one_product_each(own, first_tokens, labels)
    # Another machine's rounding could decide otherwise.
    verdict = current_cluster().arrays_from_chief({"verdict": np.array([-1 if good is None else good, is_inspection])})
    number, is_inspection = verdict["verdict"].tolist()
    return None if number < 0 else number, bool(is_inspection)


def _encoded_sample(inputs: Inputs, cache: FeatureCache, count: int) -> tuple[Keys, np.ndarray]:
    """Encode up to `count` distinct labelled images of each class, and return the readable ones with their classes."""
    names = inputs.listing.class_names
    by_class: dict[str, dict[bytes, Path]] = {name: {} for name in names}
    for path, name in inputs.listing.labeled:
        by_class[name][inputs.keys[path]] = path
    tried = [sorted(by_class[name].items())[:count] for name in names[:MOST_CLASSES_TRIED]]
    cache.add_files({path: key for images in tried for key, path in images})
    readable = [(path, key, label) for label, images in enumerate(tried) for key, path in images if key in cache]
    return {path: key for path, key, _ in readable}, np.array([label for _, _, label in readable], int)
