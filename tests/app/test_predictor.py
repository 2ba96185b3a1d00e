"""`bdscreen.Predictor`, and `predict --scores`, whose rows it gives."""

import csv
import io
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageOps, ImageSequence

import bdscreen
from bdscreen.model.file import ModelFile
from color_model import write_color_model
from helpers import invoke, write_image
from mixed_files import picture, write_mixed_files, write_pixel_model


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_pixel_model("model.onnx")
    write_mixed_files(Path("in"))


@pytest.fixture
def predictor(files):
    return bdscreen.Predictor("model.onnx")


@pytest.fixture
def rows(files):
    return bdscreen.predict("model.onnx", "in", scores=True).rows


def unnamed(rows):
    return [replace(row, path="") for row in rows]


def test_paths_bytes_and_files_give_the_rows_of_predict(predictor, rows):
    paths = [Path(row.path) for row in rows]
    assert sum(row.status == "error" for row in rows) == 3 and len({row.novelty for row in rows}) >= 10
    assert predictor.predict(paths) == predictor.predict(np.array(list(map(str, paths)))) == rows
    for kind in (bytes, bytearray, memoryview, io.BytesIO):
        assert unnamed(predictor.predict(kind(path.read_bytes()) for path in paths)) == unnamed(rows)
    for path, row in zip(paths, rows, strict=True):
        with path.open("rb") as file:
            assert predictor.predict(file) == predictor.predict([file]) == [row]
    assert all(isinstance(row, bdscreen.Prediction) for row in rows)


def test_embeddings_are_those_that_predict_writes(predictor, capsys):
    rows = bdscreen.predict("model.onnx", "in", embeddings="e.npy").rows
    written, unreadable = np.load("e.npy"), [row.status == "error" for row in rows]
    capsys.readouterr()
    embeddings = predictor.embed(row.path for row in rows)
    np.testing.assert_array_equal(embeddings, written, strict=True)
    assert np.isnan(embeddings).all(axis=1).tolist() == unreadable and len(np.unique(embeddings[:, 0])) > 5
    assert rows[unreadable.index(True)].path in capsys.readouterr().err
    readable = unreadable.index(False)
    np.testing.assert_array_equal(predictor.embed(Path(rows[readable].path).read_bytes()), written[[readable]])
    assert predictor.embed([]).shape == (0, written.shape[1])


def test_a_pil_image_gives_the_row_of_its_file_and_is_left_as_it_is(predictor, rows):
    for row in (row for row in rows if row.status == "ok"):
        with Image.open(row.path) as image:
            assert predictor.predict(image) == [row]
            size, pixels = image.size, image.tobytes()
            [loaded] = predictor.predict(image)
            assert (image.size, image.tobytes()) == (size, pixels)
        # Pillow has decoded a large JPEG in full, and keeps only 8 bits of some formats.
        assert loaded.scores == pytest.approx(row.scores, abs=0.01 if max(size) > 600 else 0), row.path


def test_a_rotated_jpeg_is_turned_once(predictor):
    [expected] = predictor.predict("in/rotated.jpg")
    with Image.open("in/rotated.jpg") as image:
        upright = ImageOps.exif_transpose(image)
        found = predictor.predict([upright, image.convert("RGB"), np.asarray(upright), np.asarray(image)])
    assert [row.scores == expected.scores for row in found] == [True, True, True, False]


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
def test_an_array_gives_the_row_of_its_png(predictor, mode):
    with Image.open("in/alpha.png") as image:
        image.convert(mode).save("same.png")
        array = np.asarray(image.convert(mode))
    forms = [array, np.atleast_3d(array), np.asfortranarray(array)]
    assert unnamed(predictor.predict(forms)) == unnamed(predictor.predict(["same.png"] * 3))
    stack = predictor.predict(np.stack([forms[1]] * 40))
    assert [row.path for row in stack] == [f"image {index}" for index in range(40)] and predictor.predict([]) == []


def test_a_model_s_channels_apply_to_images_in_memory():
    write_color_model("swapped.onnx", format_version=2, channels=[3, 2, 1])
    red = Image.new("RGB", (9, 9), (250, 0, 0))
    assert [row.label for row in bdscreen.Predictor("swapped.onnx").predict([red, np.asarray(red)])] == ["blue"] * 2


def test_a_buffer_or_a_frame_that_changes_is_read_as_it_was_handed_over(predictor):
    frames = [picture(seed) for seed in range(40)]
    frames[0].save("frames.tif", save_all=True, append_images=frames[1:])
    buffer = np.zeros((30, 40, 4), np.uint8)

    def camera():
        for frame in frames:
            buffer[:] = frame.convert("RGBA")
            yield buffer

    expected = unnamed(predictor.predict(frames))
    with Image.open("frames.tif") as pages:
        assert unnamed(predictor.predict(ImageSequence.Iterator(pages))) == expected
    assert unnamed(predictor.predict(camera())) == expected


def test_a_pil_image_that_is_damaged_gets_an_error_row(predictor):
    picture().save(file := io.BytesIO(), "TGA")
    rows = predictor.predict([Image.open(io.BytesIO(file.getvalue()[:-500])), Image.open(file)])
    assert [row.status for row in rows] == ["error", "ok"] and "truncated" in rows[0].error


