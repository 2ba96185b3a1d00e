"""Telling URLs from paths, and writing them without their secrets."""

import hashlib
import re
from urllib.parse import quote, unquote

URL = re.compile(r"(\w+::)*[A-Za-z][\w+.-]+://")
# Windows's "file:///C:/photos" has a slash that is no part of the path.
FILE_URL = re.compile(r"file://(/(?=[A-Za-z]:))?")
# These two also take one slash for two, which is what `Path` makes of a URL.
_URL_IN_TEXT = re.compile(r"(?<![\w+.-])[A-Za-z][\w+.-]+:/\S*[^\s.,:;'\")]")
_LOGIN = re.compile(
    r"""(?P<scheme>[A-Za-z][\w+.-]+://?)
    ( [^/:\[]*:(?!\d*/)[^@]*@([^/?]*@)?  # A password may hold / or @. Digits before a slash are a port.
    | ((?<=http://)|(?<=https://))[^/?]*@  # Elsewhere a lone name is no secret, as in abfs://container@account.
    )""",
    re.VERBOSE | re.IGNORECASE,
)
_SECRET = re.compile(
    r"x-(amz|goog|oss)-.*|sig|hmac|pwd?|(api|access)[-_]?(key|token)"
    r"|.*(signature|secret|passw|credential)(?!.*id$).*",
    re.IGNORECASE,
)
# Beside a file's name a token is only a secret, but in "/download?token=..." it may be all that names the file.
_TOKEN = re.compile(r".*(token|secret|credential).*|key|jwt|auth|authorization", re.IGNORECASE)
_FILE_NAME = re.compile(r"\.(?!php|aspx?|ashx|jsp|cgi|do)\w{2,5}$", re.IGNORECASE)
# What changes whenever a URL is signed again: at Amazon and Google, and at Azure, whose signature is "sig".
_TERMS = re.compile(r"exp(ires|iry)?|policy|key-?pair-?id|keyname|.*access(key)?id", re.IGNORECASE)
_AZURE_TERMS = re.compile(r"s(e|t|p|v|r|s|i|pr|ip|rt|dd|es|koid|ktid|kt|ke|ks|kv|aoid|uoid|duoid|cid)")
HIDDEN = "hidden-"
SHORTEST_SECRET = 4


class ListedUrl(str):
    """The URL of an object whose `size` came with its folder's listing, if the store tells."""

    size: int | None


def is_url(path: object) -> bool:
    """Tell whether this is a URL. A `Path` never is, as it does not keep the two slashes."""
    return isinstance(path, str) and "://" in path and URL.match(path) is not None


def is_on_the_web(url: str) -> bool:
    """Tell whether a URL is a web server's, and not an object store's."""
    return url.lower().startswith(("http://", "https://"))


def on_disk(path: str) -> str:
    """Return the path that a file:// URL stands for, and anything else as it is."""
    return path[match.end() :] if path.startswith("file:") and (match := FILE_URL.match(path)) else path


def split_query(url: str) -> tuple[str, str]:
    """Return a URL up to its query, and the query with its "?". In a store, any other "?" is a wildcard."""
    query = re.search(r"[?#]" if is_on_the_web(url) else r"\?[\w-]+=", url)
    return (url[: query.start()], url[query.start() :]) if query else (url, "")


def public(path: str) -> str:
    """Return a URL without its password, signature or token, and a path as it is.

    This is an image's name in all that is written or shown, and its identity, so a URL may be signed again.
    """
    if "://" not in path:
        return path
    return _stripped(path) if is_url(path) else without_secrets(path)  # A list's line may have a URL in quotes.


def without_secrets(text: str, url: str = "") -> str:
    """Return a text in which each URL is `public`. The secrets of `url` also go where they stand alone."""
    if ":/" in text:
        text = _URL_IN_TEXT.sub(lambda match: _stripped(match[0]), text)
    for secret in sorted(_secrets_of(url), key=len, reverse=True):
        text = text.replace(secret, "***")
    return text


def _stripped(url: str) -> str:
    if "@" in url and (login := _LOGIN.match(url)):
        url = login["scheme"] + url[login.end() :]
    place, query = split_query(url)
    parameters = _parameters(query)
    if not any(_is_secret(*parameter) for parameter in parameters):
        return url
    names_a_file = place.count("/") > 2 and _FILE_NAME.search(place)
    is_of_azure = any(name == "sig" for name, _ in parameters)
    kept = []
    for name, value in parameters:
        if _SECRET.fullmatch(name) or _TERMS.fullmatch(name) or (is_of_azure and _AZURE_TERMS.fullmatch(name)):
            continue
        if not _is_secret(name, value):
            kept.append(f"{name}={value}")
        elif name == "key" or not names_a_file:
            kept.append(f"{name}={HIDDEN}{hashlib.sha256(value.encode('utf-8', 'replace')).hexdigest()[:16]}")
    return f"{place}?{'&'.join(kept)}" if kept else place


def _parameters(query: str) -> list[tuple[str, str]]:
    return [(name, value) for name, _, value in (pair.partition("=") for pair in re.split("&amp;|[&;#]", query[1:]))]


def _is_secret(name: str, value: str) -> bool:
    is_harmless = value.startswith(HIDDEN) or (name == "key" and _FILE_NAME.search(value))
    return bool(_SECRET.fullmatch(name) or (_TOKEN.fullmatch(name) and not is_harmless))


def _secrets_of(url: str) -> set[str]:
    """Return the parts of a URL that `public` leaves out, in each spelling that a library's message may have."""
    parts = []
    if login := _LOGIN.match(url):
        name_and_password = url[login.end("scheme") : login.end() - 1]
        parts += [name_and_password, *re.split("[/@]", name_and_password.partition(":")[2])]
    parts += [value for name, value in _parameters(split_query(url)[1]) if _is_secret(name, value)]
    spellings = {spelled for part in parts for spelled in (part, unquote(part), quote(part, errors="replace"))}
    return {spelled for spelled in spellings if len(spelled) >= SHORTEST_SECRET}
