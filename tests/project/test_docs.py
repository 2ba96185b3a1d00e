"""The manual's links lead somewhere."""

import re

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
