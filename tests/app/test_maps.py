"""Showing where an image is strange, and models with one class."""

import shutil
from pathlib import Path, PurePath

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import bdscreen
from bdkeras.runs.folder import RunFolder
from bdkeras.runs.groups import read_groups, write_groups
from bdscreen import cli
from bdscreen.common.locks import holding
from bdscreen.model.drift import Observed, judge
from bdscreen.model.file import OUTPUTS, ModelFile
from bdscreen.model.training_summary import TrainingSummary
from bdscreen.outputs.map_names import map_name
from bdscreen.report.explanation import explain
from color_model import write_color_model
from helpers import contents
from spot_model import CRACKED, part, write_part, write_spot_model

LEFT, RIGHT = (0.25, 0.25), (0.75, 0.5)


@pytest.fixture(autouse=True)
def parts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_spot_model("model.onnx")
    for name, spot in {"a.png": LEFT, "a.bmp": RIGHT, "deep/a.png": RIGHT, "fine.png": None}.items():
        write_part(f"in/{name}", spot)


@pytest.fixture
def fetched(monkeypatch):
    """For each image that the model has run on, the outputs that it was asked for."""
    asked, screen = [], ModelFile.screen

    def noting(self, paths, names):
        asked.extend([names] * len(paths))
        return screen(self, paths, names)

    monkeypatch.setattr(ModelFile, "screen", noting)
    return asked


def predict(*words, listed=None, status=0):
    result = CliRunner().invoke(cli.main, ["model.onnx", *words], input=listed, catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


def maps_in(folder="maps"):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in Path(folder).rglob("*.png")}


def center_of(picture):
    """The centre of a map's light, in shares of its width and height."""
    levels = np.asarray(picture, float)
    return [np.average((np.arange(n) + 0.5) / n, weights=levels.sum(axis)) for axis, n in enumerate(picture.size)]


def test_each_flagged_image_gets_a_map_of_its_own_on_one_scale():
    write_part("in/grey.png", color=(0, 102, 0))
    Path("in/broken.png").write_bytes(b"no image")
    assert "Wrote 4 maps to maps." in predict("in", "--maps", "maps").stderr
    assert maps_in().keys() == {"in/a.png.png", "in/a.bmp.png", "in/deep/a.png.png", "in/grey.png.png"}
    for name, spot in {"a.png": LEFT, "a.bmp": RIGHT}.items():
        picture = Image.open(f"maps/in/{name}.png")
        assert (picture.mode, picture.size) == ("L", (64, 48))
        assert center_of(picture) == pytest.approx(spot, abs=0.02)
    assert Image.open("maps/in/grey.png.png").getextrema() == (153, 153)


@pytest.mark.parametrize(
    ("resize", "box"),
    [("stretch", (0, 0, 704, 1408)), ("center_crop", (0, 352, 704, 1056)), ("inner_crop", (44, 396, 660, 1012))],
)
def test_a_map_fits_the_upright_image_of_a_large_jpeg_and_is_black_outside_a_crop(resize, box):
    write_spot_model("model.onnx", resize=resize, threshold=0.3)
    exif = Image.Exif()
    exif[0x0112] = 6
    for name, image in {"spot": part((0.3, 0.4), (704, 1408)), "black": Image.new("RGB", (704, 1408))}.items():
        image.transpose(Image.Transpose.ROTATE_90).save(f"{name}.jpg", exif=exif)
    predict("spot.jpg", "black.jpg", "--maps", "maps")
    spot, black = Image.open("maps/spot.jpg.png"), Image.open("maps/black.jpg.png")
    assert spot.size == (704, 1408) and center_of(spot) == pytest.approx((0.3, 0.4), abs=0.02)
    assert black.getbbox() == box and black.crop(box).getextrema() == (255, 255)


def test_names_stay_in_the_folder_and_apart():
    paths = ["a.png", "/a.png", "../a.png", "../../a.png", "@up/a.png", "@root/a.png", "_root/a.png", ".a.png"]
    paths += ["a:.png", "a?.png", "a_.png", "a.png.png/b.png", "x" * 250 + "1.png", "x" * 250 + "2.png", "\udce9\0.png"]
    paths += ["s3://b/a.png", "s3://b//a.png", "s3://b/./a.png", "s3://b/../../a.png", "@s3/b/a.png", "gs://b/a.png"]
    paths += ["http://h:80/get?id=1", "http://h:80/get?id=2", "http://h:80/get?id=/../../x"]
    names = list(map(map_name, paths))
    assert len(set(names)) == len(paths) and not {folder for name in names for folder in name.parents} & set(names)
    for name in names:
        assert not name.anchor and not any(piece.startswith(".") or len(piece) > 255 for piece in name.parts)
    assert [names[1], names[2], map_name("s3://b/a.png")] == [
        PurePath(name) for name in ("@root/a.png.png", "@up/a.png.png", "@s3/b/a.png.png")
    ]


