"""Profiles: names for what a user is willing to spend, each a backbone that may teach a student."""

from collections.abc import Mapping
from typing import Any

from bdscreen.common.errors import UsageError, require_among

PROFILES: Mapping[str, Mapping[str, Any]] = {
    "light": {"backbone": "dinov2-small", "data.image_size": None, "student.enabled": True},
    "standard": {"backbone": "dinov2-small", "data.image_size": None, "student.enabled": False},
    "strong": {"backbone": "dinov2-base", "data.image_size": None, "student.enabled": False},
}


def with_profile_spelled_out(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return dotted settings with their `profile`, if they have one, replaced by what it stands for."""
    rest = {key: value for key, value in values.items() if key != "profile"}
    if (name := values.get("profile")) is None:
        return rest
    require_among("profile", str(name), PROFILES)
    if rest.get("backbone"):
        raise UsageError(
            f"The profile '{name}' chooses the backbone, and {rest['backbone']} is given too. Give one of the two; "
            "with --set student.enabled=true, any backbone teaches a student."
        )
    return {**PROFILES[name], **rest}
