"""`predict --every`: a video's rows are those of its frames."""

import csv
import re
import sys
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from PIL import Image

import bdscreen
from bdscreen import cli
from bdscreen.common.content import content_key
from bdscreen.images.fetching import at_hand
from bdscreen.images.video import decoding, names
from bdscreen.outputs.frame_files import label_key
from bdscreen.outputs.row_files import RowFile
from bdscreen.outputs.rows import image_of, with_frame
from color_model import write_color_model
from helpers import contents, write_image
from places import ROOT
from spot_model import part, write_spot_model
from videos import moving, pictures_in, write_video

FASTSTART = {"movflags": "faststart"}
LOSSLESS = {"codec": "png", "pix_fmt": "rgb24"}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_color_model("model.onnx", resize="inner_crop")


def predict(inputs, **options):
    return bdscreen.predict("model.onnx", inputs, **options)


def command(*words):
    return CliRunner().invoke(cli.main, ["model.onnx", *words], catch_exceptions=False)


def table(file):
    return list(csv.DictReader(Path(file).read_text().splitlines()))


def first_picture(video):
    return np.asarray(next(decoding.frames_every(video, 1)).picture())


@pytest.mark.parametrize("name", ["clip.mp4", "clip.mov", "clip.mkv", "clip.avi", "clip.webm", "clip.ts", "clip.mpg"])
def test_rows_equal_those_of_the_frames_saved_as_images(name):
    pictures = pictures_in(write_video(name, moving(50)))
    numbers = [0, 8, 15, 23, 30, 38, 45]
    for number in numbers:
        pictures[number].save(f"{number:02}.png")
    stills = predict("*.png", scores=True).rows
    rows = predict(name, every=0.3, scores=True).rows
    assert rows == [with_frame(replace(row, path=name), n, n / 25) for row, n in zip(stills, numbers, strict=True)]
    assert len({row.novelty for row in rows}) == len(rows)
    assert all(at_hand(image_of(row)).content.tobytes() == pictures[row.frame].tobytes() for row in rows)


def test_a_varying_frame_rate_goes_by_the_timestamps():
    write_video("clip.mkv", moving(8), times=[500, 600, 700, 1600, 1700, 5000, 5400, 5500])
    rows = predict("clip.mkv", every=1).rows
    assert [(row.frame, row.seconds) for row in rows] == [(0, 0), (3, 1.1), (5, 4.5), (7, 5)]


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_the_display_matrix_is_applied(turns, mirrored):
    [stored] = moving(1)
    write_video(
        "clip.mov", [stored], **LOSSLESS, prepare=lambda stream: stream.set_display_rotation(90 * turns, mirrored)
    )
    upright = np.rot90(stored, turns)
    assert np.array_equal(first_picture("clip.mov"), upright[:, ::-1] if mirrored else upright)


def test_wide_pixels_are_stretched_before_the_turn():
    def prepare(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)
        stream.set_display_rotation(90)

    assert first_picture(write_video("clip.mp4", moving(2), prepare=prepare)).shape == (96, 48, 3)


def test_a_videos_own_colour_matrix_is_used():
    red = av.VideoFrame.from_ndarray(np.full((48, 64, 3), (200, 30, 30), np.uint8), "rgb24")
    with av.open("clip.mp4", "w") as file:
        stream = file.add_stream("libx264", 25, width=64, height=48)
        stream.codec_context.colorspace = 1  # BT.709, as in HD video.
        file.mux([*stream.encode(red.reformat(format="yuv420p", dst_colorspace="ITU709")), *stream.encode()])
    assert np.allclose(first_picture("clip.mp4"), (200, 30, 30), atol=4)


@pytest.mark.parametrize(
    ("name", "options", "share"),
    [
        *[("a.mp4", FASTSTART, 0.7), ("a.mov", FASTSTART, 0.7), ("a.mp4", FASTSTART, 0.999)],
        *[("a.mkv", {}, 0.7), ("a.mkv", {}, 0.98), ("a.avi", {}, 0.7), ("a.webm", {}, 0.7)],
    ],
)
def test_a_cut_off_video_gets_an_error_row_after_its_frames(name, options, share):
    whole = predict(write_video(name, moving(75), options=options), every=0.5).rows
    content = Path(name).read_bytes()
    Path(name).write_bytes(content[: int(len(content) * share)])
    *rows, last = predict(name, every=0.5).rows
    assert len(rows) >= 2 and rows == whole[: len(rows)] and not any(row.error for row in whole)
    assert (last.path, last.frame, last.status) == (name, None, "error") and "cut-off" in last.error