def test_defects_and_referred_classes_get_maps_and_defects_are_counted():
    write_part("in/cracked.png", color=CRACKED)
    write_spot_model("model.onnx", ["good", "crack"])
    assert "defect" not in predict("in", "--maps", "maps").stderr and len(maps_in()) == 3
    predict("in", "--maps", "maps", "--refer", "crack")
    assert "in/cracked.png.png" in maps_in()
    write_spot_model("model.onnx", ["good", "crack"], defect_classes=["crack"])
    for _ in range(2):
        result = bdscreen.predict("model.onnx", "in", maps="others", out="rows.csv", resume=True)
        assert result.defective == 4 and maps_in("others") == maps_in()
        assert "Flagged or taken for a defect: 4 (80.0%): 3 novel, 1 crack." in str(result)


@pytest.mark.parametrize("flags", [(), ("--out", "rows.csv", "--resume")])
def test_a_later_night_ends_with_the_maps_of_a_fresh_job(flags):
    predict("in", "--maps", "maps", *flags)
    shutil.copy("maps/in/a.png.png", "maps/kept by me.png")
    write_part("in/a.png")
    write_part("in/a.bmp", LEFT)
    write_part("in/fine.png", RIGHT)
    shutil.rmtree("in/deep")
    predict("in", "--maps", "maps", *flags)
    predict("in", "--maps", "fresh")
    Path("maps/kept by me.png").unlink()
    assert maps_in() == maps_in("fresh") and maps_in().keys() == {"in/a.bmp.png", "in/fine.png.png"}
    assert not Path("maps/in/deep").exists()


def test_resuming_draws_only_what_a_night_without_maps_has_left_wrong(fetched):
    resume = ("in", "--out", "rows.csv", "--resume")
    predict(*resume, "--maps", "maps")
    write_part("in/a.png")
    write_part("in/a.bmp", (0.4, 0.7))
    write_part("in/fine.png", RIGHT)
    fetched.clear()
    predict(*resume)
    assert len(fetched) == 3 and not any("anomaly_map" in names for names in fetched)
    assert "Wrote 2 maps" in predict(*resume, "--maps", "maps").stderr and len(fetched) == 5
    assert "Wrote 0 maps" in predict(*resume, "--maps", "maps").stderr and len(fetched) == 5
    predict("in", "--maps", "fresh")
    assert maps_in() == maps_in("fresh")


def test_other_inputs_keep_their_maps_until_their_rows_go():
    resume = ("--out", "rows.csv", "--resume", "--maps", "maps")
    predict("in", *resume)
    predict("in/deep", "--maps", "maps")
    assert len(maps_in()) == 3
    Path("in/a.bmp").unlink()
    predict("-", *resume, listed="in/fine.png\n")
    assert maps_in().keys() == {"in/a.png.png", "in/deep/a.png.png"}
    Path("in/a.png").unlink()
    assert "no map for 1 earlier row" in predict("in/deep", *resume[:-1], "new").stderr


def test_shards_share_a_folder_but_not_with_a_whole_job():
    predict("in", "--maps", "whole")
    for shard in ("1/2", "2/2"):
        with holding(Path("maps/.mapping5-of-9.lock")):
            predict("in", "--maps", "maps", "--shard", shard)
            assert "Another process is writing maps" in predict("in", "--maps", "maps", status=1).stderr
    assert maps_in() == maps_in("whole")


def test_a_url_gets_its_map():
    predict(f"file://{Path.cwd()}/in/deep", "--maps", "maps")
    [name] = maps_in()
    assert name.startswith("@file/") and center_of(Image.open(f"maps/{name}")) == pytest.approx(RIGHT, abs=0.02)


def test_maps_within_an_input_are_never_screened():
    rows = predict("in").stdout
    assert [predict("in", "--maps", "in/maps").stdout for _ in range(2)] == [rows, rows]
    later = predict("in")
    assert later.stdout == rows and "left out in/maps, which --maps filled" in later.stderr
    listed = "\n".join(sorted(map(str, Path("in").rglob("*.???"))))
    assert "in/maps/in/deep/a.png.png" in listed and predict("-", listed=listed).stdout == rows


def test_nothing_of_the_user_s_is_replaced():
    write_part("photos/mine.png")
    Path("notes").mkdir()
    Path("notes/mine.txt").write_text("mine")
    before = contents(Path())
    for place, reason in {"in": "an input", ".": "an input", "photos": "holds images", "model.onnx": "a file"}.items():
        assert reason in predict("in", "--maps", place, "--overwrite", status=2).stderr
    assert "pass --overwrite" in predict("in", "--maps", "notes", status=2).stderr
    assert "another output" in predict("in", "--maps", "x", "--sort-into", "x", status=2).stderr
    assert contents(Path()) == before
    predict("in", "--maps", "notes", "--overwrite")
    assert Path("notes/mine.txt").read_text() == "mine" and len(maps_in("notes")) == 3


