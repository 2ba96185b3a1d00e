"""Finding out which packages are installed, without importing them."""

from importlib import metadata


def installed_version(package: str) -> str | None:
    """Return the version of a package, by the name that pip has for it, or None if it is not installed."""
    return next((found.version for found in metadata.distributions(name=package)), None)
