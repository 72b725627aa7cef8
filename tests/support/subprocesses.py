"""Runs test programs in a separate Python process."""

import os
import subprocess
import sys
import textwrap

# Long enough for a loaded machine: this timeout only turns a hang into a failure.
TIMEOUT_SECONDS = 120


def run_python(code, **environment):
    """Run a program in a fresh interpreter that can import the support modules, and return what it prints."""
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **environment},
    )
    assert result.returncode == 0, result.stderr
    return result.stdout
