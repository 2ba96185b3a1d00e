"""Showing a run's images to the student: in which views, and what its network makes of them."""

import hashlib
from dataclasses import dataclass
from typing import Self

import keras
import numpy as np

from bdkeras.backbones.student import feature_model, feature_widths
from bdkeras.backbones.student_weights import StudentWeights
from bdkeras.data.dataset import require_all_read
from bdkeras.data.store import Store
from bdkeras.devices.cluster import current_cluster
from bdkeras.features.cache import FeatureCache
from bdkeras.features.tokens import pooled_features
from bdkeras.networks.inference import run_rows
from bdkeras.pipeline.frozen import Surveyed
from bdkeras.pipeline.steps import Inputs, store_pixels
from bdkeras.screener.layer_weights import earliest_weight
from bdkeras.student.config import StudentConfig, ViewConfig
from bdkeras.student.foreign import foreign_images
from bdkeras.student.regression import Blocks, Regressor
from bdkeras.student.running import student_runner
from bdkeras.student.views import CHANGES, Symmetries, derived_key, is_harmless, trial_rows, view_of

SIZE, SIZE_FOR_DEFECTS = 160, 224


@dataclass(frozen=True)
class Classroom:
    """A teacher, and the way in which its student sees the images. An image goes by its row in the teacher's data."""

    inputs: Inputs
    config: StudentConfig
    teacher: Surveyed
    image_size: int
    symmetries: Symmetries

    @classmethod
    def of(cls, inputs: Inputs, teacher: Surveyed) -> Self:
        """Ask the teacher whether the images may be mirrored and turned."""
        config = StudentConfig()
        size = inputs.settings.student.image_size or (SIZE_FOR_DEFECTS if teacher.choice.is_on else SIZE)
        return cls(inputs, config, teacher, size, _symmetries(inputs, config.views, teacher))

    def keys_of(self, rows: np.ndarray) -> list[bytes]:
        """Return the images' content keys."""
        keys = self.teacher.encoded.dataset.labeled_keys + self.teacher.encoded.dataset.pool_keys
        return [keys[row] for row in rows]

    def pixels_of(self, rows: np.ndarray) -> Store:
        """Return the store of the student's pixels, once it has these images."""
        wanted = set(self.keys_of(rows))
        files = {path: key for path, key in self.inputs.keys.items() if key in wanted}
        store, _ = store_pixels(self.inputs, files, size=self.image_size)
        require_all_read(store, wanted)
        return store

    def cache_of(self, model: keras.Model, name: str, patch_shape: tuple[int, int] | None = None) -> FeatureCache:
        """Return a cache of the run's own for a Keras model's output, of which any patches are the end."""
        data, devices = self.inputs.settings.data, self.inputs.devices
        digest = hashlib.sha256(
            repr([self.config.views, self.symmetries, self.image_size, data.resize, data.rendering]).encode()
        )
        for weight in model.get_weights():
            digest.update(weight.tobytes())
        folder, shape = self.inputs.run.scratch / f"{name}-{digest.hexdigest()[:16]}", model.output.shape[1:]
        patch_store = None
        if patch_shape:
            patch_store, shape = Store(folder / "patches", patch_shape, np.int8), (shape[0] - patch_shape[0], shape[1])
        run = student_runner(model, devices)
        store = Store(folder, shape, np.float16)
        return FeatureCache(store, run, run.at_once, self.image_size, data.resize, data.rendering, patch_store)

    def features(self, weights: StudentWeights, rows: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Return the network's features of the first so many views of each image, one image after another."""
        pixels, cache = self.pixels_of(rows), self.cache_of(feature_model(weights, self.image_size), "views")
        views = {
            derived_key(key, str(number)): (key, number)
            for key, count in zip(self.keys_of(rows), counts, strict=True)
            for number in range(count)
        }

        def view(derived: bytes) -> np.ndarray:
            key, number = views[derived]
            return view_of(self.config.views, self.symmetries, pixels[key], key, number)

        cache.add_images(views, view, "Showing the student")
        return cache.tokens_of(list(views))

    def foreign_features(self, weights: StudentWeights) -> np.ndarray:
        """Return the network's features of the `foreign_images`."""
        run = student_runner(feature_model(weights, self.image_size), self.inputs.devices)
        return run_rows(run, foreign_images(self.image_size))

    def regressor(self, weights: StudentWeights, features: np.ndarray, counts: np.ndarray, scaling: int) -> Regressor:
        """Return the regressor of some images' `features`. The first so many images set their scale."""
        # Where the teacher's early blocks count for much, colour and texture decide, and the student's should too.
        blocks = Blocks(feature_widths(weights), earliest_weight(self.teacher.survey.projection.layer_weights))
        return Regressor.of(
            self.config.regression, features, np.repeat(np.arange(len(counts)), counts), blocks, scaling
        )


def _symmetries(inputs: Inputs, config: ViewConfig, teacher: Surveyed) -> Symmetries:
    data, cache, dataset = teacher.encoded.data, teacher.encoded.cache, teacher.encoded.dataset
    files = {dataset.labeled_paths[row]: dataset.labeled_keys[row] for row in trial_rows(config, data.labels)}
    images = {key: image for batch in cache.read(list(files.values()), files) for key, image in batch.images.items()}
    presets = inputs.settings.augment.presets
    if not images:
        return Symmetries(mirrored=False, turned="any-rotation" in presets)
    rows = np.array([dataset.labeled_keys.index(key) for key in images])

    def vectors(tokens: np.ndarray) -> np.ndarray:
        return teacher.survey.projection.scaled(pooled_features(tokens, teacher.config.grid))

    labeled, verdicts = vectors(data.tokens[: len(data.labels)]), []
    for name, change in CHANGES.items():
        changed = {derived_key(key, name): change(image) for key, image in images.items()}
        cache.add_images(changed, changed.__getitem__, f"Trying the images {name}")
        verdicts.append(is_harmless(config, labeled, data.labels, rows, vectors(cache.tokens_of(list(changed)))))
    # Another machine's rounding could decide otherwise.
    mirrored, turned = current_cluster().arrays_from_chief({"verdicts": np.array(verdicts)})["verdicts"].tolist()
    return Symmetries(mirrored and "no-flip" not in presets, turned or "any-rotation" in presets)
