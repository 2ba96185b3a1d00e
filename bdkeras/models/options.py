"""From a Keras model's arguments to a checked method."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bdkeras.config.resolving import resolve
from bdkeras.methods import METHODS, build_method, labeled_name
from bdkeras.methods.base import Method, Plan
from bdkeras.models.views import are_images
from bdkeras.settings.schema import Settings
from bdscreen.common.errors import UsageError

# The `train` settings that the step itself reads. The others are about the optimiser, the batches or the loop.
STEP_SETTINGS = (
    "train.weight_decay",
    "train.decoupled_decay",
    "train.ema_decay",
    "train.ema_batch_norm",
    "train.horizon_share",
    "train.joint_weak_pass",
)
# Naming any backbone that trains from scratch gives the published defaults. It is never built.
FROM_SCRATCH = "resnet18"


def model_settings(method: str, steps: int, seed: int, augment: Sequence[str], given: Mapping[str, Any]) -> Settings:
    """Return the checked settings. `given` has dotted keys, and may hold only those that a Keras model reads."""
    own = {"method": method, "backbone": FROM_SCRATCH, "steps": steps, "seed": seed}
    presets = {"augment.presets": list(augment)} if augment else {}
    for key in given:
        section = key.partition(".")[0]
        if section in Settings.model_fields and section != "augment" and key not in STEP_SETTINGS:
            raise UsageError(
                f"A Keras model does not read the setting {key}: its optimiser, batches and backbone are yours. It "
                f"reads the method's own settings, those of augment, and {', '.join(STEP_SETTINGS)}."
            )
    return resolve(None, {**given, **presets, **own}, suit_short_runs=False)


def model_method(settings: Settings, class_counts: Sequence[int], pool_size: int | None) -> Method:
    """Make the settings' method, or raise a UsageError that says why Keras's `fit` cannot train it."""
    assert settings.steps
    plan = Plan(np.array(class_counts), settings.steps, settings.train.horizon_share, pool_capacity=pool_size or 0)
    method = build_method(settings, plan)
    name = " on ".join(map(labeled_name, settings.method_sections))
    if any(stage.review_every or stage.restart == "first_weights" for stage in method.stages):
        raise UsageError(
            f"{name} goes over the whole pool between steps, to choose or to refine its pseudo-labels, and Keras's "
            "fit only ever sees one batch. Train it with bdkeras.fit(method=...)."
        )
    samplings = [method.streams[view.stream] for view in method.views.values()]
    needs = {
        "a pass over the whole pool, for its threshold": method.threshold is None,
        "a record of each labelled example": any(one.indexed and one.source != "pool" for one in samplings),
        "a stream that mixes labelled and pool examples": any(one.source == "all" for one in samplings),
        "to change the learning rate": any(stage.rate != 1 for stage in method.stages),
    }
    for need, is_needed in needs.items():
        if is_needed:
            raise UsageError(
                f"{name} needs {need}, which Keras's fit cannot give. Train it with bdkeras.fit(method=...)."
            )
    return method


def require_room_for_pool(settings: Settings, state: Mapping[str, Any]) -> None:
    """Raise a UsageError if the method's state has a row for each pool example, and no pool size was given."""
    if any(tuple(variable.shape[:1]) == (0,) for variable in state.values()):
        raise UsageError(
            f"{settings.method} keeps a record of each pool example. Give pool_size=, and let the pool give batches "
            "(index, x), as from dataset.enumerate().shuffle(...).batch(...)."
        )


def checked_counts(class_counts: Sequence[int]) -> list[int]:
    """Return the counts as plain integers, which a model's config can hold."""
    counts = np.asarray(class_counts)
    are_numbers = counts.ndim == 1 and counts.dtype.kind in "iuf"
    if not are_numbers or len(counts) < 2 or (counts < 1).any() or (counts % 1).any():
        raise UsageError(
            "class_counts should give the number of labelled examples in each of at least two classes, as "
            f"np.bincount(labels) does, and each needs at least one. It is {class_counts!r}."
        )
    return counts.astype(int).tolist()


def require_suitable_inputs(settings: Settings, inputs: Any, has_rotation_task: bool) -> None:
    """Raise a UsageError if the method changes pixels in its own way, and these symbolic inputs do not allow that."""
    blends_pixels = any(METHODS[name].needs_pixels for name in settings.method_sections)
    if (blends_pixels or has_rotation_task) and not are_images(inputs):
        raise UsageError(f"{settings.method}, as it is set, changes pixels in its own way, so it needs images.")
    if has_rotation_task and inputs.shape[1] != inputs.shape[2]:
        raise UsageError(f"The rotation task of {settings.method} needs square images. Set its rotation_weight to 0.")
