"""Running a frozen encoder as fast as the devices allow."""

from functools import cached_property

import keras
import numpy as np

from bdkeras.backbones.encoder import family_of
from bdkeras.backbones.family import network_of
from bdkeras.devices.base import Devices, Run
from bdkeras.networks.building import computing_in
from bdkeras.networks.inference import Runner, rows_at_once
from bdscreen.common import console

CPU_BATCH = 8
# Of each batch that is encoded in float16, this many images are encoded in float32 too.
IMAGES_COMPARED = 2
# The most that a token may differ between the two, as a share of its length.
TOLERANCE = 0.03


def encoder_runner(encoder: keras.Model, devices: Devices) -> Runner:
    """Return the encoder as a function of uint8 images: on all of this machine's GPUs, or else on the CPU."""
    family = family_of(encoder)
    if not devices.gpus or (family and not family.runs_in_keras):
        return Runner(encoder, devices.runner(encoder), CPU_BATCH)
    at_once = rows_at_once(encoder, on_gpu=True) * len(devices.gpus)
    return Runner(encoder, _OnGpus(encoder, devices, at_once), at_once)


class _OnGpus:
    """Encodes in float16 for as long as that gives float32's features, and in float32 from then on."""

    def __init__(self, encoder: keras.Model, devices: Devices, at_once: int) -> None:
        self._encoder = encoder
        self._devices = devices
        self._at_once = at_once
        self._in_float16 = devices.float16
        self._compiled: Run | None = None

    def __call__(self, images: np.ndarray) -> np.ndarray:
        tokens = self._encode(images)
        if self._in_float16 and not _alike(tokens, self._exact(images[:IMAGES_COMPARED])):
            console.say("Half precision changes this backbone's features, so it goes on in float32.")
            self._in_float16, self._compiled = False, None
            tokens = self._encode(images)
        return tokens

    def _encode(self, images: np.ndarray) -> np.ndarray:
        tracing_in_float16 = self._in_float16 and self._compiled is None
        self._compiled = self._compiled or self._devices.compiled_runner(self._encoder, self._at_once)
        # Each length would be compiled anew.
        padded = np.resize(images, (self._at_once, *images.shape[1:]))
        # The layers after the pretrained network stay float32.
        with computing_in("mixed_float16", network_of(self._encoder)._flatten_layers() if tracing_in_float16 else ()):
            return self._compiled(padded)[: len(images)]

    @cached_property
    def _exact(self) -> Run:
        return self._devices.runner(self._encoder)


def _alike(tokens: np.ndarray, first_ones_exactly: np.ndarray) -> bool:
    errors = np.linalg.norm(tokens[: len(first_ones_exactly)] - first_ones_exactly, axis=-1)
    return bool(np.isfinite(tokens).all() and (errors <= TOLERANCE * np.linalg.norm(first_ones_exactly, axis=-1)).all())
