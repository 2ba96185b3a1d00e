"""The manual's links lead somewhere, and its lists match the code."""

import re
import runpy

from bdkeras.config.resolving import setting_names
from bdkeras.methods import METHODS, RECONSTRUCTED, bases_of
from places import ROOT

PAGES = [*ROOT.glob("*.md"), ROOT / "app" / "README.md", ROOT / "export" / "README.md", *ROOT.glob("docs/**/*.md")]


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_within_the_project_has_its_file_and_its_heading():
    broken = []
    for page in PAGES:
        for file, anchor in re.findall(r"\]\(([^)#:\s]*)#?([^):\s]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert not broken


def test_one_table_lists_every_method_with_its_needs():
    page = (ROOT / "docs" / "research" / "methods.md").read_text(encoding="utf-8")
    rows = dict(re.findall(r"^\| \[`([\w-]+)`\](.*)$", page, re.MULTILINE))
    assert rows.keys() == METHODS.keys()
    for name, row in rows.items():
        assert ("Pixels" in row) == METHODS[name].needs_pixels, name
        assert ("A base" in row) == (len(bases_of(name)) > 1), name
        assert ("reconstruction" in row) == (name in RECONSTRUCTED), name


def test_every_page_that_a_message_names_exists():
    sources = [*ROOT.glob("bdkeras/**/*.py"), *ROOT.glob("app/**/*.py"), *ROOT.glob("configs/*.yaml")]
    named = {name for file in sources for name in re.findall(r"docs/[\w/-]+\.md", file.read_text(encoding="utf-8"))}
    assert named and [name for name in named if not (ROOT / name).exists()] == []


def test_the_settings_pages_are_up_to_date_and_list_every_setting():
    pages = runpy.run_path(str(ROOT / "scripts" / "settings_reference.py"))["pages"]()
    for page, text in pages.items():
        assert page.read_text(encoding="utf-8") == text, "Run scripts/settings_reference.py."
    names = setting_names()
    leaves = {name for name in names if not any(other.startswith(f"{name}.") for other in names)}
    listed = set(re.findall(r"^- `([\w.-]+)`", "".join(pages.values()), re.MULTILINE))
    assert listed == leaves - {"profile", *METHODS}
