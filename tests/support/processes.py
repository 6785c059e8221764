"""Fresh interpreters, for what is read once in a process: settings, and loading itself."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def run_python(*args, env=None, python=sys.executable, cwd=ROOT, check=True, timeout=900):
    """Run Python with these arguments, and return the finished process with its output as text.

    `env` is laid over our own environment; a value of None removes a variable.
    """
    merged = {
        name: value for name, value in (os.environ | (env or {})).items() if value is not None
    }
    process = subprocess.run(
        [python, *map(str, args)],
        env=merged,
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
    )
    if check:
        assert process.returncode == 0, process.stdout + process.stderr
    return process


def run_snippet(code, *args, **options):
    """Run source text, which may be indented and may import `tests.support`, as `run_python`."""
    seeded = "__import__('random').seed(0)\n" + textwrap.dedent(code)  # As in conftest.py.
    return run_python("-c", seeded, *args, **options)


def ran_apart(test, variable, value):
    """Unless the variable has that value, run the test in a process where it has, and say so."""
    if os.environ.get(variable) == value:
        return False
    arguments = "-m", "pytest", "-qs", "-p", "no:cacheprovider", test.nodeid
    print(run_python(*arguments, env={variable: value}, timeout=None).stdout)
    return True
