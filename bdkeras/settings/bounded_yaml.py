"""A YAML loader with limits, so that no file costs much time or memory whatever it holds."""

from typing import Any, NamedTuple

import yaml

MOST_BYTES = 4_000_000
MOST_VALUES = 50_000
DEEPEST = 32
LONGEST_VALUE = 10_000


class RefusedError(Exception):
    """Valid YAML that will not do as a recipe. The message continues a sentence that begins with the file's name."""


class _Extent(NamedTuple):
    """How much a node holds once its aliases are written out."""

    values: int
    characters: int
    depth: int


def line_of(node: yaml.Node | yaml.Event) -> int:
    """Return the line on which a node starts, counted from 1."""
    assert node.start_mark
    return node.start_mark.line + 1


class BoundedLoader(yaml.SafeLoader):
    """A safe loader that stops reading once the text passes a limit. An alias counts as all that it stands for."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._values = self._characters = self._depth = self._deepest = 0
        self._anchored: dict[str, _Extent] = {}

    def scan_to_next_token(self) -> None:
        """Skip blanks and comments, and tabs that do not indent. YAML allows those, and PyYAML does not."""
        super().scan_to_next_token()
        while self.peek() == "\t" and (self.flow_level or not self.allow_simple_key):
            self.forward()
            super().scan_to_next_token()

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        """Read one node and all within it, and count them."""
        event = self.peek_event()
        if isinstance(event, yaml.AliasEvent):
            node = super().compose_node(parent, index)
            if event.anchor not in self._anchored:
                raise RefusedError(f"refers to itself: *{event.anchor} on line {line_of(event)} lies within its anchor")
            self._count(self._anchored[event.anchor], event)
            return node
        values, characters, deepest_outside = self._values, self._characters, self._deepest
        length = len(event.value) if isinstance(event, yaml.ScalarEvent) else 0
        if length > LONGEST_VALUE:
            raise RefusedError(f"has a value of over {LONGEST_VALUE:,} characters on line {line_of(event)}")
        self._deepest = 0
        self._count(_Extent(1, length, 1), event)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        if event.anchor:
            extent = _Extent(self._values - values, self._characters - characters, self._deepest - self._depth)
            self._anchored[event.anchor] = extent
        self._deepest = max(self._deepest, deepest_outside)
        return node

    def _count(self, extent: _Extent, event: yaml.Event) -> None:
        self._values += extent.values
        self._characters += extent.characters
        self._deepest = max(self._deepest, self._depth + extent.depth)
        if self._deepest > DEEPEST:
            raise RefusedError(f"nests deeper than the limit of {DEEPEST} levels, on line {line_of(event)}")
        if self._values > MOST_VALUES or self._characters > MOST_BYTES:
            limit = f"{MOST_VALUES:,} values" if self._values > MOST_VALUES else f"{MOST_BYTES:,} characters"
            raise RefusedError(f"passes the limit of {limit} on line {line_of(event)}, with any aliases written out")
