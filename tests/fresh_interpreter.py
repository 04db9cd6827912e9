"""For behaviour that is fixed once in a process, or that might end it."""

import os
import subprocess
import sys


def run_python(source, **environment):
    """Runs a script in a fresh interpreter, which must succeed, and returns what it printed."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **environment}
    result = subprocess.run(
        [sys.executable, "-c", source], env=environment, capture_output=True, text=True, timeout=120
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()
