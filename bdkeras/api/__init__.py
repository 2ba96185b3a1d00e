"""One module for each command. The public names are those of `bdkeras` itself."""
