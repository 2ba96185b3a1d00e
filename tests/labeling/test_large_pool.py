"""`suggest` on a pool that is larger than the sample which it can pick from."""

import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import bdkeras
from bdkeras.api import suggest
from bdkeras.data.labels import NONE_OF_THESE, in_draw_order
from bdkeras.labeling import picking, pool_features
from bdkeras.labeling.candidates import Strangeness, candidates
from bdkeras.vectors import unit_length
from bdscreen.common.content import content_key
from color_model import write_color_model
from helpers import invoke

LIMIT = 40


class Recorded:
    """Stands in for a model whose outputs for 50,000 images are known. One in twenty is flagged."""

    def __init__(self):
        generator = np.random.default_rng(0)
        self.kinds = generator.choice(4, 50_000, p=[0.6, 0.25, 0.1, 0.05])
        self.kinds[-7] = 4
        self.embeddings = unit_length(np.eye(32)[self.kinds] + generator.normal(0, 0.12, (50_000, 32)))
        self.novelty = np.array([-2, -2, -2, 1, 2.5])[self.kinds] + generator.normal(0, 0.2, 50_000)
        self.scores = generator.dirichlet([9, 1], 50_000)
        self.metadata = type("Metadata", (), {"class_names": ["a", "b"], "threshold": 0.0})
        self.batch_size, self.has_map, self.kept = 16, False, []

    def run_files(self, rows, names=None):
        for row in rows:
            yield row, {"embedding": self.embeddings[row], "novelty": self.novelty[row], "scores": self.scores[row]}

    def through_the_cache(self, _model, rows, _doing):
        self.kept += rows
        return self.run_files(rows)


def test_one_outlier_in_50_000_comes_up_and_the_picks_stand_for_the_whole_pool(monkeypatch):
    model = Recorded()
    monkeypatch.setattr(pool_features, "outputs_for", model.through_the_cache)
    seen = pool_features.seen_by_model(model, {}, {}, dict.fromkeys(range(1000)), dict.fromkeys(range(1000, 50_000)))
    assert 1000 < len(model.kept) == len(seen.paths) <= 1200
    picks = picking.pick(seen.embeddings, seen.features, seen.uncertainty, 0, 15, seen.weights, seen.strangeness)
    rows = [seen.paths[pick.index] for pick in picks]
    assert 49_993 in rows and len(set(rows)) == 15
    assert [row for row, pick in zip(rows, picks, strict=True) if pick.at_random] == [0, 1, 2, 3, 4]
    # The flagged images are a twentieth of the pool, though far more of the candidates.
    assert seen.weights[model.kinds[seen.paths] == 3].sum() == pytest.approx(2500, rel=0.3)
    assert seen.weights.sum() == pytest.approx(50_000)
    assert sum(pick.stands_for for pick in picks) == pytest.approx(50_000, rel=0.01)
    margins = np.abs(model.scores[:, 0] - model.scores[:, 1])
    assert set(np.argsort(margins)[:100]) <= set(seen.paths)


def test_a_common_kind_that_has_a_label_leaves_the_places_to_others():
    model = Recorded()
    model.novelty[model.kinds == 3] += 3
    sample, rest = dict(model.run_files(range(1000))), dict.fromkeys([*range(1000, 5000), 49_993])
    for labels in ({}, {int(np.argmax(model.kinds == 3)): NONE_OF_THESE}):
        kept = candidates(model, sample, rest, Strangeness.of(0.0, sample, labels))
        assert (49_993 in kept) == bool(labels)


def test_herding_goes_by_the_weights_and_not_by_the_number_of_candidates():
    kinds = np.repeat([0, 1], [30, 5])
    places = unit_length(np.eye(64)[kinds] + np.random.default_rng(0).normal(0, 0.1, (35, 64))).astype("f")
    [plain], [weighted] = (picking.pick(places, places, np.ones(35), 0, 1, w) for w in (None, 1 + 99.0 * kinds))
    assert (kinds[plain.index], kinds[weighted.index], weighted.stands_for) == (0, 1, 530)
    ranks = picking.nearly_flagged(np.array([3.0, 1, 2]), np.array([1.0, 98, 1])) ** (1 / picking.STRANGE_POWER)
    assert ranks == pytest.approx([1, 0.98, 0.99])


def test_the_command_finds_an_outlier_beyond_the_sample_and_draws_as_before(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(suggest, "POOL_LIMIT", LIMIT)
    write_color_model("model.onnx")
    Path("pool").mkdir()
    colors = np.random.default_rng(0).integers(0, 256, (300, 3))
    colors[np.arange(300), np.arange(300) % 3] = 250
    for number, color in enumerate(colors):
        Image.new("RGB", (8, 8), tuple(color)).save(f"pool/{number}.png")
    Image.new("RGB", (8, 8), (2, 1, 1)).save("pool/black.bmp")
    Path("pool/broken.png").write_text("not an image")
    files = {content_key(path): path.name for path in Path("pool").iterdir()}
    order = [files[key] for key in in_draw_order(files)]
    assert not {"black.bmp", "broken.png"} & set(order[:LIMIT])

    result = invoke("suggest", "pool", "--model", "model.onnx", "--count", 6, "--out", "picks.csv")
    assert re.search(r"Ranking the 262 images .* will take about \d+:\d\d:\d\d", result.stderr)
    assert "broken.png" in result.stderr and "black.bmp" in Path("picks.csv").read_text()
    picks = bdkeras.suggest("pool", model="model.onnx", out="picks.csv", count=6)["picks"]
    assert [Path(row["path"]).name for row in picks if row["how_picked"] == "random"] == order[:2]