def test_the_summary_names_a_video_that_has_lost_its_index():
    content = Path(write_video("in/cut.mp4", moving(50))).read_bytes()
    Path("in/cut.mp4").write_bytes(content[: len(content) // 2])
    write_video("in/whole.mkv", moving(25), sound=3)
    result = command("in", "--every", "1")
    assert result.exit_code == 0 and "cut.mp4: no frame can be read: it is cut off" in result.stderr
    assert "2 images: 1 known, 0 novel, 1 unreadable" in result.stderr


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_reading_goes_on_after_damage(name):
    whole = predict(write_video(name, moving(100), gop=25), every=0.2).rows
    with av.open(name) as file:
        start = list(file.demux())[27].pos
    with Path(name).open("r+b") as file:
        file.seek(start - 8 * name.endswith("mkv"))
        file.write(bytes(200))
    *rows, last = predict(name, every=0.2).rows
    verdicts = [(row.seconds, row.novelty) for row in rows]
    assert set(verdicts) < {(row.seconds, row.novelty) for row in whole} and rows[-1].seconds == 3.8
    assert re.search(r"damaged video: some frames after 1\.\d s cannot be decoded", last.error)


@pytest.mark.parametrize(
    "text",
    ["ffconcat version 1.0\nfile real.ts\n", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nreal.ts\n#EXT-X-ENDLIST\n"],
)
def test_a_playlist_that_poses_as_a_video_opens_nothing(text):
    write_video("real.ts", moving(10))
    Path("list.mp4").write_text(text)
    rows = predict(["list.mp4", "real.ts"], every=1).rows
    assert [(row.path, row.status) for row in rows] == [("list.mp4", "error"), ("real.ts", "ok")]


def test_without_the_flag_a_video_is_named_with_it():
    write_video("in/clip.mp4", moving(2))
    write_image(Path("in/a.png"), (220, 40, 40))
    Path("in/app.ts").write_text("export const a = 1;")
    alone, beside, found = command("in/clip.mp4"), command("in/a.png", "in/clip.mp4"), command("in")
    assert (alone.exit_code, beside.exit_code, found.exit_code) == (2, 0, 0)
    for result in (alone, beside, found):
        assert re.search(r"clip\.mp4(:| is) a video: `predict --every SECONDS`", result.stderr)
    assert "frame" not in found.stdout
    assert [Path(row.path).name for row in predict("in", every=1).rows] == ["a.png", "clip.mp4"]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        *[({"every": every}, "above 0") for every in (0, -1, float("nan"), float("inf"))],
        ({"every": 1, "sort_into": "sorted"}, "a frame is no file"),
        ({"every": 1, "engine": "ray"}, "--shard spreads videos"),
        ({"every": 1}, r"\[video\]"),
    ],
)
def test_what_cannot_work_is_refused_at_once(monkeypatch, options, said):
    monkeypatch.setattr(names, "find_spec", lambda name: None)
    with pytest.raises(bdscreen.Error, match=said):
        predict(".", **options)


@pytest.fixture
def decoded(monkeypatch):
    """A folder of two videos and a still, and the names of the videos that have been gone through."""
    write_video("in/a.mp4", moving(50))
    write_image(Path("in/b.png"), (220, 40, 40))
    write_video("in/c.mkv", moving(40))
    videos, frames_every = [], decoding.frames_every
    monkeypatch.setattr(
        decoding, "frames_every", lambda path, every: videos.append(Path(path).name) or frames_every(path, every)
    )
    return videos


def night(decoded, out="rows.csv", every=0.5, **options):
    """Resume, compare with a fresh job, and return the videos that the resumed one read."""
    decoded.clear()
    predict("in", out=out, embeddings="e.npy", resume=True, every=every, **options)
    read = list(decoded)
    predict("in", out=f"fresh/{out}", embeddings="fresh/e.npy", every=every, **options)
    assert all(Path(name).read_bytes() == Path("fresh", name).read_bytes() for name in (out, "e.npy"))
    return read


@pytest.mark.parametrize(
    ("out", "options"), [("rows.csv", {"scores": True, "refer": "red"}), ("rows.jsonl", {}), ("rows.parquet", {})]
)
def test_resuming_reads_only_what_has_changed(decoded, out, options):
    predict("in", out=out, embeddings="e.npy", **options)
    assert night(decoded, out, **options) == ["a.mp4", "c.mkv"]
    assert night(decoded, out, **options) == []
    write_video("in/a.mp4", moving(20))
    assert night(decoded, out, **options) == ["a.mp4"]
    assert night(decoded, out, every=1, **options) == ["a.mp4", "c.mkv"]
    Path("in/c.mkv").unlink()
    assert predict("in", out=out, resume=True, every=1, **options).dropped == 2
    with pytest.raises(bdscreen.Error, match="written with --every"):
        predict("in", out=out, resume=True, **options)


def test_a_still_has_empty_cells(decoded):
    predict("in", out="rows.csv", every=1)
    predict("in", out="rows.parquet", every=1)
    assert [(row["frame"], row["seconds"]) for row in table("rows.csv")][:3] == [("0", "0.0"), ("25", "1.0"), ("", "")]
    assert pq.read_table("rows.parquet").to_pydict()["frame"] == [0, 25, None, 0, 25]


@pytest.mark.parametrize(("rows_written", "read_again"), [(3, ["a.mp4", "c.mkv"]), (4, ["c.mkv"]), (8, ["c.mkv"])])
def test_a_job_that_was_stopped_within_a_video(decoded, monkeypatch, rows_written, read_again):
    write = RowFile.write
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(RowFile, "write", lambda self, rows: write(self, rows[:rows_written]) or 1 / 0)
        predict("in", out="rows.csv", embeddings="e.npy", every=0.5)
    assert night(decoded) == read_again


def test_a_cut_off_video_is_not_read_every_night(decoded):
    content = Path("in/c.mkv").read_bytes()
    Path("in/c.mkv").write_bytes(content[: len(content) * 3 // 4])
    night(decoded)
    assert night(decoded) == [] and table("rows.csv")[-1]["status"] == "error"


def test_shards_share_out_whole_videos(decoded):
    shards = [predict("in", every=0.5, shard=f"{index}/2").rows for index in (1, 2)]
    assert sorted(decoded) == ["a.mp4", "c.mkv"]
    assert {*shards[0], *shards[1]} == set(predict("in", every=0.5).rows)


def test_the_review_list_has_files_that_later_nights_leave_alone():
    pictures = pictures_in(write_video("in/clip.mp4", moving(50)))
    options = {"out": "rows.csv", "resume": True, "every": 0.5, "review": "in/list.csv", "report": "page.html"}
    predict("in", **options)
    listed = table("in/list.csv")
    assert {Image.open(row["path"]).tobytes() for row in listed} == {pictures[25].tobytes(), pictures[38].tobytes()}
    assert [row.novelty for row in predict([row["path"] for row in listed]).rows] == [
        float(row["novelty"]) for row in listed
    ]
    saved = contents(Path("in/list-frames"))
    write_video("in/clip.mp4", (pixels[::-1] for pixels in moving(50)))
    predict("in", **options)
    assert {Path(row["path"]).name for row in table("rows.csv")} == {"clip.mp4"}
    assert saved.items() < contents(Path("in/list-frames")).items()
    assert predict("in", **options).resumed == 4
    page = Path("page.html").read_text(encoding="utf-8")
    assert "clip.mp4#t=1.52" in page and page.count("data:image/webp") == 4


def test_a_frame_has_the_key_of_the_file_that_is_saved_for_it():
    write_video("in/clip.mp4", moving(50))
    write_image(Path("in/dark.png"), (60, 60, 60))
    flagged = [image_of(row) for row in predict("in", every=0.5, review="list.csv").rows if row.is_novel]
    assert len(flagged) == 3
    assert set(map(label_key, flagged)) == {content_key(Path(row["path"])) for row in table("list.csv")}


def test_each_flagged_frame_keeps_its_own_map():
    write_spot_model("model.onnx")
    frames = [np.asarray(part(spot)) for spot in (None, (0.25, 0.25), (0.75, 0.75))]
    write_video("in/line.mov", frames, **LOSSLESS)
    options = {"out": "rows.csv", "resume": True, "every": 0.04}
    predict("in", **options)
    for _ in range(2):
        predict("in", **options, maps="maps")
        maps = {file.name: np.asarray(Image.open(file)) for file in Path("maps/in").iterdir()}
        assert {name: each[12, 16] > each[36, 48] for name, each in maps.items()} == {
            "line.mov#t=0.04.png": True,
            "line.mov#t=0.08.png": False,
        }
    Path("in/line.mov").rename("in/other.mov")
    predict("in", every=0.04, maps="maps")
    assert {file.name[:5] for file in Path("maps/in").iterdir()} == {"other"}


def test_a_frame_is_read_again_by_seeking(monkeypatch):
    write_video("clip.mp4", moving(200))
    frames, seen = decoding._Video.frames, []
    monkeypatch.setattr(
        decoding._Video, "frames", lambda *args, **more: (seen.append(each) or each for each in frames(*args, **more))
    )
    assert at_hand("clip.mp4#t=7.4").content.size == (64, 48) and len(seen) <= 11
    assert "no frame at 7.41 s" in at_hand("clip.mp4#t=7.41").reason


def test_the_camera_loop_of_the_docs(monkeypatch, capsys):
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/deploying/video.md").read_text("utf-8"), re.DOTALL)
    shots = [(True, np.full((48, 64, 3), bgr, np.uint8)) for bgr in [(40, 40, 220), (20, 20, 51)]]
    camera = SimpleNamespace(read=iter([*shots, (False, None)]).__next__, release=lambda: None)
    monkeypatch.setitem(sys.modules, "cv2", SimpleNamespace(VideoCapture=lambda index: camera))
    exec(code, {})
    assert capsys.readouterr().out == "novel, at 4.00; closest to red\n" and len(code.splitlines()) <= 10
