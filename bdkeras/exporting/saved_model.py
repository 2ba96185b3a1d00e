"""The SavedModel export."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import keras
import tensorflow as tf

from bdkeras.backbones.encoder import ENCODER, family_of
from bdkeras.exporting.signature import input_spec, serving_function, verify
from bdscreen.common.errors import UsageError
from bdscreen.common.files import beside, copy_folder_permissions, writing_to
from bdscreen.images.reading import Pixels
from bdscreen.model.metadata import Metadata


def write_saved_model(classifier: keras.Model, metadata: Metadata, samples: Pixels, path: Path) -> float:
    """Write the classifier as a SavedModel, and return its largest difference from Keras on `samples`.

    `path` changes only once the new folder has passed that verification.
    """
    if metadata.provenance["training"] in ("frozen", "finetuned"):
        family = family_of(classifier.get_layer(ENCODER))
        if family and not family.runs_in_keras:
            raise UsageError(f"A SavedModel cannot hold {family.title}, which TensorFlow does not run. Export to ONNX.")
    with writing_to(path), _replacing_folder(path.resolve()) as (staging, new):
        (staging / "metadata.json").write_text(metadata.to_json(), encoding="utf-8")
        module = tf.Module()
        module.weights = [weight.value for weight in classifier.weights]
        module.metadata = tf.saved_model.Asset(str(staging / "metadata.json"))
        module.serve = tf.function(serving_function(classifier), [input_spec(classifier)], autograph=False)
        tf.saved_model.save(module, str(new), signatures={"serving_default": module.serve})

        with tf.device("CPU"):
            loaded = tf.saved_model.load(str(new))
        return verify(classifier, lambda images: loaded.signatures["serving_default"](image=images), samples)


@contextmanager
def _replacing_folder(path: Path) -> Iterator[tuple[Path, Path]]:
    """Yield a scratch folder, and a path in it that takes the place and the permissions of `path` on success."""
    staging = beside(path, "partial")  # Always the same, so that the next export removes a killed one's.
    new, old = staging / "new", staging / "old"
    try:
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(0o700, parents=True)
        yield staging, new
        if path.exists():
            copy_folder_permissions(path, new)
            path.replace(old)
        new.replace(path)
    finally:
        if old.exists() and not path.exists():
            old.replace(path)
        shutil.rmtree(staging, ignore_errors=True)
