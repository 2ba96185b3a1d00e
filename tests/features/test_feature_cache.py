"""The feature cache, when files change, rows are damaged, and fits run at the same time."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import bdkeras
from bdkeras.data import store as stores
from bdkeras.data.cache import store_of
from bdkeras.data.dataset import assemble, decode, identify
from bdkeras.data.listing import Listing
from bdkeras.data.store import ENTRY, Store
from bdkeras.features.cache import FeatureCache
from bdscreen.common.content import key_of
from bdscreen.common.errors import Error
from bdscreen.images.opening import SMALL_BYTES
from bdscreen.images.reading import read_image
from bdscreen.images.rendering import Rendering

SIZE = 8
LABELED, IMAGES = 8, 64
DECODED = np.random.default_rng(0).integers(0, 256, (32, SIZE, SIZE, 3), dtype=np.uint8)
CHANGED = "the file changed after the run began"


class Encoder:
    """Gives each image's mean colour, and counts the images."""

    at_once = 8

    def __init__(self, before_batch=lambda: None):
        self.count = 0
        self.before_batch = before_batch

    def __call__(self, pixels):
        self.before_batch()
        self.count += len(pixels)
        return pixels.mean(axis=(1, 2))


class Task:
    """Plain grey images, each of its own level, that are listed and hashed."""

    def __init__(self, folder):
        self.folder = folder / "store"
        self.paths = [paint(folder / f"{level}.png", level) for level in range(1, IMAGES + 1)]
        labeled = [(path, "ab"[number % 2]) for number, path in enumerate(self.paths[:LABELED])]
        self.listing = Listing(labeled=labeled, unlabeled=self.paths[LABELED:], test=[])
        self.keys = identify(self.listing)

    def store(self):
        return Store(self.folder, (3,), np.float16)

    def pixel_store(self):
        return Store(self.folder / "pixels", (SIZE, SIZE, 3), np.uint8)

    def encode(self, encoder, deadline=None):
        cache, labeled = self.cache(encoder), [self.keys[path] for path, _ in self.listing.labeled]
        return cache.store, cache.add_files(self.keys, labeled, deadline)

    def cache(self, encoder):
        return FeatureCache(self.store(), encoder, encoder.at_once, SIZE, "stretch", Rendering())

    def decode(self):
        store = self.pixel_store()
        return store, decode(self.keys, store, SIZE, "stretch")

    def is_whole_in(self, store):
        rows = store.array()[store.rows_of([self.keys[path] for path in self.paths])]
        return (np.arange(1, IMAGES + 1) == rows.reshape(IMAGES, -1).T).all()


def paint(path, level):
    Image.new("RGB", (SIZE, SIZE), (level,) * 3).save(path)
    return path


def overwrite(file, start, content):
    with file.open("r+b") as opened:
        opened.seek(start)
        opened.write(content)


@pytest.fixture
def task(tmp_path):
    return Task(tmp_path)


@pytest.fixture(params=["features", "pixels"])
def fill(request, task):
    return task.decode if request.param == "pixels" else lambda: task.encode(Encoder())


def test_a_file_that_changed_after_its_hashing_is_skipped_and_leaves_no_row(task, fill):
    labeled, unlabeled = task.paths[0], task.paths[-1]
    paint(labeled, 200)
    unlabeled.write_text("half of a download")
    store, skipped = fill()
    assert skipped == {labeled: CHANGED, unlabeled: CHANGED}
    assert len(store.array()) == IMAGES - 2

    paint(labeled, 1)
    paint(unlabeled, IMAGES)
    store, skipped = fill()
    assert not skipped and task.is_whole_in(store)


def test_a_file_that_was_empty_at_its_hashing_is_not_stored_under_its_name(task, fill):
    late = task.paths[-1]
    late.write_bytes(b"")
    task.keys = identify(task.listing)
    paint(late, 200)
    store, skipped = fill()
    assert skipped == {late: CHANGED} and task.keys[late] not in store


def test_a_copy_stands_in_for_a_changed_file(task, fill, tmp_path):
    task.listing.unlabeled.append(paint(tmp_path / "copy.png", 1))
    task.keys = identify(task.listing)
    paint(task.paths[0], 200)
    store, skipped = fill()
    assert skipped == {task.paths[0]: CHANGED} and task.is_whole_in(store)


@pytest.mark.parametrize(("name", "side"), [("large.bmp", 400), ("grey.jpg", 16), ("small.webp", 16)])
def test_pixels_come_from_the_bytes_that_were_checked(name, side, tmp_path):
    path = tmp_path / name
    Image.new("RGB", (side, side), (128,) * 3).save(path)
    assert (path.stat().st_size > SMALL_BYTES) == (name == "large.bmp")
    expected = read_image(path, SIZE, "stretch")

    def accept_and_overwrite(content):
        path.write_bytes(bytes(len(content)))
        return True

    np.testing.assert_array_equal(read_image(path, SIZE, "stretch", accept_and_overwrite), expected)


def test_changes_that_a_run_cannot_skip_stop_it_with_the_reason(task):
    features = assemble(task.listing, task.keys, task.encode(Encoder())[0])
    for path in task.paths[:LABELED:2]:
        paint(path, 200)
    pixels, _ = task.decode()
    with pytest.raises(Error, match="4 training images changed"):
        features.read_from(pixels)
    with pytest.raises(Error, match="class 'a' changed"):
        assemble(task.listing, task.keys, pixels)


