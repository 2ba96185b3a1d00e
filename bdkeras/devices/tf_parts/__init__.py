"""The parts of `on_tensorflow`."""
