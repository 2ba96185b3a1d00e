"""The pool's candidate new categories: as a label CSV for people, and as arrays from which the page is made."""

from pathlib import Path

import numpy as np

from bdkeras.data.label_csv import write_label_csv
from bdkeras.data.moves import moves_of
from bdkeras.runs.folder import RunFolder
from bdkeras.runs.kept_work import keep_beside, kept
from bdscreen.model.file import ANOMALY_MAP, OUTPUTS, Outputs
from bdscreen.report.grouping import group_by_similarity

COLUMNS = ("path", "label", "none_of_these", "how_picked", "group", "novelty", "closest_class")
NO_GROUP = 0

# Flagged images with the model's outputs, by the number of their group.
Groups = dict[int, list[tuple[str, Outputs]]]


def write_groups(run: RunFolder, flagged: list[tuple[str, Outputs]], class_names: list[str]) -> None:
    """Group some flagged images by similarity, and write both files. Groups count from 1, the largest."""
    rows, ordered = [], []
    if flagged:
        groups, rest = group_by_similarity(np.stack([outputs["embedding"] for _, outputs in flagged]))
        numbered = [*enumerate(groups, 1), (NO_GROUP, rest)]
        ordered = [(number, *flagged[index]) for number, members in numbered for index in members]
    for number, path, outputs in ordered:
        guess = {
            "novelty": round(float(outputs["novelty"]), 6),
            "closest_class": class_names[outputs["scores"].argmax()],
        }
        rows.append({"path": path, "how_picked": "chosen", "group": number or None, **guess})
    write_label_csv(run.groups, COLUMNS, rows)
    names = _kept_among(flagged[0][1] if flagged else {})
    arrays = {name: np.array([outputs[name] for *_, outputs in ordered]) for name in names}
    arrays["path"] = np.array([str(Path(path).absolute()) for _, path, _ in ordered])
    keep_beside(run.groups, run.group_record, arrays | {"group": np.array([number for number, *_ in ordered])})


def read_groups(run: RunFolder) -> Groups:
    """Return a run's groups, or none if it has no readable record of them."""
    arrays, groups = kept(run.group_record), Groups()
    followed = moves_of(run.path).followed
    for index, number in enumerate(arrays.get("group", [])):
        outputs = {name: arrays[name][index] for name in _kept_among(arrays)}
        groups.setdefault(int(number), []).append((str(followed(Path(arrays["path"][index]))), outputs))
    return groups


def _kept_among(arrays: Outputs) -> tuple[str, ...]:
    """Return the names of the outputs that the page needs. Only a model with a local score gives a map."""
    return (*OUTPUTS, ANOMALY_MAP) if ANOMALY_MAP in arrays else OUTPUTS
