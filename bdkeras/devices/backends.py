"""Picking the module that goes with Keras's backend."""

from bdkeras.devices.base import Backend
from bdkeras.runtime import backend_name


def backend() -> Backend:
    """Return the module for Keras's backend. Only that one is imported, as JAX need not be installed."""
    if backend_name() == "jax":
        from bdkeras.devices import on_jax

        return on_jax
    from bdkeras.devices import on_tensorflow

    return on_tensorflow