@pytest.mark.parametrize("format", ["AVIF", "GIF", "WEBP", "PNG"])
def test_each_frame_of_an_animation_is_its_own_image(predictor, format):
    picture(0).save("moving", format, save_all=True, append_images=[picture(1), picture(2)])
    with Image.open("moving") as image:
        assert len({row.novelty for row in predictor.predict(ImageSequence.Iterator(image)) if row.novelty}) == 3


def closed(opened):
    with opened:
        return opened


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: None, "a PIL image or a uint8 array, and image 0 is of type NoneType"),
        (lambda: [picture(), 7], "image 1 is of type int"),
        (lambda: {"image": "in/deep.png"}, "of type dict"),
        (lambda: [[[0, 0, 0]]], "of type list"),
        (lambda: np.full((9, 9, 3), 0.5), "from 0 for black to 255 for white, and image 0 is float64 from 0.5 to 0.5"),
        (lambda: np.arange(400).reshape(20, 20), "int64 from 0 to 399"),
        (lambda: np.zeros((9, 9), bool), "is bool"),
        (lambda: np.zeros((3, 9, 9), np.uint8), r"is \(3, 9, 9\). If its channels come first"),
        (lambda: np.zeros(9, np.uint8), r"\(height, width, 3\) for RGB"),
        (lambda: np.zeros((0, 9, 3), np.uint8), r"is \(0, 9, 3\)"),
        (lambda: io.StringIO("text"), "binary mode"),
        (lambda: closed(io.BytesIO(b"data")), "open for reading"),
        (lambda: closed(Image.open("in/deep.png")), "was closed"),
    ],
)
def test_what_is_no_image_gets_a_sentence(predictor, make, said):
    with pytest.raises(bdscreen.UsageError, match=said):
        predictor.predict(make())


@pytest.mark.parametrize("image", [picture(), [picture()], np.zeros((9, 9, 3), np.uint8), b"bytes", io.BytesIO(), None])
def test_predict_itself_points_to_the_predictor(image):
    with pytest.raises(bdscreen.UsageError, match=r"bdscreen.Predictor\(model\)"):
        bdscreen.predict("model.onnx", image)


def test_threads_share_one_predictor_and_one_open_image(predictor, rows):
    Path("model.onnx").unlink()
    paths = [row.path for row in rows]
    with Image.open("in/large.jpg") as image, ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda turn: predictor.predict([*paths[turn:], image]), range(8)))
    assert found == [[*rows[turn:], rows[paths.index("in/large.jpg")]] for turn in range(8)]


def test_the_threshold_and_referrals_are_chosen_as_in_predict():
    options = {"threshold": 9.0, "refer": "red"}
    rows = bdscreen.predict("model.onnx", "in", scores=True, **options).rows
    assert bdscreen.Predictor("model.onnx", **options).predict(row.path for row in rows) == rows
    assert {row.referred for row in rows} == {True, False}


@pytest.mark.parametrize(("alike_from", "batch"), [(1, 1), (2, 2), (9, 16)])
def test_one_image_is_padded_only_if_the_batch_size_changes_the_result(monkeypatch, alike_from, batch):
    sizes, run = [], ModelFile.run

    def noting(self, images, names):
        sizes.append(len(images))
        return {name: values + 1e-6 * (len(images) < alike_from) for name, values in run(self, images, names).items()}

    monkeypatch.setattr(ModelFile, "run", noting)
    bdscreen.Predictor("model.onnx").predict(picture())
    assert sizes[-1] == batch


def scores_in(file):
    if file.endswith(".parquet"):
        return [list(row.values())[-3:] for row in pq.read_table(file).to_pylist()]
    with Path(file).open(encoding="utf-8", newline="") as lines:
        if file.endswith(".csv"):
            return [[float(cell) if cell else None for cell in row[-3:]] for row in list(csv.reader(lines))[1:]]
        return [list((json.loads(line)["scores"] or dict.fromkeys("abc")).values()) for line in lines]


@pytest.mark.parametrize("out", ["rows.csv", "rows.jsonl", "rows.parquet"])
@pytest.mark.parametrize("more", [[], ["--refer", "=1+1"]])
def test_scores_are_written_and_resumed(out, more):
    write_color_model("model.onnx", class_names=["=1+1", 'a "b",\nc', "é"])
    command = ["predict", "model.onnx", "few", "--out", out, *more]
    Path("few").mkdir()
    Path("few/a.png").touch()
    assert "No image could be read" in invoke(*command, "--scores").stderr
    Image.new("RGB", (8, 8), (255, 51, 0)).save("few/b.png")
    assert invoke(*command, "--scores", "--resume").exit_code == 0
    Image.new("RGB", (8, 8), (0, 102, 255)).save("few/c.png")
    refused = invoke(*command, "--resume")
    assert refused.exit_code == 1 and "--scores" in refused.stderr
    assert invoke(*command, "--scores", "--resume").exit_code == 0
    assert scores_in(out) == [[None] * 3, [1, 0.2, 0], [0, 0.4, 1]]


def test_scores_come_only_when_asked_for():
    write_image(Path("one.png"))
    assert (
        invoke("predict", "model.onnx", "one.png", "--scores")
        .stdout.split()[0]
        .endswith(",model,score_red,score_green,score_blue")
    )
    assert list(asdict(bdscreen.predict("model.onnx", "one.png").rows[0]))[-1] == "model"
