import numpy as np
import pytest

from bdkeras import Error
from bdkeras.data.batches import STREAMS, BatchSampler, Stream, View, stream_sizes
from bdkeras.data.class_names import class_name
from bdkeras.data.dataset import Dataset
from bdkeras.data.label_csv import read_label_csv
from bdkeras.data.listing import list_folders
from bdkeras.data.store import Store
from bdkeras.settings.data import DataSettings
from helpers import write_image


@pytest.mark.parametrize(
    "text",
    [
        "path,label\nin/a.png,007\nin/b.png,café\n",
        "\ufeffLabel;Note;Path\r\n007;x, y;in\\a.png\r\n;;\r\ncafé;;in\\b.png\r\n",
        'My labels\n\npath\tlabel\n"in/a.png"\t007 \nin/b.png\tcafé\nin/later.png\t\n',
        "in/a.png,007\nin/b.png,café",
        "path,label\nin/a.png,007\n\ufeffpath,label\nin/b.png,café",
    ],
)
def test_label_csvs_as_people_save_them(text, tmp_path):
    first, second = (write_image(tmp_path / "in" / name) for name in ("a.png", "b.png"))
    (tmp_path / "labels.csv").write_bytes(text.encode())
    assert [label[:2] for label in read_label_csv(tmp_path / "labels.csv")] == [(first, "007"), (second, "café")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a,b\nx,y\n", "columns 'path' and 'label'"),
        (b"path,label\na.png,x,y\n", "Line 2 .* more cells"),
        (b'path,label\na.png,"x\nb.png,y\n', "unclosed quote"),
        (b"path,label\nelsewhere/a.png,x\n", "Paths start from .*; if the images are elsewhere"),
    ],
)
def test_a_bad_label_csv_says_why(content, message, tmp_path):
    (tmp_path / "labels.csv").write_bytes(content)
    with pytest.raises(Error, match=message):
        read_label_csv(tmp_path / "labels.csv")


def test_names_that_look_the_same_are_one_class():
    assert class_name("cafe\N{COMBINING ACUTE ACCENT}\N{NO-BREAK SPACE}noir") == "café noir"


def test_clutter_is_neither_class_nor_image(tmp_path):
    for name in ("b10/0.png", "b9/deep/0.JPG", "b9/._0.png", ".ipynb_checkpoints/0.png", "__MACOSX/b9/0.png"):
        write_image(tmp_path / name)
    listing = list_folders(DataSettings(labeled=tmp_path))
    assert listing.class_names == ["b9", "b10"] and len(listing.labeled) == 2


def test_the_store_is_mapped_shared_and_survives_a_torn_write(tmp_path):
    a, b, c = (bytes([number]) * 16 for number in range(3))
    first, second = (Store(tmp_path, (2,), np.uint8) for _ in range(2))
    first.add([a], np.array([[1, 2]]))
    second.add([b], np.array([[3, 4]]))
    for name, torn in (("rows.bin", b"xyz"), ("index.bin", c[:5])):
        with (tmp_path / name).open("ab") as file:
            file.write(torn)
    store = Store(tmp_path, (2,), np.uint8)
    assert c not in store
    store.add([c], np.array([[5, 6]]))
    assert isinstance(store.array(), np.memmap)
    assert store.array()[store.rows_of([c, a, b])].tolist() == [[5, 6], [1, 2], [3, 4]]


def test_batches_depend_on_seed_and_step_alone_and_use_all_images_equally():
    def batch(step, seed=0):
        streams = {"s": Stream(np.arange(5) + 2, {"label": np.arange(5)})}
        views = {"one": View("s", "weak"), "two": View("s", "weak")}
        return BatchSampler(
            inputs=np.arange(7) * 10, streams=streams, batch_sizes={"s": 12}, views=views, draws_per_image=3, seed=seed
        ).batch(step)

    drawn = [batch(step)["streams"]["s"] for step in range(5)]
    assert np.bincount(np.concatenate([part["label"] for part in drawn])).tolist() == [12] * 5
    assert all(np.array_equal(part["input"], (part["label"] + 2) * 10) for part in drawn)
    np.testing.assert_equal(batch(3), batch(3))
    draws = [each["draws"][view] for each in (batch(3), batch(4), batch(3, seed=1)) for view in ("one", "two")]
    assert len(np.unique(np.concatenate(draws), axis=0)) == 6 * 12


@pytest.mark.parametrize(("pool", "included", "rows"), [([2], True, [2, 0, 1]), ([2], False, [2]), ([], False, [0, 1])])
def test_labelled_images_join_the_pool(pool, included, rows):
    dataset = Dataset(np.zeros(3), ["a", "b"], Stream(np.arange(2)), Stream(np.array(pool, dtype=int)))
    assert dataset.streams(included)["unlabeled"].rows.tolist() == rows


def test_a_balanced_stream_takes_the_classes_in_turn_and_each_one_s_images_in_turn():
    labels = np.repeat([0, 1, 2], [12, 4, 1])
    streams = {"s": Stream(np.arange(17), {"label": labels}, balanced=True)}
    schedule = BatchSampler(
        inputs=np.arange(17),
        streams=streams,
        batch_sizes={"s": 4},
        views={"view": View("s", "weak")},
        draws_per_image=1,
        seed=0,
    )
    drawn = np.concatenate([schedule.batch(step)["streams"]["s"]["input"] for step in range(9)])
    assert (np.sort(labels[drawn].reshape(12, 3)) == [0, 1, 2]).all()
    assert np.bincount(drawn).tolist() == [1] * 12 + [3] * 4 + [12]


def test_batches_grow_to_divide_among_devices():
    assert stream_sizes(STREAMS, 8, 8, 3) == {
        "labeled": 9,
        "unlabeled": 9,
        "balanced": 9,
        "second_pool": 18,
        "novel": 3,
    }
