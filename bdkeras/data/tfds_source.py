"""An open-set split of a tensorflow-datasets set. Its images are written out, and then read like any others."""

from pathlib import Path
from typing import Any

import numpy as np

from bdkeras.config import TfdsSettings
from bdkeras.data.listing import Labeled, Listing
from bdkeras.runtime import load_keras
from bdscreen import console
from bdscreen.errors import Error, UsageError, first_line, suggestion


def list_tfds(source: TfdsSettings, seed: int, folder: Path) -> Listing:
    builder = _prepared(source)
    train = _written_out(builder, source.train_split, folder / "train")
    generator = np.random.default_rng(seed)
    labeled: Labeled = []
    for name in source.known_classes:
        members = [pair for pair in train if pair[1] == name]
        if len(members) < source.labels_per_class:
            raise Error(
                f"The class '{name}' of {source.name} has {len(members)} training images, "
                f"fewer than the {source.labels_per_class} labels asked for."
            )
        labeled += [members[index] for index in generator.permutation(len(members))[: source.labels_per_class]]
    chosen = {path for path, _ in labeled}
    test = _written_out(builder, source.test_split, folder / "test") if source.test_split else []
    return Listing(labeled, [path for path, _ in train if path not in chosen], test)


def _prepared(source: TfdsSettings) -> Any:
    load_keras()
    import tensorflow_datasets as tfds

    try:
        builder = tfds.builder(source.name, data_dir=source.data_dir)
    except Exception as error:  # TFDS raises many kinds.
        raise UsageError(f"tensorflow-datasets cannot load '{source.name}': {first_line(error)}.") from error
    features = builder.info.features
    if "image" not in features or "label" not in features:
        raise UsageError(f"'{source.name}' is not an image classification set: it lacks `image` or `label`.")
    try:
        if not builder.is_prepared():
            console.say(f"Downloading {source.name} to {builder.data_dir}.")
            builder.download_and_prepare()
    except Exception as error:
        raise Error(
            f"Could not download {source.name} ({first_line(error)[:150]}). "
            "Check the network, or set data.tfds.data_dir to a prepared copy."
        ) from error
    # Many sets, CIFAR among them, learn their class names from the download.
    names = builder.info.features["label"].names
    for name in source.known_classes:
        if name not in names:
            raise UsageError(f"{source.name} has no class '{name}'; {suggestion(name, names)}")
    return builder


def _written_out(builder: Any, split: str, folder: Path) -> Labeled:
    import tensorflow_datasets as tfds

    try:
        examples = builder.as_dataset(split=split, decoders={"image": tfds.decode.SkipDecoding()})
    except (ValueError, KeyError, AssertionError) as error:
        raise UsageError(f"Cannot read the split '{split}' of {builder.name}: {first_line(error)}.") from error
    names = builder.info.features["label"].names
    folder.mkdir(parents=True, exist_ok=True)
    pairs: Labeled = []
    with console.progress(f"Unpacking {split}", None) as advance:
        for index, example in enumerate(examples.as_numpy_iterator()):
            path = folder / str(index)
            path.write_bytes(example["image"])
            # TFDS marks an image with no label by -1.
            pairs.append((path, names[example["label"]] if example["label"] >= 0 else ""))
            advance()
    return pairs
