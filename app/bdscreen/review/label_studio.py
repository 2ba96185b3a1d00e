"""The review list as tasks for Label Studio, with the model's guesses."""

import json
import os
from pathlib import Path
from typing import Any, TextIO
from urllib.parse import quote

from bdscreen.common.files import portable
from bdscreen.common.urls import is_url
from bdscreen.review.label_table import Located, key_at
from bdscreen.review.ranking import Entry

NONE_OF_THESE = "none of these"
# "Label All Tasks" offers only the guesses of the version that a project saw first, so all models go by one name.
MODEL_VERSION = "bdkeras"
TASK_START = '{"data": {"image": '


def write_tasks(file: TextIO, entries: Located) -> None:
    """Write a JSON list with a task on each line."""
    file.write("[")
    for number, (path, entry) in enumerate(entries()):
        file.write(f"{',' * bool(number)}\n{json.dumps(_task(path, entry))}")
    file.write("\n]\n")


def is_blank_tasks(path: Path) -> bool:
    """Tell whether a file is such a list, and not an export that has people's answers."""
    with path.open(encoding="utf-8", errors="replace") as lines:
        tasks = (line for line in lines if line not in ("[\n", "]\n"))
        return all(line.startswith(TASK_START) and '"annotations":' not in line for line in tasks)


def _task(path: str, entry: Entry) -> dict[str, Any]:
    row = entry.row
    address = path if is_url(path) else f"/data/local-files/?d={quote(os.fsencode(Path(path).as_posix().lstrip('/')))}"
    guess = NONE_OF_THESE if row.is_novel else row.closest_class
    choice = {"from_name": "label", "to_name": "image", "type": "choices", "value": {"choices": [guess]}}
    return {
        # An export has these as columns, and so is a label table.
        "data": {
            "image": address,
            "path": portable(path),
            "none_of_these": "",
            "how_picked": "chosen",
            "reason": entry.reason,
            "urgency": round(entry.urgency, 3),
            "closest_class": row.closest_class,
            "model": row.model,
            "content_key": key_at(path),
        },
        "predictions": [{"model_version": MODEL_VERSION, "result": [choice]}],
    }
