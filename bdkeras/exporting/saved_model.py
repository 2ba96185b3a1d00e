"""The SavedModel export."""

import shutil
import tempfile
from pathlib import Path

import keras
import tensorflow as tf

from bdkeras.backbones.encoder import ENCODER, family_of
from bdkeras.exporting.signature import input_spec, serving_function
from bdkeras.exporting.verification import verify
from bdscreen.errors import UsageError
from bdscreen.files import writing_to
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
    with writing_to(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    with writing_to(path), tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as name:
        staging = Path(name)
        (staging / "metadata.json").write_text(metadata.to_json(), encoding="utf-8")
        module = tf.Module()
        module.weights = [weight.value for weight in classifier.weights]
        module.metadata = tf.saved_model.Asset(str(staging / "metadata.json"))
        module.serve = tf.function(serving_function(classifier), [input_spec(classifier)], autograph=False)
        tf.saved_model.save(module, str(staging / "new"), signatures={"serving_default": module.serve})

        with tf.device("CPU"):
            loaded = tf.saved_model.load(str(staging / "new"))
        difference = verify(classifier, lambda images: loaded.signatures["serving_default"](image=images), samples)
        if path.exists():
            path.replace(staging / "old")
        shutil.move(staging / "new", path)
    return difference
