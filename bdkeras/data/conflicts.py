"""Images that have more than one label."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path

import numpy as np

from bdkeras.data.labels import NONE_OF_THESE
from bdscreen.common.console import some_of
from bdscreen.common.errors import Error
from bdscreen.images.reading import Unreadable, read_image
from bdscreen.images.rendering import AUTOMATIC, Rendering

SIDE_TO_TELL_BLANK = 32


def require_one_label_each(
    labeled: Iterable[tuple[Path, str]], image_of: Callable[[Path], Hashable], rendering: Rendering = AUTOMATIC
) -> None:
    """Raise an Error that lists every readable image with several labels. `image_of` is the same for copies."""
    by_image: dict[Hashable, dict[str, Path]] = defaultdict(dict)
    for path, label in labeled:
        by_image[image_of(path)].setdefault(label, path)
    lines, involves_novel = [], False
    for paths in (paths for paths in by_image.values() if len(paths) > 1):
        first, *copies = dict.fromkeys(paths.values())
        pixels = read_image(first, SIDE_TO_TELL_BLANK, "stretch", rendering=rendering)
        if not isinstance(pixels, Unreadable):
            line = f"{first} is labelled {'both ' * (len(paths) == 2)}{some_of(paths)}"
            line += f" (with its {'copies' if copies[1:] else 'copy'} {', '.join(map(str, copies))})" if copies else ""
            is_blank = not np.ptp(pixels, axis=(0, 1)).any()
            lines.append(line + (". It is blank, as an empty mask is." if is_blank else "."))
            involves_novel |= NONE_OF_THESE in paths
    way_out = ", or overrule --novel with a CSV row that has yes under label_checked" if involves_novel else ""
    if len(lines) == 1:
        raise Error(f"{lines[0]} Keep one label{way_out}.")
    if lines:
        raise Error("\n  ".join([f"{len(lines):,} images have several labels. Keep one for each{way_out}:", *lines]))
