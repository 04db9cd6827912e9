"""For behaviour that is fixed once in a process, or that might end it."""

import os
import subprocess
import sys


def start_python(*arguments, **environment):
    """A fresh interpreter with this one's import path, and a pipe for each of its streams."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **environment}
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen([sys.executable, *arguments], env=environment, text=True, **pipes)


def finish(process, timeout=120):
    """Waits for the process, which must succeed, and returns what it printed."""
    with process:
        try:
            printed, errors = process.communicate(timeout=timeout)
        finally:
            process.kill()
    assert process.returncode == 0, printed + errors
    return printed.strip()


def run_python(source, **environment):
    return finish(start_python("-c", source, **environment))
