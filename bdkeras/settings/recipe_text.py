"""From the YAML of a recipe or of `--set` to values, with nothing lost or changed unsaid."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from bdkeras.settings.bounded_yaml import BoundedLoader, RefusedError, line_of
from bdkeras.settings.kinds import kinds_by_key
from bdkeras.settings.schema import Settings
from bdscreen.common.console import warn_once
from bdscreen.common.errors import UsageError

STR, INT, FLOAT, BOOL, NULL, TIMESTAMP, MERGE = (
    f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "timestamp", "merge")
)
LONGEST_KEY = 300
CASE_PREFIX = re.compile(r"benchmark\.cases\..+?\.(?=(?:data|train|frozen|finetune|novelty|augment)\.|\w+$)")
OCTAL = re.compile(r"[-+]?0+[1-7][0-7]+")
WITH_EXPONENT = re.compile(r"\d+(\.\d+)?[eE]\+?\d{1,2}")
BACKSLASH_ADVICE = "Put a Windows path in single quotes, or in none."
# What PyYAML raises for a value that does not suit its tag, such as the date 2024-13-01.
NOT_YAML = (yaml.YAMLError, ValueError, KeyError, AttributeError, IndexError, OverflowError)

# The settings met so far, by dotted key, each with its line and its value.
Given = dict[str, tuple[int, yaml.Node]]


def parsed_recipe(text: str, origin: Path) -> Any:
    """Return what a recipe's text holds. An error names `origin`, the file that it came from."""
    try:
        return _parsed(text, str(origin), key="")
    except NOT_YAML as error:
        raise UsageError(f"{origin} is not valid YAML: {_problem(error)}{_advice(error, text)}") from error


def parsed_value(key: str, text: str) -> Any:
    """Return the value of `--set key=text`. What is not YAML is taken as text."""
    try:
        return _parsed(text, f"--set {key}", key)
    except NOT_YAML:
        return text


def _parsed(text: str, origin: str, key: str) -> Any:
    loader = BoundedLoader(text)
    try:
        node = loader.get_single_node()
        return node and loader.construct_document(_as_meant(node, key, {}, origin))
    except RefusedError as error:
        raise UsageError(f"{origin} {error}.") from None


def _problem(error: Exception) -> str:
    if isinstance(error, yaml.reader.ReaderError):
        return "it is not text. Save it as UTF-8."
    if not isinstance(error, yaml.MarkedYAMLError) or not error.problem_mark:
        return f"{error}."
    problem = ", ".join(filter(None, [error.context, error.problem]))
    return f"line {error.problem_mark.line + 1}, column {error.problem_mark.column + 1}: {problem}."


def _advice(error: Exception, text: str) -> str:
    problem = getattr(error, "problem", None) or ""
    for sign, advice in (
        ("escape", BACKSLASH_ADVICE),
        ("'\\t'", "Indent with spaces."),
        ("'`'", "Remove the ``` lines."),
    ):
        if sign in problem:
            return f" {advice}"
    if pasted := re.search(r"(?m)(^ *|:)\xa0", text):
        line = text.count("\n", 0, pasted.start()) + 1
        return f" Line {line} has a no-break space, as text from a web page may. Type a space in its place."
    return ""


def _as_meant(node: yaml.Node, key: str, given: Given, origin: str) -> yaml.Node:
    """Return a copy of a node whose values suit their settings, and refuse a key that would hide another."""
    if isinstance(node, yaml.ScalarNode):
        return _retagged(node, key, origin, in_list=False)
    if isinstance(node, yaml.SequenceNode):
        items = [
            _retagged(item, key, origin, in_list=True)
            if isinstance(item, yaml.ScalarNode)
            else _as_meant(item, key, {}, origin)
            for item in node.value
        ]
        return yaml.SequenceNode(node.tag, items, node.start_mark, node.end_mark)
    pairs = []
    own: Given = {}
    for name, value in node.value:
        if name.tag == MERGE or not isinstance(name, yaml.ScalarNode):  # What is merged in is there to be overridden.
            pairs.append((name, _as_meant(value, key, {}, origin)))
            continue
        dotted = f"{key}.{name.value}" if key else name.value
        if len(dotted) > LONGEST_KEY:
            raise RefusedError(f"has a key of over {LONGEST_KEY} characters on line {line_of(name)}")
        _note(own, dotted, name, value)
        if not isinstance(value, yaml.MappingNode):
            _note(given, dotted, name, value)
        if value.tag == NULL and dotted in _sections():
            _require_nothing_under(dotted, name, given)
        pairs.append((name, _as_meant(value, dotted, given, origin)))
    return yaml.MappingNode(node.tag, pairs, node.start_mark, node.end_mark)


def _note(given: Given, key: str, name: yaml.Node, value: yaml.Node) -> None:
    line, earlier = given.setdefault(key, (line_of(name), value))
    if earlier is not value and _content(earlier) != _content(value):
        raise RefusedError(f"gives '{key}' twice, on lines {line} and {line_of(name)}. Make one of the two")


def _require_nothing_under(section: str, name: yaml.Node, given: Given) -> None:
    for key, (line, _) in given.items():
        if key.startswith(f"{section}."):
            raise RefusedError(f"gives '{key}' on line {line}, and then empties '{section}' on line {line_of(name)}")


def _content(node: yaml.Node | tuple[yaml.Node, yaml.Node]) -> Any:
    """Return what a node says, apart from where it stands."""
    if isinstance(node, yaml.ScalarNode):
        return node.value
    return [_content(part) for part in (node if isinstance(node, tuple) else node.value)]


def _retagged(node: yaml.ScalarNode, key: str, origin: str, in_list: bool) -> yaml.ScalarNode:
    """Return a value with the type of its setting. By looks alone, a class called 010 would be 8, and `no` false."""
    kinds = _kinds().get(CASE_PREFIX.sub("", key, count=1), set())
    tag, text = node.tag, node.value
    if kinds and kinds <= {str, Path}:
        if node.style == '"' and re.search(r"[\0-\x1f\x85\u2028\u2029]", text) and "\\" in _source(node):
            warn_once(f"{origin}, line {line_of(node)}: in double quotes, {key} is {text!r}. {BACKSLASH_ADVICE}")
        if tag in (INT, FLOAT, BOOL, TIMESTAMP) or (tag == NULL and in_list and text):
            tag = STR
    elif tag == STR and kinds == {bool} and text.lower() in BoundedLoader.bool_values:
        tag = BOOL
    elif tag == STR and kinds == {int} and WITH_EXPONENT.fullmatch(text):
        tag = FLOAT
    elif tag == INT and OCTAL.fullmatch(text):
        warn_once(f"{origin}, line {line_of(node)}: {key} is {int(text, 8)}, as YAML takes {text} for octal.")
    return yaml.ScalarNode(tag, text, node.start_mark, node.end_mark, node.style)


def _source(node: yaml.Node) -> str:
    return (node.start_mark.buffer or "")[node.start_mark.index : node.end_mark.index]


@cache
def _kinds() -> dict[str, set[type]]:
    return kinds_by_key(Settings)


@cache
def _sections() -> set[str]:
    return {key.rpartition(".")[0] for key in _kinds()}
