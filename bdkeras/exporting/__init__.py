"""Writing a trained classifier for use elsewhere. Call `runtime.load_keras()` before importing these modules."""