@pytest.mark.parametrize(
    ("name", "start", "content", "count"),
    [("rows.bin", 6, bytes(18), 3), ("rows.bin", 60, b"\x01", 1), ("index.bin", ENTRY.size - 4, bytes(4), 1)],
    ids=["zeroed rows", "one bit", "a checksum"],
)
def test_damaged_rows_are_encoded_again_once(name, start, content, count, task, capsys):
    task.encode(Encoder())
    overwrite(task.folder / name, start, content)
    for expected in (count, 0):
        store, _ = task.encode(encoder := Encoder())
        assert encoder.count == expected and task.is_whole_in(store)
    said = capsys.readouterr().err
    assert f"{count} damaged row" in said and said.count("Warning") == 1


def test_damaged_pixels_are_decoded_again(task):
    task.decode()
    overwrite(task.folder / "pixels" / "rows.bin", 0, bytes(1000))
    with pytest.raises(KeyError):
        task.pixel_store().rows_of([task.keys[task.paths[0]]])
    assert task.is_whole_in(task.decode()[0])


def decoded_tokens(cache):
    images = {key_of(image.tobytes()): image for image in DECODED}
    cache.add_images(images, images.__getitem__)
    return cache.tokens_of(list(images))


def test_damaged_rows_of_decoded_images_are_encoded_again(task, capsys):
    expected = decoded_tokens(task.cache(Encoder()))
    overwrite(task.folder / "rows.bin", 6, bytes(12))
    np.testing.assert_array_equal(decoded_tokens(task.cache(encoder := Encoder())), expected)
    assert encoder.count == 2 and "2 damaged rows" in capsys.readouterr().err


def test_only_the_rows_that_a_run_needs_are_checked_and_once(task, monkeypatch):
    task.encode(Encoder())
    checked, checksum = [], stores._checksum
    monkeypatch.setattr(stores, "_checksum", lambda key, row: checked.append(key) or checksum(key, row))
    del task.listing.unlabeled[4:]
    task.keys = identify(task.listing)
    dataset = assemble(task.listing, task.keys, task.encode(Encoder())[0])
    assert sorted(checked) == sorted(dataset.labeled_keys + dataset.pool_keys)


@pytest.mark.parametrize("decoded", [False, True], ids=["files", "decoded"])
def test_two_fits_on_one_empty_cache_share_the_work(decoded, task):
    # Each batch starts only when the other fit has one too, so that they overlap from first to last.
    in_step = threading.Barrier(2, timeout=60)

    def fit(_):
        def wait():
            if encoder.count < total // 2:
                in_step.wait()

        encoder = Encoder(wait)
        if decoded:
            decoded_tokens(task.cache(encoder))
        else:
            assert task.is_whole_in(task.encode(encoder)[0])
        return encoder.count

    total = len(DECODED) if decoded else IMAGES
    with ThreadPoolExecutor(2) as threads:
        counts = list(threads.map(fit, range(2)))
    assert sum(counts) <= total + Encoder.at_once
    assert len(task.store().array()) == total


def test_a_fit_killed_with_a_claim_and_the_lock_blocks_nobody(task):
    program = """
import sys
from pathlib import Path
from bdkeras.data.store import Store
store = Store(Path(sys.argv[1]), (3,), "float16")
with store._lock:
    print(len(store.claim(map(bytes.fromhex, sys.argv[2:]))), flush=True)
    input()
"""
    claimed = [task.keys[path].hex() for path in task.paths[4:12]]
    command = [sys.executable, "-c", program, os.fspath(task.folder), *claimed]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        assert int(other.stdout.readline()) == len(claimed)
        other.kill()
    store, _ = task.encode(encoder := Encoder())
    assert encoder.count == IMAGES and task.is_whole_in(store)


def test_a_time_limit_gives_the_labels_and_the_first_of_the_pool_whatever_a_stalled_fit_has_claimed(task, monkeypatch):
    labeled = [task.keys[path] for path in task.paths[:LABELED]]
    pool = sorted(task.keys[path] for path in task.listing.unlabeled)
    task.store().claim([*labeled[:4], *pool[:4], pool[-1]])
    encoder = Encoder()
    monkeypatch.setattr("bdkeras.features.cache.monotonic", lambda: encoder.count)
    store, _ = task.encode(encoder, deadline=10)
    assert store.lacking(labeled + pool) == pool[16:]


def test_features_without_checksums_are_still_counted_and_cleared(tmp_path, monkeypatch):
    monkeypatch.setenv("BDKERAS_CACHE", str(tmp_path))
    old = tmp_path / "features-2" / "abc"
    old.mkdir(parents=True)
    (old / "rows.bin").write_bytes(bytes(100))
    assert bdkeras.cache()["bytes"] == 100
    bdkeras.cache(clear=True)
    assert not any(tmp_path.iterdir())


def test_a_store_is_of_one_encoder_and_one_way_of_reading(tmp_path, monkeypatch):
    monkeypatch.setenv("BDKERAS_CACHE", str(tmp_path))
    usual = {"digest": "abc", "resize": "stretch", "image_size": SIZE, "grid": 2, "token_shape": (9, 3)}
    store_of(**usual).add([key := bytes(16)], np.ones((1, 9, 3)))
    changes = {"digest": "d", "resize": "pad", "image_size": 4, "grid": 1, "token_shape": (5, 3)}
    for name, value in (changes | {"rendering": Rendering(channels=(2,))}).items():
        assert key not in store_of(**usual | {name: value}), name
    assert key in store_of(**usual)


def test_encoding_costs_only_what_is_new(task):
    task.encode(first := Encoder(), deadline=1e-9)
    task.encode(second := Encoder())
    task.encode(third := Encoder())
    assert (first.count, second.count, third.count) == (LABELED, IMAGES - LABELED, 0)
