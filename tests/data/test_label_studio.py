"""The review list's way through Label Studio.

label_studio/ has exports by Label Studio 1.23 of all the tasks of a project that was set up as the manual says: before
any answer, and after five. Of the other three tasks, one was skipped, one has a draft, and one was never opened.
"""

import json
import re
from pathlib import Path
from urllib.parse import parse_qs, urlsplit
from xml.etree import ElementTree

import pytest

import bdkeras
from bdkeras.data.label_csv import read_label_csv
from bdkeras.data.labels import NONE_OF_THESE, Label
from color_model import write_color_model
from helpers import write_image
from places import ROOT

EXPORTS = Path(__file__).with_name("label_studio")
ANSWERS = {
    "5.png": "007",
    "7.png": "rayé, à gauche",
    "8.png": "NA",
    "a b+c#1&2.png": NONE_OF_THESE,
    "été 100%.png": "good",
}


def export_in(folder, name):
    """Return a copy of an export whose images are in `folder`."""
    for image in [*ANSWERS, "6.png", "3.png", "n2/3.png"]:
        write_image(folder / "photos" / image, (9, 9, 9), 0)
    text = (EXPORTS / name).read_text(encoding="utf-8").replace("/srv/line-3", folder.as_posix())
    (folder / name).write_text(text, encoding="utf-8")
    return folder / name


@pytest.mark.parametrize("name", ["export.csv", "export.json"])
def test_only_submitted_answers_come_back_and_as_chosen_labels(tmp_path, name):
    expected = [Label(tmp_path / "photos" / image, answer, "chosen") for image, answer in ANSWERS.items()]
    assert read_label_csv(export_in(tmp_path, name)) == expected


def test_guesses_do_not_stand_in_for_a_label_column_that_is_missing_or_has_another_name(tmp_path):
    with pytest.raises(bdkeras.Error, match="guesses, but no answers"):
        read_label_csv(export_in(tmp_path, "unanswered.csv"))
    file = export_in(tmp_path, "export.csv")
    file.write_text(file.read_text(encoding="utf-8").replace('"label"', '"kind"'), encoding="utf-8")
    assert [label.name for label in read_label_csv(file)] == list(ANSWERS.values())


def test_tasks_are_as_those_that_were_imported_and_fit_the_manual_s_interface(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    guesses = {"a b+c#1&é.png": ((90, 20, 20), "none of these"), "cracked.png": ((0, 250, 0), "crack")}
    for name, (color, _) in guesses.items():
        write_image(Path("photos", name), color, 0)
    model = write_color_model("model.onnx", ["good", "crack", "dent"])
    bdkeras.predict(model, "photos", review="tasks.json", refer="crack")
    tasks = json.loads(Path("tasks.json").read_text(encoding="utf-8"))
    imported = json.loads((EXPORTS / "export.json").read_text(encoding="utf-8"))[0]
    page = (ROOT / "docs" / "deploying" / "other-tools.md").read_text(encoding="utf-8")
    interface = ElementTree.fromstring(re.search(r"<View>.*</View>", page, re.DOTALL)[0]).find("Choices")

    found = {}
    for task in tasks:
        data, [prediction] = task["data"], task["predictions"]
        assert data.keys() >= imported["data"].keys() and data["how_picked"] == "chosen"
        assert parse_qs(urlsplit(data["image"]).query) == {"d": [data["path"].lstrip("/")]}
        assert prediction["model_version"] == imported["annotations"][0]["prediction"]["model_version"]
        [result] = prediction["result"]
        assert (result["from_name"], result["to_name"]) == (interface.get("name"), interface.get("toName"))
        [found[Path(data["path"])]] = result["value"]["choices"]
    assert found == {tmp_path / "photos" / name: guess for name, (_, guess) in guesses.items()}
    assert set(found.values()) <= {choice.get("value") for choice in interface}
