"""Set up .venv from the lock file, then run the demo or the tests. It needs only Python, from 3.11 to 3.14.

python scripts/dev.py demo [DIR]
python scripts/dev.py test [PYTEST ARGUMENTS]
python scripts/dev.py setup
"""

import hashlib
import os
import signal
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
LOCK = ROOT / "requirements.lock"
TASKS = {
    "demo": ["-m", "bdkeras", "demo"],
    "test": ["-m", "pytest", "--numprocesses=2", "--dist=loadfile"],
    "setup": ["-m", "bdkeras", "--version"],
}


def set_up() -> None:
    stamp = ENVIRONMENT / "installed.sha256"
    wanted = hashlib.sha256(LOCK.read_bytes() + (ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)).hexdigest()
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing into {ENVIRONMENT}. This takes a few minutes, once.", file=sys.stderr)
    venv.create(ENVIRONMENT, with_pip=True)
    for arguments in (["--requirement", str(LOCK)], ["--editable", str(ROOT)]):
        if subprocess.call([PYTHON, "-m", "pip", "install", "--quiet", "--no-deps", *arguments]):
            sys.exit("The installation failed; pip's message is above.")
    stamp.write_text(wanted)


def main(arguments: list[str]) -> int:
    if not arguments or arguments[0] not in TASKS:
        print(__doc__, file=sys.stderr)
        return 2
    if not (3, 11) <= sys.version_info[:2] <= (3, 14):
        sys.exit("bdkeras needs a Python from 3.11 to 3.14, which are those that its TensorFlow is built for.")
    set_up()
    task, *rest = arguments
    # Ctrl-C reaches the child too, which needs time to save.
    signal.signal(signal.SIGINT, lambda *_: None)
    return subprocess.call([PYTHON, *TASKS[task], *rest], cwd=ROOT if task == "test" else None)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
