"""`bdkeras evaluate`."""

from pathlib import Path
from typing import Any

import numpy as np

from bdkeras.data.listing import Labeled, list_labeled
from bdkeras.metrics import class_numbers, open_set_metrics
from bdscreen import console
from bdscreen.errors import Error
from bdscreen.files import StrPath
from bdscreen.model_file import ModelFile
from bdscreen.reading import Unreadable
from bdscreen.scanning import require_existing
from bdscreen.thresholds import choose_threshold


def evaluate(
    model: StrPath, test_dir: StrPath, *, keep_known: float | None = None, threshold: float | None = None
) -> dict[str, Any]:
    """Score a model on labelled images, and return what `evaluate --json` prints.

    Args:
        model: A run folder or an ONNX file.
        test_dir: Class folders or a label CSV. Classes are matched by name, and any other is novel.
        keep_known: Use the threshold that aims to keep this share of known images, such as 0.9.
        threshold: Flag images whose novelty is above this, in place of the model's own threshold.
    """
    require_existing([Path(test_dir)])
    images, model_file = list_labeled([Path(test_dir)])[0], ModelFile(model)
    return score_images(model_file, images, choose_threshold(model_file.metadata, threshold, keep_known))


def score_images(model: ModelFile, images: Labeled, threshold: float) -> dict[str, Any]:
    class_names = model.metadata.class_names
    labels, scores, novelty, unreadable = [], [], [], {}
    with console.progress("Evaluating", len(images)) as advance:
        for (_, label), (path, outputs) in zip(images, model.run_files(path for path, _ in images), strict=True):
            advance()
            if isinstance(outputs, Unreadable):
                unreadable[str(path)] = outputs.reason
            else:
                labels.append(label)
                scores.append(outputs["scores"])
                novelty.append(outputs["novelty"])
    console.warn_unreadable(unreadable)
    if not labels:
        raise Error("None of the test images could be read.")
    present = set(labels)
    if absent := [name for name in class_names if name not in present]:
        console.warn(f"there are no test images of {', '.join(absent)}; the figures cover the other classes.")
    truth = class_numbers(labels, class_names)
    return open_set_metrics(truth, np.stack(scores), np.stack(novelty), threshold, class_names) | {
        "novel_classes": sorted(present - set(class_names)),
        "unreadable": unreadable,
        "model": model.metadata.model_id,
    }
