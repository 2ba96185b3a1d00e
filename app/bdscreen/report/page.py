"""Writing a page in the shared look."""

from pathlib import Path
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from bdscreen.common.files import replacing


def write_page(path: Path, package: str, template: str, **values: Any) -> None:
    """Render a Jinja template that lies in `package` and extends page.html, and write it to `path`."""
    loader = ChoiceLoader([PackageLoader(package, "."), PackageLoader("bdscreen.report", ".")])
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    templates.filters |= {"count": "{:,}".format, "percent": "{:.1%}".format}
    page = templates.get_template(template).render(**values)
    with replacing(path) as temporary:
        temporary.write_bytes(page.encode("utf-8", "replace"))  # File names need not be valid Unicode.
