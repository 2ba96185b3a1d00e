"""After `--resume`, every output is that of a fresh job on the folder as it now is."""

import csv
import os
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import bdkeras
import bdscreen
from bdscreen import cli, screening
from bdscreen.model import file as model_file
from color_model import write_color_model
from helpers import contents, invoke, write_image

RED, GREEN, BLUE, DARK = (220, 40, 40), (40, 220, 40), (40, 40, 220), (60, 60, 60)
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's links and file times")


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_color_model("model.onnx")
    for index, (name, color) in enumerate({"a": RED, "c": GREEN, "deep/a": RED, "e": BLUE}.items()):
        write_image(Path("in", f"{name}.bmp"), color, index)


@pytest.fixture
def read(monkeypatch):
    """The files that the model's reader has opened."""
    paths, read_image = [], model_file.read_image
    monkeypatch.setattr(
        model_file, "read_image", lambda path, *rest, **more: paths.append(path) or read_image(path, *rest, **more)
    )
    return paths


def predict(*words, listed=None, status=0):
    result = CliRunner().invoke(cli.main, ["model.onnx", *words], input=listed, catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


def labels_in(file="rows.csv"):
    with Path(file).open(newline="") as lines:
        return [(row["path"], row["label"]) for row in csv.DictReader(lines)]


def sorted_images(folder="sorted"):
    return sorted((path.parent.name, path.read_bytes()) for path in Path(folder).glob("[!.]*/*"))


def night(out="rows.csv", *flags):
    """Resume with every output, and compare each with a fresh job's."""
    result = predict("in", "--out", out, "--resume", "--embeddings", "e.npy", "--sort-into", "sorted", *flags)
    assert_as_fresh(out, *flags)
    return result


def assert_as_fresh(out, *flags):
    shutil.rmtree("fresh", ignore_errors=True)
    predict("in", "--out", f"fresh/{out}", "--embeddings", "fresh/e.npy", "--sort-into", "fresh/sorted", *flags)
    assert Path(out).read_bytes() == Path("fresh", out).read_bytes()
    assert Path("e.npy").read_bytes() == Path("fresh/e.npy").read_bytes()
    assert sorted_images() == sorted_images("fresh/sorted")


@pytest.mark.parametrize(
    ("out", "flags"), [("rows.csv", ["--copy"]), ("rows.jsonl", ["--scores"]), ("rows.parquet", ["--refer", "red"])]
)
def test_changed_new_finished_and_deleted_files(out, flags):
    Path("in/half.bmp").write_bytes(Path("in/a.bmp").read_bytes()[:100])
    night(out, *flags)
    write_image(Path("in/a.bmp"), DARK)
    write_image(Path("in/b.bmp"), BLUE, 7)
    write_image(Path("in/half.bmp"), GREEN, 8)
    Path("in/e.bmp").unlink()
    summary = night(out, *flags).stderr
    assert "5 images: 4 known, 1 novel, 0 unreadable" in summary
    assert "2 rows were there already; dropped 1 row" in summary


def test_a_change_that_keeps_the_size_and_the_modification_time():
    night()
    before = Path("in/a.bmp").stat()
    write_image(Path("in/a.bmp"), DARK)
    os.utime("in/a.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))
    night()
    assert Path("in/a.bmp").stat().st_size == before.st_size and labels_in()[0] == ("in/a.bmp", "novel")


def test_unchanged_files_are_not_opened_and_the_rows_are_not_rewritten(read, monkeypatch):
    words = ["in", "--out", "rows.csv", "--resume", "--sort-into", "sorted", "--copy"]
    predict(*words)
    read.clear()
    before = Path("rows.csv").stat()
    monkeypatch.setattr("filecmp.cmp", None)
    assert "Screened 0 " in predict(*words).stderr
    assert not read and Path("rows.csv").stat().st_mtime_ns == before.st_mtime_ns


def test_a_file_that_changes_while_it_is_screened_is_screened_again(monkeypatch):
    to_row = screening.to_row
    with monkeypatch.context() as patch:
        patch.setattr(screening, "to_row", lambda path, *rest: write_image(Path(path), DARK) and to_row(path, *rest))
        predict("in", "--out", "rows.csv")
    predict("in", "--out", "rows.csv", "--resume")
    assert {label for _, label in labels_in()} == {"novel"}


NAMES = ["a.bmp", "b.bmp", "deep/a.bmp", "deep/b.bmp", "=z.bmp"]
STOPS = [None, "outputs.row_files.RowFile.write", "outputs.row_files.RowFile.keep_only"]
STOPS += [
    "outputs.row_notes.RowNotes.add",
    "outputs.sorted_folder.SortedFolder.withdraw",
    "outputs.placements.Placements.add",
    "outputs.row_notes.RowNotes.replace",
    "outputs.sorted_folder._fill",
]
changes = st.dictionaries(st.sampled_from(NAMES), st.sampled_from([RED, GREEN, DARK, "cut", "gone"]), min_size=1)


@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(days=st.lists(st.tuples(changes, st.sampled_from(STOPS)), min_size=2, max_size=3), copy=st.booleans())
def test_any_days_of_changes_and_stopped_jobs(tmp_path_factory, monkeypatch, days, copy):
    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.chdir(tmp_path_factory.mktemp("days"))
    write_color_model("model.onnx")
    write_image(Path("in/c.bmp"), BLUE)
    flags = ["--copy"] * copy
    night("rows.csv", *flags)
    for day, (changed, stopped_in) in enumerate(days):
        for name, change in changed.items():
            file = write_image(Path("in", name), RED if isinstance(change, str) else change, 10 * day + len(name))
            if change == "cut":
                file.write_bytes(file.read_bytes()[:100])
            elif change == "gone":
                file.unlink()
        with monkeypatch.context() as patch:
            if stopped_in:
                patch.setattr(f"bdscreen.{stopped_in}", stop)
            words = ["--out", "rows.csv", "--resume", "--embeddings", "e.npy", "--sort-into", "sorted", *flags]
            assert invoke("predict", "model.onnx", "in", *words).exit_code in (0, 130)
    night("rows.csv", *flags)


def test_a_night_without_embeddings_leaves_none_out_of_step():
    night()
    write_image(Path("in/a.bmp"), DARK)
    predict("in", "--out", "rows.csv", "--resume")
    night()
    np.testing.assert_allclose(np.load("e.npy")[0], np.array(DARK) / 255, atol=0.02)


@pytest.mark.parametrize(("out", "flags"), [("rows.csv", ["--copy"]), ("rows.jsonl", []), ("rows.parquet", [])])
def test_the_outputs_of_0_1_0_resume(out, flags, read):
    """It wrote the same files, without the hidden ones beside them."""
    time.sleep(0.02)  # The system's clock for files ticks more slowly than a job runs.
    night(out, *flags)
    for hidden in (*Path().glob(".*"), Path("sorted/.bdscreen-placed")):
        hidden.unlink()
    write_image(Path("in/a.bmp"), DARK)
    Path("in/e.bmp").unlink()
    if out != "rows.parquet":
        time.sleep(0.02)
        Path(out).touch()  # As when it appended other rows, and kept the old verdict.
    read.clear()
    predict("in", "--out", out, "--resume", "--embeddings", "e.npy", "--sort-into", "sorted", *flags)
    assert read == ["in/a.bmp"]
    assert_as_fresh(out, *flags)


def test_a_list_of_the_latest_files_keeps_the_other_rows_true():
    predict("-", "--out", "rows.csv", "--resume", listed="in/a.bmp\nin/c.bmp\nin/e.bmp\n")
    write_image(Path("in/a.bmp"), DARK)
    Path("in/e.bmp").unlink()
    predict("-", "--out", "rows.csv", "--resume", listed="in/deep/a.bmp\n")
    expected = [("in/a.bmp", "novel"), ("in/c.bmp", "green"), ("in/deep/a.bmp", "red")]
    assert labels_in() == expected
    predict("-", "--out", "rows.csv", "--resume", listed="")
    assert labels_in() == expected
    assert "No image could be read" in predict("-", "--out", "rows.csv", "--resume", listed="no.png", status=1).stderr


def test_the_rows_of_other_inputs_stay():
    predict("in/deep", "--out", "rows.csv")
    shutil.rmtree("in/deep")
    predict("in/[ac].bmp", "--out", "rows.csv", "--resume")
    Path("in/a.bmp").unlink()
    predict("in/[ac].bmp", "--out", "rows.csv", "--resume")
    assert labels_in() == [("in/deep/a.bmp", "red"), ("in/c.bmp", "green")]


@pytest.mark.parametrize(("source", "listed"), [("in", ""), ("-", ""), ("-", "in/a.bmp")])
def test_a_disk_that_is_not_mounted_costs_no_row(source, listed):
    night()
    before = labels_in()
    Path("in").rename("unmounted")
    Path("in").mkdir()
    assert "Found no images" in predict(source, "--out", "rows.csv", "--resume", listed=listed, status=1).stderr
    assert labels_in()[:4] == before


@pytest.mark.parametrize("flags", [[], ["--copy"]])
def test_a_reused_name_is_in_one_class_folder_and_no_copy_is_lost(flags):
    old = Path("in/c.bmp").read_bytes()
    predict("in", "--sort-into", "sorted", *flags)
    write_image(Path("in/c.bmp"), DARK)
    predict("in", "--sort-into", "sorted", *flags)
    assert [path.parent.name for path in Path("sorted").rglob("c.bmp")] == ["novel"]
    assert (old in contents(Path("sorted")).values()) == bool(flags)


def test_without_resume_copies_outlast_their_originals_and_links_do_not():
    for gone in ([], ["in/e.bmp"]):
        list(map(os.unlink, gone))
        predict("in", "--sort-into", "links")
        predict("in", "--sort-into", "copies", "--copy")
    assert not any(Path("links/blue").iterdir()) and Path("copies/blue/e.bmp").exists()


@pytest.mark.parametrize("flags", [[], ["--copy"]])
def test_a_project_that_is_moved_goes_on(flags, monkeypatch, tmp_path_factory):
    night("rows.csv", *flags)
    monkeypatch.chdir(shutil.move(Path.cwd(), tmp_path_factory.mktemp("elsewhere")))
    write_image(Path("in/c.bmp"), DARK)
    night("rows.csv", *flags)


def test_overwrite_sorts_again_in_another_way_and_spares_what_the_user_added():
    predict("in", "--sort-into", "sorted", "--copy")
    mine = write_image(Path("sorted/red/mine.png"), RED).read_bytes()
    predict("in", "--sort-into", "sorted", "--threshold", "-9", "--overwrite")
    originals = [("novel", content) for content in contents(Path("in")).values()]
    assert sorted_images() == sorted([*originals, ("red", mine)])


@pytest.mark.parametrize("flags", [[], ["--copy"]])
def test_an_image_that_a_person_moved_stays_there_until_it_changes(flags):
    predict("in", "--sort-into", "sorted", *flags)
    Path("sorted/green/c.bmp").rename("sorted/blue/c.bmp")
    for color, folder in ((None, "blue"), (None, "blue"), (DARK, "novel")):
        if color:
            write_image(Path("in/c.bmp"), color)
        predict("in", "--sort-into", "sorted", *flags)
        assert [path.parent.name for path in Path("sorted").rglob("c.bmp")] == [folder]


def test_the_sorted_folders_follow_a_link_that_is_pointed_elsewhere():
    for day, color in (("day1", GREEN), ("day2", DARK)):
        write_image(Path(day, "x.bmp"), color)
        Path("in/latest").unlink(missing_ok=True)
        Path("in/latest").symlink_to(f"../{day}")
        night()
    Path("day2").rename("unmounted")
    assert "1 folder could not be listed" in predict("in", "--out", "rows.csv", "--resume", status=1).stderr
    assert ("in/latest/x.bmp", "novel") in labels_in()
    Path("in/latest").unlink()
    night()


def test_a_copy_that_has_become_the_original_is_not_deleted():
    picture = Path("in/c.bmp").read_bytes()
    predict("in", "--sort-into", "sorted", "--copy")
    Path("in/c.bmp").unlink()
    Path("in/c.bmp").symlink_to("../sorted/green/c.bmp")
    predict("in", "--sort-into", "sorted", "--copy", "--threshold", "-9", "--overwrite")
    assert Path("in/c.bmp").read_bytes() == picture


def test_links_from_before_the_record_are_not_doubled_for_inputs_that_are_links():
    Path("in/linked.bmp").symlink_to(write_image(Path("store/x.bmp"), DARK).absolute())
    night()
    Path("sorted/.bdscreen-placed").unlink()
    night()


def test_shards_that_start_together_share_a_sorted_folder():
    for index in range(20):
        write_image(Path("in", str(index), "a.bmp"), RED, index + 10)
    for folder in ("first", "second", "third"):
        with ThreadPoolExecutor(4) as pool:
            options = {"sort_into": folder, "copy": True}
            jobs = [pool.submit(bdscreen.predict, "model.onnx", "in", shard=f"{n}/4", **options) for n in range(4)]
        assert sum(len(job.result().rows) for job in jobs) == 24
        assert sorted(picture for _, picture in sorted_images(folder)) == sorted(contents(Path("in")).values())


def test_a_sorted_folder_is_no_input_unless_it_is_named():
    for index, (name, color) in enumerate({"red": RED, "green": GREEN, "dark": DARK}.items()):
        write_image(Path("test", name, "0.png"), color, index)
    write_color_model("model.onnx", calibration={"source": "method", "rule": ""})
    predict("test", "--sort-into", "test/sorted", "--copy")
    for source, count in (("test", 3), ("test/**/*.png", 3), ("test/sorted", 3), ("*/sorted/red", 1)):
        assert len(bdscreen.predict("model.onnx", source).rows) == count
    assert predict("-", listed="\n".join(map(str, Path("test").rglob("*")))).stdout.count(",ok,") == 3
    result = bdkeras.evaluate("model.onnx", "test")
    assert (result["known_images"], result["novel_classes"]) == (2, ["dark"])


def test_a_job_that_could_read_nothing_fails_with_its_rows_written():
    for file in Path("in").rglob("*.bmp"):
        file.write_bytes(b"BM")
    for _ in range(2):
        assert "4 unreadable" in predict("in", "--out", "rows.csv", "--resume", status=1).stderr
        assert len(labels_in()) == 4
    with pytest.raises(bdscreen.Error, match="No image could be read") as failure:
        bdscreen.predict("model.onnx", "in")
    assert len(failure.value.screening.rows) == 4


def test_a_quiet_night_with_a_lasting_unreadable_file():
    Path("in/cut.bmp").write_bytes(b"BM")
    night()
    said = night().stderr
    assert "New in this job: no readable image. 1 file could not be read" in said and "No file could" not in said


def test_a_folder_that_cannot_be_listed_is_counted_fails_the_job_and_keeps_its_rows(monkeypatch):
    night()
    before, scandir = sorted(labels_in()), os.scandir

    def refusing(folder):
        if str(folder).endswith("deep"):
            raise PermissionError(13, "Permission denied")
        return scandir(folder)

    monkeypatch.setattr(os, "scandir", refusing)
    said = predict("in", "--out", "rows.csv", "--resume", status=1).stderr
    assert "1 folder could not be listed" in said and "in/deep (Permission denied)" in said
    assert sorted(labels_in()) == before
    with pytest.raises(bdkeras.Error, match="Cannot list in/deep"):
        bdkeras.suggest("in", model="model.onnx", out="picks.csv")
