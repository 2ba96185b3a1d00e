"""From flags, a recipe and the defaults to one checked `Settings`."""
