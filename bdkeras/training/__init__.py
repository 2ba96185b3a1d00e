"""One trainer for every method. Call `runtime.load_keras()` before importing these modules."""
