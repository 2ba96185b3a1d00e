"""A web server's page for a folder, read as that folder's listing."""

from html.parser import HTMLParser
from urllib.parse import unquote, urljoin, urlsplit

from bdscreen.common import storage
from bdscreen.common.console import counted, warn
from bdscreen.common.urls import public, split_query
from bdscreen.images.formats import IMAGE_SUFFIXES, suffix_of


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.targets: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (target := dict(attrs).get("href")):
            self.targets.append(target)


def is_index(url: str) -> bool:
    """Tell whether a web server answers with a page at a folder's URL, which may lack its last slash."""
    place, query = split_query(url)
    # A page in answer to a query is more likely a download's error message, and needs an error row.
    spellings = [url] if place.endswith("/") else [] if query else [url, f"{url}/"]
    return bool(spellings) and all((storage.visible(each) or {}).get("mimetype") == "text/html" for each in spellings)


def linked_from(folder: str) -> dict[str, str]:
    """Return the URLs under a folder that its page links to, by their paths from there, in the order of those.

    A path may have several parts, and a subfolder's mostly ends in "/".
    """
    place, query = split_query(folder)
    page = f"{place.removesuffix('/')}/"
    links = _Links()
    links.feed(storage.read(page + query, None).decode("utf-8", "replace"))
    base = urlsplit(public(page))
    start = unquote(base.path)
    found, elsewhere = {}, set()
    for target in links.targets:
        link = urlsplit(urljoin(base.geturl(), target))
        if link.netloc == base.netloc and unquote(link.path).startswith(start):
            if rest := link.path.split("/", start.count("/"))[-1]:  # With none, it sorts the same page otherwise.
                found[unquote(rest)] = page + rest + (f"?{link.query}" if link.query else "")
        elif suffix_of(link.path) in IMAGE_SUFFIXES:
            elsewhere.add(link.geturl())
    if elsewhere:
        warn(f"left out {counted(len(elsewhere), 'image')} outside {public(page)}, such as {public(min(elsewhere))}.")
    return dict(sorted(found.items()))
