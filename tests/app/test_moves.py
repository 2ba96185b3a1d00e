"""A nightly job with absolute paths goes on after its project is moved."""

import csv
import shutil
import sys
from pathlib import Path

import pytest

import bdscreen
from color_model import write_color_model
from helpers import contents, write_image
from spot_model import write_part, write_spot_model

RED, GREEN, DARK = (220, 40, 40), (40, 220, 40), (60, 60, 60)
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's links and file times")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_color_model("model.onnx")
    Path("disk").mkdir()
    for index, (name, color) in enumerate({"a": RED, "b": DARK, "day/c": GREEN}.items()):
        write_image(Path("old/photos", f"{name}.bmp"), color, index)


def night(project, out="rows.csv", inputs=None, **options):
    root = Path(project).absolute()
    outputs = {"out": root / out, "embeddings": root / "e.npy", "review": root / "list.csv"}
    return bdscreen.predict("model.onnx", inputs or root / "photos", resume=True, **outputs, **options)


def paths_in(rows):
    lines = Path(rows).read_text().splitlines()
    return [str(Path(row["path"]).relative_to(Path.cwd())) for row in csv.DictReader(lines)]


def sorted_images(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).glob("*/*")}


@pytest.mark.parametrize("out", ["rows.csv", "out/rows.parquet"])
@pytest.mark.parametrize("copy", [False, True])
@pytest.mark.parametrize("sorted_into", ["{}/sorted", "outside"])
@pytest.mark.parametrize("way", ["renamed", "renamed and made again", "copied", "copied and removed"])
def test_every_output_follows(out, copy, sorted_into, way):
    night("old", out, sort_into=sorted_into.format("old"), copy=copy)
    if "renamed" in way:
        Path("old").rename("disk/new")
    else:
        shutil.copytree("old", "disk/new", symlinks=True)
    if "removed" in way:
        shutil.rmtree("old")
    if "again" in way:
        Path("old/photos").mkdir(parents=True)
    folder = sorted_into.format("disk/new")
    kept = [night("disk/new", out, sort_into=folder, copy=copy).resumed for _ in range(2)]
    assert kept == [3 * ("renamed" in way), 3]
    night("fresh", out, Path("disk/new/photos").absolute(), sort_into="fresh/sorted", copy=copy)
    for name in (out, "e.npy"):
        assert Path("disk/new", name).read_bytes() == Path("fresh", name).read_bytes()
    assert sorted(sorted_images(folder).values()) == sorted(sorted_images("fresh/sorted").values())


def test_only_new_images_are_reviewed_and_deleted_ones_lose_their_rows():
    night("old")
    Path("old").rename("new")
    shutil.rmtree("new/photos/day")
    write_image(Path("new/photos/d.bmp"), DARK, 9)
    assert night("new").dropped == 1
    assert paths_in("new/rows.csv") == [f"new/photos/{name}.bmp" for name in "abd"]
    assert paths_in("new/list.csv") == ["new/photos/d.bmp"]


@pytest.mark.parametrize("stopped_at", ["old", "new"])
@pytest.mark.parametrize("step", ["RowsToFile.add", "RowsToFile.add_earlier", "Home.settle"])
def test_a_job_that_is_stopped_before_or_after_the_move(monkeypatch, stopped_at, step):
    def stop(*_):
        raise KeyboardInterrupt

    night("old")
    write_image(Path("old/photos/d.bmp"), DARK, 9)
    Path("old").rename(stopped_at)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(f"bdscreen.outputs.row_outputs.{step}", stop)
        night(stopped_at)
    Path(stopped_at).rename("new")
    night("new")
    assert sorted(paths_in("new/rows.csv")) == [f"new/photos/{name}.bmp" for name in ("a", "b", "d", "day/c")]
    # The embeddings had followed the move and the rows had not, so all images are screened again.
    again = ["new/photos/b.bmp"] * ((stopped_at, step) == ("new", "RowsToFile.add_earlier"))
    assert paths_in("new/list.csv") == ["new/photos/d.bmp", *again]


def test_a_drive_that_is_not_mounted_keeps_its_rows():
    write_image(Path("drive/photos/a.bmp"), GREEN)
    write_image(Path("disk/drive/photos/a.bmp"), RED)  # Another image, just where the move would lead.
    night("old", inputs=[Path(name, "photos").absolute() for name in ("drive", "old")])
    Path("drive").rename("unmounted")
    Path("old").rename("disk/new")
    assert night("disk/new").resumed == 4
    assert paths_in("disk/new/rows.csv")[:2] == ["drive/photos/a.bmp", "disk/new/photos/a.bmp"]


def test_a_copy_that_goes_on_with_the_old_images_keeps_their_paths():
    night("old")
    shutil.copytree("old", "new")
    assert night("new", inputs=Path("old/photos").absolute()).resumed == 3
    assert paths_in("new/rows.csv") == paths_in("old/rows.csv")


def test_maps_follow_and_are_not_drawn_again(capsys):
    write_spot_model("model.onnx")
    shutil.rmtree("old")
    write_part("old/photos/a.png", (0.25, 0.25))
    night("old", maps="old/maps")
    Path("old").rename("new")
    night("new", maps="new/maps")
    assert "Wrote 0 maps" in capsys.readouterr().err
    night("fresh", inputs=Path("new/photos").absolute(), maps="fresh/maps")
    assert list(contents(Path("new/maps")).values()) == list(contents(Path("fresh/maps")).values())
