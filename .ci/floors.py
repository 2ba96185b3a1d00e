"""Print each requirement of pyproject.toml at its lowest stated version, as a constraints file for pip."""

import re
import tomllib
from pathlib import Path

REQUIREMENT = re.compile(r"(?P<name>[\w.-]+)(\[.*?\])?>=(?P<floor>[\d.]+)")

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
extras = [group for name, group in project["optional-dependencies"].items() if name != "dev"]
for group in (project["dependencies"], *extras):
    for requirement in group:
        if not (found := REQUIREMENT.match(requirement)):
            raise SystemExit(f"{requirement} states no lowest version.")
        print(f"{found['name']}=={found['floor']}")
