import numpy as np
import pytest

import bdkeras
from bdkeras.data.digits import write_digits


def test_the_demo_s_digits_are_split_without_overlap(tmp_path):
    write_digits(tmp_path)
    counts = {folder.name: len(list(folder.iterdir())) for folder in (tmp_path / "labeled").iterdir()}
    assert counts == dict.fromkeys("012345", 10)
    assert len(list((tmp_path / "test").iterdir())) == 10
    assert np.array_equal(sorted(int(path.stem) for path in tmp_path.rglob("*.png")), np.arange(1797))


def test_the_demo_stays_out_of_other_people_s_folders(task):
    with pytest.raises(bdkeras.UsageError, match="holds other files"):
        bdkeras.demo(task)
