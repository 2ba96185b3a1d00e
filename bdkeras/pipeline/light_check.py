"""Warning when the `light` profile's smaller images lose much on the user's own."""

import numpy as np

from bdkeras.backbones.family import Pretrained
from bdkeras.data.dataset import Dataset
from bdkeras.features.encoders import open_encoder
from bdkeras.features.tokens import pooled_features
from bdkeras.pipeline.steps import Inputs
from bdkeras.runs.findings import Findings
from bdkeras.screener.config import ScreenerConfig
from bdkeras.screener.layer_weights import left_out_accuracy, trial_labels
from bdkeras.settings.profiles import PROFILES
from bdscreen.common import console

IMAGES_COMPARED = 200
# In accuracy. Less than this is within what a few dozen labels differ by chance.
LARGE_LOSS = 0.07


def light_findings(inputs: Inputs, weights: Pretrained, dataset: Dataset) -> Findings:
    """For a light run, compare a quick classifier of the labelled images at its size and at the standard one."""
    settings, light = inputs.settings, PROFILES["light"]
    if (settings.backbone, settings.image_size) != (light["backbone"], light["data.image_size"]):
        return Findings()
    config, labels = ScreenerConfig.of(settings), dataset.labeled.columns["label"]
    chosen = trial_labels(labels, IMAGES_COMPARED)
    if not labels.any() or np.bincount(labels[chosen]).max() < 2:
        return Findings()
    console.say(f"Encoding {console.counted(len(chosen), 'labelled image')} at full size, to see what light loses.")
    data = settings.data.model_copy(update={"image_size": PROFILES["standard"]["data.image_size"]})
    _, cache = open_encoder(weights, settings.model_copy(update={"data": data}), inputs.devices)
    cache.add_files({dataset.labeled_paths[row]: dataset.labeled_keys[row] for row in chosen})
    chosen = np.array([row for row in chosen if dataset.labeled_keys[row] in cache.store])
    if not len(chosen) or np.bincount(labels[chosen]).max() < 2:  # Their files have gone since they were encoded.
        return Findings()

    at_both_sizes = (
        dataset.inputs[dataset.labeled.rows[chosen]],
        cache.tokens_of([dataset.labeled_keys[row] for row in chosen]),
    )
    small, large = (
        left_out_accuracy(config.distance, pooled_features(tokens, config.grid), labels[chosen])
        for tokens in at_both_sizes
    )
    loses_much = large - small >= LARGE_LOSS
    if loses_much:
        console.warn(
            f"the light profile loses much on these images: a quick classifier gets {small:.0%} of the labelled ones "
            f"right, and {large:.0%} at full size. Leave out --profile light, if you can afford to."
        )
    return Findings(
        light={"accuracy": small, "standard_accuracy": large, "images": len(chosen), "loses_much": loses_much}
    )
