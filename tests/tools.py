"""Programs that some tests need besides Python."""

import os
import shutil
import subprocess

import pytest


def require(program):
    """The program's path. Without it the test skips, or under CI=true fails."""
    path = shutil.which(program)
    if path is None:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"{program} is not installed")
    return path


def run(program, *arguments, **options):
    """The program's output, after asserting that it succeeded."""
    command = [require(program), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
