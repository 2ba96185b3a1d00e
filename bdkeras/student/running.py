"""Running the student's network on many images."""

import keras
import numpy as np

from bdkeras.backbones.onnx_graph import IMAGE
from bdkeras.backbones.student_graph import student_graph
from bdkeras.devices.base import Devices
from bdkeras.networks.inference import Runner, runner
from bdscreen.common.parallel import map_ahead
from bdscreen.model.sessions import open_session

CPU_BATCH = 64


def student_runner(model: keras.Model, devices: Devices) -> Runner:
    """Return a model of the student's network as a function of uint8 images, in float32.

    On a CPU, onnxruntime runs its depthwise convolutions over twice as fast as Keras does.
    """
    if devices.gpus:
        return runner(model, devices)
    session = open_session(student_graph(model).SerializeToString())

    def run(images: np.ndarray) -> np.ndarray:
        return np.concatenate(list(map_ahead(lambda image: session.run(None, {IMAGE: image[None]})[0], images)))

    return Runner(model, run, CPU_BATCH)
