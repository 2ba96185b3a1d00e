"""One class of good parts: a folder of images, and the layout of inspection data sets."""

from itertools import count
from pathlib import Path

import pytest

from bdkeras import Error
from bdkeras.data.calibration_images import known_images
from bdkeras.data.listing import fair_test_images, list_folders, list_labeled
from bdkeras.data.protocols import folder_source
from bdkeras.settings.data import DataSettings
from helpers import write_image

SEEDS = count()


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def photos(*names):
    return [write_image(Path(name), (100, 90, 80), next(SEEDS)) for name in names]


def classes_of(*sources, **settings):
    return list_folders(DataSettings(labeled=list(sources), **settings)).class_names


def labels_as_test(source, classes):
    return sorted({label for _, label in fair_test_images([Path(source)], classes)})


@pytest.fixture
def mvtec():
    for name in ("bottle", "cable"):
        photos(*(f"mvtec/{name}/{folder}/000.png" for folder in ("train/good", "test/good", "test/crack")))
        photos(f"mvtec/{name}/ground_truth/crack/000_mask.png")
        for folder in ("mvtec", f"mvtec/{name}"):
            Path(folder, "license.txt").write_text("Some terms.\n")


@pytest.mark.parametrize("source", ["all/parts/good", "all/parts", "all"])
def test_a_folder_of_images_is_one_class(source, capsys):
    paths = photos(*(f"all/parts/good/{name}.png" for name in ("DSC_1", "DSC_2", "IMG_1", "IMG_2", "ab12cf9e")))
    Path("all/parts/good/readme.txt").write_text("Good parts.\n")
    assert list_folders(DataSettings(labeled=source)).labeled == [(path, "good") for path in paths]
    said = capsys.readouterr().err
    assert "Taking all/parts/good for one class, 'good', with 5 images." in said and "Warning" not in said


def test_every_reader_takes_a_folder_or_a_table_of_one_class(monkeypatch, capsys):
    paths, _ = photos("good/0.png", "good/1.png"), photos("crack/0.png")
    Path("labels.csv").write_text("path,label\ngood/0.png,fine\n")
    assert classes_of("labels.csv") == ["fine"] and classes_of("good", "crack") == ["crack", "good"]
    assert "Every label is 'fine', so there is one class." in capsys.readouterr().err
    assert fair_test_images([Path("good")], ["good"]) == list_labeled([Path("good")]) == [(p, "good") for p in paths]
    assert known_images(Path("good"), ["good"]) == paths
    monkeypatch.chdir("good")
    assert classes_of(".") == ["good"]


def test_folders_by_day_are_classes_unless_their_parent_is_taken_as_given(capsys):
    photos("labeled/good/monday/0.png", "labeled/good/tuesday/0.png")
    assert classes_of("labeled") == classes_of("labeled/good") == ["monday", "tuesday"]
    assert "If 'good' is the only class, give labeled with --as-given" in capsys.readouterr().err
    assert classes_of("labeled", as_given=True) == ["good"]


@pytest.mark.parametrize(
    ("images", "table", "sources", "warning"),
    [
        ("pets/cat.1 pets/cat.2 pets/dog.1 pets/dog.2", None, ["pets"], "have 'cat' and 'dog', which are not read"),
        ("a/b/x1_ok a/b/x2_ok a/b/x3_bad a/b/x4_bad", None, ["a"], "have 'bad' and 'ok'"),
        ("set/shots/0 set/shots/1", "set/labels.csv", ["set/shots"], "set/labels.csv is not read"),
        ("shots/0 shots/1", "shots/labels.xml", ["shots"], "shots/labels.xml is not read"),
        ("set/shots/0 set/shots/1", "set/boxes.xml", ["set"], "set/boxes.xml is not read"),
        ("set/images/0 set/images/1", None, ["set"], "'images' is an odd name"),
        ("a/set/cat/0 a/set/dog/0 b/set/cat/0", None, ["a", "b"], "a/set has the folders 'cat' and 'dog'"),
    ],
)
def test_signs_of_several_classes_get_a_warning(images, table, sources, warning, capsys):
    photos(*(f"{name}.png" for name in images.split()))
    if table:
        Path(table).write_text("file,label\n0.png,cat\n1.png,dog\n")
    assert len(classes_of(*sources)) == 1 and warning in capsys.readouterr().err


def test_what_could_be_either_is_refused():
    photos("good/0.png", "good/old/0.png", "test/0.png")
    with pytest.raises(Error, match="good has images of its own and the folder old/"):
        classes_of("good")
    with pytest.raises(Error, match="test has no class folders"):
        labels_as_test("test", ["good"])


@pytest.mark.usefixtures("mvtec")
def test_categories_train_on_their_good_parts():
    assert list_labeled([Path("mvtec/bottle")]) == [(Path("mvtec/bottle/train/good/000.png"), "good")]
    each = [(Path(f"mvtec/{name}/train/good/000.png"), name) for name in ("bottle", "cable")]
    for sources in (["mvtec"], ["."], ["mvtec/bottle", "mvtec/cable"]):
        assert list_folders(DataSettings(labeled=sources)).labeled == each
    source = folder_source(Path("mvtec"))
    assert source.train == each and len(source.test) == 4
    photos("mvtec/other/0.png")
    with pytest.raises(Error, match="mvtec/other has no train/good/"):
        classes_of("mvtec")


@pytest.mark.usefixtures("mvtec")
@pytest.mark.parametrize(
    ("source", "classes", "labels"),
    [
        ("mvtec/bottle", ["good"], ["crack", "good"]),
        ("mvtec/bottle", ["fine"], ["crack", "fine"]),
        ("mvtec/bottle", ["crack", "good"], ["crack", "good"]),
        ("mvtec/bottle", ["bottle", "cable"], ["bottle", "bottle/crack"]),
        ("mvtec/bottle/test", ["bottle", "cable"], ["bottle", "bottle/crack"]),
        ("mvtec/bottle/test/good", ["bottle", "cable"], ["bottle"]),
        ("mvtec/bottle", ["cable", "screw"], ["bottle", "bottle/crack"]),
        ("mvtec", ["bottle", "cable"], ["bottle", "bottle/crack", "cable", "cable/crack"]),
    ],
)
def test_good_test_images_have_the_models_class(source, classes, labels):
    assert labels_as_test(source, classes) == labels


@pytest.mark.usefixtures("mvtec")
def test_defects_and_masks_stay_out_of_where_they_do_not_belong(capsys):
    with pytest.raises(Error, match="Give the folder of its own category"):
        labels_as_test("mvtec", ["good"])
    with pytest.raises(Error, match="no folder of validation images"):
        known_images(Path("mvtec"), ["bottle", "cable"])
    assert known_images(Path("mvtec/cable/test"), ["bottle", "cable"]) == [Path("mvtec/cable/test/good/000.png")]
    pool = list_folders(DataSettings(labeled="mvtec", unlabeled="mvtec")).unlabeled
    assert len(pool) == 6 and not any("mask" in path.name for path in pool)
    assert "the pool includes mvtec/bottle/test and mvtec/cable/test" in capsys.readouterr().err
