"""What `bdscreen` and `bdkeras` share that knows nothing of images or models: errors, files, messages and threads."""
