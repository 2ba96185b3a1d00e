"""Using the pages in headless Chromium, as a user would."""

import csv
import shutil
from pathlib import Path

import numpy as np
import onnx

from color_model import write_color_model
from helpers import write_image

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
NONE = "(none of these)"
COLORS = {"red": (220, 40, 40), "olive": (120, 120, 10), "navy": (10, 10, 90)}
LONG_NAMES = [
    *("Tomato___Septoria_leaf_spot", "Tomato___Tomato_Yellow_Leaf_Curl_Virus", "Tomato___Early_blight"),
    *("Corn_(maize)___Northern_Leaf_Blight", "Grape___Esca_(Black_Measles)", "Cherry___Powdery_mildew"),
    *("colorectal adenocarcinoma epithelium", "cancer-associated stroma", "HerbaceousVegetationWithShrubs"),
    "Orange___Haunglongbing_(Citrus_greening)",
]


def downloaded(page, button="#download"):
    """Click a button, and return the file that it saves."""
    with page.expect_download() as download:
        page.locator(button).click()
    return Path(download.value.path())


def rows_of(page, button="#download"):
    """Return the downloaded rows by their paths. With nothing to download, there are none."""
    if page.locator(button).is_disabled():
        return {}
    with downloaded(page, button).open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        return {row["path"]: row for row in csv.DictReader(file)}


def labels_of(page, button="#download"):
    """Return the downloaded labels by their files' names."""
    return {Path(path).name: row["label"] or NONE for path, row in rows_of(page, button).items()}


def cards_in(page, name):
    return page.locator(f"[data-list={name}] .card")


def names_of(cards):
    return cards.locator(".open").evaluate_all("(buttons) => buttons.map((button) => button.title)")


def enter(box, name, is_new=False):
    """Type a class in a box, and confirm it if it is new."""
    box.fill(name)
    for _ in range(1 + is_new):
        box.press("Enter")


def write_model_of_many(path, class_names=LONG_NAMES):
    """Write the colour model with more classes, each of which likes its own mix of the channels."""
    model = onnx.load(write_color_model(path, class_names))
    for node in model.graph.node:
        for names in (node.input, node.output):
            names[:] = ["means" if name == "scores" else name for name in names]
    mixes = np.random.default_rng(0).dirichlet(np.ones(3) / 2, len(class_names)).T.astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(mixes, "mixes"))
    model.graph.node.append(onnx.helper.make_node("MatMul", ["means", "mixes"], ["scores"]))
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = len(class_names)
    onnx.save(model, path)
    return path


def write_photos(folder, **counts):
    """Write noisy photos such as olive0.png. The colour model flags all but the red, and the navy as the more novel."""
    for kind, count in counts.items():
        for index in range(count):
            write_image(Path(folder, f"{kind}{index}.png"), COLORS[kind], index)
