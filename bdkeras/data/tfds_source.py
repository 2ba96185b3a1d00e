"""A tensorflow-datasets set. Its images are written out, and then read like any others."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from bdkeras.data.listing import Labeled
from bdkeras.data.protocols import Source
from bdkeras.runtime import import_beside_keras
from bdkeras.settings.data import TfdsSettings
from bdscreen.common import console
from bdscreen.common.errors import Error, UsageError, first_line


def tfds_source(settings: TfdsSettings, folder: Path) -> Source:
    """Write a tensorflow-datasets set's images under `folder`, downloading it if need be, and list them."""
    builder = _prepared(settings.name, settings.data_dir)
    if "label" not in builder.info.features:
        raise UsageError(f"'{settings.name}' is not a classification set: it lacks `label`.")
    train = _written_out(builder, settings.train_split, folder / "train")
    test = _written_out(builder, settings.test_split, folder / "test")
    unlabeled = _written_out(builder, settings.pool_split, folder / "pool")
    others: Labeled = []
    for index, entry in enumerate(settings.other_test):
        name, _, split = entry.partition(" ")
        images = _written_out(_prepared(name, settings.data_dir), split or "test", folder / f"other-{index}")
        others += [(path, f"({name})") for path, _ in images]
    # Many sets, CIFAR among them, learn their class names from the download.
    names = builder.info.features["label"].names
    return Source(settings.name, names, train, test, [path for path, _ in unlabeled], others)


def _prepared(name: str, data_dir: str | None) -> Any:
    """Return the TFDS builder of an image set whose download is complete."""
    if not find_spec("tensorflow"):
        raise Error(f"Reading {name} from tensorflow-datasets needs TensorFlow. Give the images as --data FOLDER.")
    tfds = import_beside_keras("tensorflow_datasets")
    try:
        builder = tfds.builder(name, data_dir=data_dir)
    except Exception as error:  # TFDS raises many kinds.
        raise UsageError(f"tensorflow-datasets cannot load '{name}': {first_line(error)}.") from error
    if "image" not in builder.info.features:
        raise UsageError(f"'{name}' is not an image set: it lacks `image`.")
    try:
        if not builder.is_prepared():
            console.say(f"Downloading {name} to {builder.data_dir}.")
            builder.download_and_prepare()
    except Exception as error:
        raise Error(
            f"Could not download {name} ({first_line(error)[:150]}). "
            "Check the network, set data.tfds.data_dir to a prepared copy, or give the images as --data FOLDER."
        ) from error
    return builder


def _written_out(builder: Any, split: str | None, folder: Path) -> Labeled:
    """Write a split's images into `folder`, and return them with their class names. No split has no images."""
    import tensorflow_datasets as tfds

    if not split:
        return []
    try:
        examples = builder.as_dataset(split=split, decoders={"image": tfds.decode.SkipDecoding()})
    except (ValueError, KeyError, AssertionError) as error:
        raise UsageError(f"Cannot read the split '{split}' of {builder.name}: {first_line(error)}.") from error
    folder.mkdir(parents=True, exist_ok=True)
    entries = []
    with console.progress(f"Unpacking {split}", None) as advance:
        for index, example in enumerate(examples.as_numpy_iterator()):
            path = folder / str(index)
            path.write_bytes(example["image"])
            label = example.get("label", -1)  # TFDS marks "no label" by -1.
            name = builder.info.features["label"].names[label] if label >= 0 else ""
            entries.append((example.get("id", b""), index, path, name))
            advance()
    # TFDS shuffles a set as it prepares it. CIFAR's ids bring back the order that the papers' splits rely on.
    return [(path, name) for _, _, path, name in sorted(entries)]
