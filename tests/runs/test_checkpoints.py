"""Checkpoints hold arrays by name, and those of version 0.1.0 hold them by position."""

import json
import re

import keras
import numpy as np
import pytest

import bdkeras
from bdkeras.runs.checkpoints import Checkpoints
from bdkeras.training.trainer import weight_names
from jobs import job_on
from places import RELEASE

RELEASED_ORDER = json.loads((RELEASE / "checkpoint_order.json").read_text())
ARRAYS = {"first": np.zeros(2), "second": np.ones(2)}


def saved_and_matched(folder, shapes):
    checkpoints = Checkpoints(folder)
    checkpoints.save(1, ARRAYS)
    return checkpoints.matched(checkpoints.load_newest()[1], shapes)


def test_variables_of_one_shape_in_another_order_get_their_own_arrays(tmp_path):
    np.testing.assert_equal(saved_and_matched(tmp_path, {"second": (2,), "first": (2,)}), ARRAYS)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"first": (2,), "third": (2,)}, "it has no third"),
        ({"first": (2,)}, "it has second, which the model lacks"),
        ({"first": (2,), "second": (3,)}, r"second has the shape \(2,\), and the model's has \(3,\)"),
    ],
)
def test_a_checkpoint_of_other_variables_is_refused_and_kept(shapes, message, tmp_path):
    with pytest.raises(bdkeras.Error, match=message):
        saved_and_matched(tmp_path, shapes)
    assert Checkpoints(tmp_path).newest_step() == 1


def test_a_checkpoint_that_fails_to_write_harms_nothing(tmp_path):
    class FullDisk:
        def __array__(self, *args, **kwargs):
            raise OSError("No space left on device")

    checkpoints = Checkpoints(tmp_path)
    for step in (1, 2, 3):
        checkpoints.save(step, {"a": np.full(3, step)})
    with pytest.raises(OSError):
        checkpoints.save(4, {"a": np.zeros(3), "b": FullDisk()})
    assert checkpoints.load_newest()[0] == 3
    assert len(list(tmp_path.iterdir())) == 2


def test_a_checkpoint_without_names_goes_by_position(tmp_path):
    np.savez(tmp_path / "step-000000007.npz", *ARRAYS.values(), count=2)
    checkpoints = Checkpoints(tmp_path)
    _, arrays = checkpoints.load_newest()
    np.testing.assert_equal(checkpoints.matched(arrays, {"first": (2,), "second": (2,)}), ARRAYS)
    with pytest.raises(bdkeras.Error, match="it has 2 arrays, and the model has 1"):
        checkpoints.matched(arrays, {"first": (2,)})


def test_names_follow_the_layers_and_not_their_counters_or_their_order():
    def weights():
        layers = [keras.layers.Dense(2, use_bias=False) for _ in range(12)]
        for layer in layers:
            layer.build((None, 2))
        return [layer.kernel for layer in layers]

    expected = [f"dense/kernel:{number}" for number in range(12)]
    assert weight_names(weights()) == expected
    assert weight_names(weights()[::-1]) == expected[::-1]


@pytest.mark.parametrize("case", RELEASED_ORDER)
def test_the_variables_stand_where_the_release_had_them(case, tiny_backbone):
    method, backbone = case.split()
    variables = job_on(1, method=method, backbone=backbone).trainer.named_variables()
    kinds = [name.partition("/")[0] for name in variables]
    assert list(dict.fromkeys(kinds)) == [
        kind for kind in ("weight", "average", "state", "schedule", "optimizer", "momentum") if kind in kinds
    ]
    weights = [variable for name, variable in variables.items() if name.startswith("weight/")]
    assert [f"{re.sub('_[0-9]+', '', w.path)} {tuple(w.shape)}" for w in weights] == RELEASED_ORDER[case]["weights"]
    assert [name[6:] for name in variables if name.startswith("state/")] == RELEASED_ORDER[case]["state"]
