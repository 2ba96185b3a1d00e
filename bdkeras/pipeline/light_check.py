"""Warning when the `light` profile's smaller images lose much on the user's own."""

import numpy as np

from bdkeras.backbones.encoder import load_encoder
from bdkeras.backbones.family import Pretrained
from bdkeras.data.dataset import Dataset
from bdkeras.data.listing import Listing
from bdkeras.networks.encoder_runner import encoder_runner
from bdkeras.novelty.mix import left_out_accuracy, trial_labels
from bdkeras.novelty.space import summaries_of
from bdkeras.pipeline.encoding import encode, feature_store
from bdkeras.pipeline.steps import Inputs
from bdkeras.runs.findings import Findings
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
    labels = dataset.labeled.columns["label"]
    chosen = trial_labels(labels, IMAGES_COMPARED)
    if np.bincount(labels[chosen]).max() < 2:
        return Findings()
    console.say(f"Encoding {console.counted(len(chosen), 'labelled image')} at full size, to see what light loses.")
    data = settings.data.model_copy(update={"image_size": PROFILES["standard"]["data.image_size"]})
    full = settings.model_copy(update={"data": data})
    encoder = load_encoder(weights, full.image_size, full.frozen.grid, earlier_blocks=True)
    store = feature_store(weights, full, encoder)
    listing = Listing(labeled=[(dataset.labeled_paths[row], "") for row in chosen], unlabeled=[], test=[])
    encode(encoder_runner(encoder, inputs.devices), store, listing, inputs.keys, full, None)
    chosen = np.array([row for row in chosen if dataset.labeled_keys[row] in store])
    if not len(chosen) or np.bincount(labels[chosen]).max() < 2:  # Their files have gone since they were encoded.
        return Findings()

    at_both_sizes = (
        dataset.inputs[dataset.labeled.rows[chosen]],
        store.array()[store.rows_of([dataset.labeled_keys[row] for row in chosen])],
    )
    small, large = (
        left_out_accuracy(summaries_of(tokens, full.frozen.grid), labels[chosen]) for tokens in at_both_sizes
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
