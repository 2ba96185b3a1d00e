"""Train an image classifier that can also answer "novel". Each function is the command of the same name."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bdscreen import Error, UsageError
from bdscreen import __version__ as __version__

if TYPE_CHECKING:
    from bdkeras.api.benchmark import benchmark
    from bdkeras.api.cache import cache
    from bdkeras.api.calibrate import calibrate
    from bdkeras.api.classifier import OpenSetClassifier
    from bdkeras.api.compare import compare
    from bdkeras.api.demo import demo
    from bdkeras.api.evaluate import evaluate
    from bdkeras.api.export import export
    from bdkeras.api.fit import fit
    from bdkeras.api.info import info
    from bdkeras.api.suggest import suggest
    from bdkeras.api.update import update
    from bdscreen import predict, serve

__all__ = [
    "Error",
    "OpenSetClassifier",
    "UsageError",
    "benchmark",
    "cache",
    "calibrate",
    "compare",
    "demo",
    "evaluate",
    "export",
    "fit",
    "info",
    "predict",
    "serve",
    "suggest",
    "update",
]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that each command loads only what it needs.
    if name == "models":
        return import_module("bdkeras.models")
    if name == "OpenSetClassifier":
        import_module("bdkeras.runtime").load_keras()  # Quietly, which a plain import would not be.
        return import_module("bdkeras.api.classifier").OpenSetClassifier
    if name in __all__:
        return getattr(import_module("bdscreen" if name in ("predict", "serve") else f"bdkeras.api.{name}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
