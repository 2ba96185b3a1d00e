import io
import os
from pathlib import Path

import pytest

from bdscreen.inputs import scanning
from bdscreen.inputs.scanning import Scanner, listed_paths
from helpers import write_image

NAMES = ["a/1.JPG", "a/2.png", "a/deep/3.jpg", "b [x]/4.jpg", "top.jpg"]


@pytest.fixture(autouse=True)
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [*NAMES, "a/.hidden.png", "__MACOSX/a/1.png", ".ipynb_checkpoints/1.png"]:
        write_image(Path(name))


def test_content_finds_what_names_miss_and_the_rest_is_counted(monkeypatch):
    monkeypatch.setattr(scanning, "NAMES_SORTED_AT_ONCE", 2)
    for name in ("scan", "x.dat", "Thumbs.db"):
        Path(name).write_bytes(Path("top.jpg").read_bytes())
    Path("notes.txt").write_text("BMW parts list")
    Path("raw.NEF").write_bytes(b"II*\0" + bytes(20))
    scanner = Scanner()
    assert list(scanner.at(".")) == [*NAMES[:4], "scan", "top.jpg", "x.dat"]
    assert scanner.left_out.other_files == {".txt": 1, ".nef": 1}


@pytest.mark.parametrize(
    ("glob", "found"),
    [
        ("*.jpg", [4]),
        ("*/*.jpg", [0, 3]),
        ("**/*.jpg", [0, 2, 3, 4]),
        ("a/**", [0, 1, 2]),
        ("b [x]/*", [3]),
        ("a/d*", [2]),
        ("[a]/[12].*", [0, 1]),
        ("none/*", []),
    ],
)
def test_globs(glob, found):
    assert list(Scanner().matching(glob)) == [NAMES[index] for index in found]


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")
def test_links_are_followed_without_looping():
    for link, target in {"a/up": "..", "a/other": "../b [x]", "b [x]/back": "../a", "a/self": "self"}.items():
        Path(link).symlink_to(target)
    assert list(Scanner().at("a")) == [*NAMES[:3], "a/other/4.jpg"]
    assert len(list(Scanner().matching("**/*.*"))) == len(NAMES)


@pytest.mark.parametrize(
    ("content", "paths"),
    [(b"a\nb c\n\n", ["a", "b c"]), (b"\xef\xbb\xbfa\r\nb", ["a", "b"]), (b"a\nb\0c\0", ["a\nb", "c"])],
)
def test_lists_of_paths(content, paths):
    assert list(listed_paths(io.BytesIO(content))) == paths
