"""Screen images with an exported bdkeras model. Nothing in this package imports TensorFlow or Keras."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from bdscreen.common.errors import Error, UsageError

if TYPE_CHECKING:
    from bdscreen.model.anomaly_map import AnomalyMap
    from bdscreen.model.drift import Drift
    from bdscreen.outputs.rows import Prediction
    from bdscreen.outputs.summary import Screening
    from bdscreen.predictor import Predictor
    from bdscreen.screening import predict
    from bdscreen.serving import serve

__all__ = ["AnomalyMap", "Drift", "Error", "Prediction", "Predictor", "Screening", "UsageError", "predict", "serve"]
__version__ = "0.2.0"

# onnxruntime would keep a device id under the home folder and send events. Every import of it here follows this one.
os.environ["ORT_DISABLE_TELEMETRY"] = os.environ.get("ORT_DISABLE_TELEMETRY") or "1"


_MODULES = {"AnomalyMap": "model.anomaly_map", "Drift": "model.drift", "Predictor": "predictor", "serve": "serving"}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that --help does not wait for onnxruntime.
    if name in __all__:
        return getattr(import_module(f"bdscreen.{_MODULES.get(name, 'screening')}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
