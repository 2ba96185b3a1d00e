"""Commands in processes of their own that begin with TensorFlow imported, which saves each of them several seconds.

A test of how a command loads Keras, or of another backend, needs `helpers.start`.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from helpers import ENVIRONMENT, WITH_TINY

# Importing these starts no device, so each process can still choose its own, or join a cluster.
IMPORTED = ["keras", "tf2onnx", "matplotlib.figure", "bdkeras.pipeline.run"]


class Forked:
    """Takes what `helpers.start` takes, and has as much of a `Popen` as `helpers.finish` needs."""

    def __init__(self, *words, before="", **environment):
        self.args = list(map(str, words))
        self._outputs = tempfile.TemporaryDirectory()
        self._files = [Path(self._outputs.name, name) for name in ("stdout", "stderr")]
        forks = multiprocessing.get_context("forkserver")
        forks.set_forkserver_preload(IMPORTED)
        arguments = self.args, before, ENVIRONMENT | environment, self._files
        self._process = forks.Process(target=_run, args=arguments, daemon=True)
        self._process.start()
        self.kill = self._process.kill

    @property
    def returncode(self):
        return self._process.exitcode

    def communicate(self, timeout):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        with self._outputs:
            return [file.read_text(encoding="utf-8") for file in self._files]


def _run(words, before, environment, files):
    for descriptor, file in enumerate(files, 1):
        os.dup2(os.open(file, os.O_WRONLY | os.O_CREAT), descriptor)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv[1:] = words
    exec(f"{WITH_TINY}{before}\nfrom bdkeras.cli import main\nmain()", {})
