"""Writing a page in the shared look, and knowing which of those pages a file is."""

import re
from pathlib import Path
from typing import Any

from bdscreen.common.destinations import Kind
from bdscreen.common.files import replacing

TITLE_WITHIN_BYTES = 1024


def write_page(path: Path, package: str, template: str, **values: Any) -> None:
    """Render a Jinja template that lies in `package` and extends page.html, and write it to `path` as it comes."""
    # Imported here, so that a screening with no report does not wait for Jinja.
    from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

    loader = ChoiceLoader([PackageLoader(package, "."), PackageLoader("bdscreen.report", ".")])
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    templates.filters |= {"count": "{:,}".format, "percent": "{:.1%}".format}
    # File names need not be valid Unicode.
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8", errors="replace", newline="") as file:
        file.writelines(templates.get_template(template).generate(**values))


def page_kind(name: str, title: str) -> Kind:
    """Return the kind of the pages whose titles match the regular expression `title`."""
    pattern = re.compile(f"<title>{title} · bdkeras</title>".encode())

    def recognizes(path: Path) -> bool:
        with path.open("rb") as file:
            return pattern.search(file.read(TITLE_WITHIN_BYTES)) is not None

    return Kind(name, (".html",), recognizes)
