import os
import subprocess
import sys

import pytest


@pytest.fixture
def run_on_terminal():
    """A function that runs Python code on a colour pseudo-terminal, with its own hash seed and print options."""

    def run(code, *arguments):
        preamble = "import sys, numpy; assert sys.stdout.isatty(); numpy.set_printoptions(2, 1, legacy='1.25')\n"
        environment = os.environ | {"PYTHONHASHSEED": "1", "TERM": "xterm-256color"}
        controller, terminal = pytest.importorskip("pty").openpty()
        with open(controller, "rb"), open(terminal, "wb") as stdout:
            command = [sys.executable, "-c", preamble + code, *arguments]
            subprocess.run(command, stdout=stdout, env=environment, check=True, timeout=120)

    return run