def test_a_model_without_a_local_score_is_refused_before_any_work(fetched):
    write_color_model("model.onnx")
    assert "fit --defects" in predict("in", "--maps", "maps", "--out", "rows.csv", status=2).stderr
    predictor = bdscreen.Predictor("model.onnx")
    with pytest.raises(bdscreen.UsageError, match="no local score"):
        predictor.predict("in/a.png", maps=True)
    assert not (predictor.has_map or fetched or Path("maps").exists() or Path("rows.csv").exists())


@pytest.mark.parametrize("damage", [{"map_range": [1, 0]}, {"map_range": "01"}, {"defect_classes": ["dent"]}])
def test_damaged_metadata_is_refused(damage):
    with pytest.raises(bdscreen.Error, match="damaged metadata"):
        ModelFile(write_spot_model("model.onnx", **damage))


def test_a_predictor_gives_the_maps_that_predict_writes():
    predict("in", "--maps", "maps")
    predictor = bdscreen.Predictor("model.onnx", refer="good")
    images = [b"no image", "in/a.bmp", np.asarray(part(RIGHT))]
    broken, *rows = predictor.predict(images, maps=True)
    assert broken.anomaly_map is None
    for row, plain in zip(rows, predictor.predict(images[1:]), strict=True):
        assert vars(row).keys() - vars(plain).keys() == {"anomaly_map"} and row.referred
        assert row.anomaly_map.values.max() == pytest.approx(plain.novelty, abs=1e-6)
        assert row.anomaly_map.picture().tobytes() == Image.open("maps/in/a.bmp.png").tobytes()


@pytest.mark.parametrize("names", [OUTPUTS, (*OUTPUTS, "anomaly_map")])
def test_a_run_s_groups_keep_any_map(names):
    flagged = list(ModelFile("model.onnx").run_files(["in/a.png", "in/a.bmp"], names))
    write_groups(run := RunFolder(Path("run")), flagged, ["good"])
    stored = {Path(path).name: outputs for group in read_groups(run).values() for path, outputs in group}
    np.testing.assert_equal(stored, {Path(path).name: outputs for path, outputs in flagged})


@pytest.mark.parametrize(
    ("cells", "value", "novelty", "words"),
    [
        (
            np.s_[7, 0],
            0.9,
            0.9,
            "too unlike the known images of good to pass. Its strangest spot is at the bottom left.",
        ),
        (np.s_[:4], 0.9, 0.9, "Much of it is strange"),
        (np.s_[3, 4], 0.1, 0.9, "it is the image as a whole"),
        (np.s_[3, 7], 0.4, 0.4, "most unusual spot is on the right, and is only mildly so"),
        (np.s_[3, 4], 0.1, 0.1, "enough like the known images of good to pass. No spot stands out."),
    ],
)
def test_the_explanation_says_where(cells, value, novelty, words):
    outputs = {"scores": np.ones(1), "novelty": np.array(novelty), "anomaly_map": np.zeros((8, 8))}
    outputs["anomaly_map"][cells] = value
    assert words in explain(outputs, ModelFile("model.onnx").metadata, 0.5)["reason"]


def test_a_known_defect_is_called_one():
    model = ModelFile(write_spot_model("model.onnx", ["good", "crack"], defect_classes=["crack"]))
    outputs = {"scores": np.array([0.1, 0.9]), "novelty": np.array(0.0)}
    assert explain(outputs, model.metadata, 0.5)["verdict"] == "Known defect: crack"


def test_one_class_is_counted_sorted_and_scored():
    result = predict("in", "--sort-into", "sorted", "--scores")
    assert "4 images: 1 known, 3 novel, 0 unreadable.\nKnown: good 1." in result.stderr
    assert result.stdout.splitlines()[0].endswith(",score_good")
    assert {folder.name: len([*folder.iterdir()]) for folder in Path("sorted").glob("[!.]*")} == {"good": 1, "novel": 3}


def test_drift_with_one_class_speaks_of_the_flagged_share():
    landmarks, found = np.random.default_rng(0).normal(size=(2, 200, 16))
    summary = TrainingSummary("m", landmarks, 0.0, np.zeros(200, int), np.zeros(200))
    drift = judge(summary, [Observed(row, 0, index % 2) for index, row in enumerate(found)], ["good"], 0.5)
    assert drift.images_changed is False
    assert drift.lines[1] == "The flagged share differs from that of the training images: 50% (was 0%)."
