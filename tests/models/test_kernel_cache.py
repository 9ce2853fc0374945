import os
import shutil
import subprocess
import sys

import pytest

from enginewatch.models.kernel_cache import PACKAGE_DIRECTORY

KERNEL_SOURCE = """
from enginewatch.models import scale
from enginewatch.models.compiled import kernel

@kernel
def multiply(value):
    return scale.FACTOR * value
"""


RUN_SCRIPT = """
import logging
logging.basicConfig(level=logging.INFO, format="%(message)s")
from enginewatch.models.example import multiply
print(multiply(7), multiply.stats.cache_hits.total())
"""


@pytest.fixture
def run_kernel(tmp_path):
    """A function that runs a kernel in a new process, and returns its result, cache hits and log lines."""
    models_directory = tmp_path / "enginewatch/models"
    models_directory.mkdir(parents=True)
    for name in ("compiled.py", "kernel_cache.py"):
        shutil.copy(PACKAGE_DIRECTORY / "models" / name, models_directory)
    for package in (models_directory, models_directory.parent):
        (package / "__init__.py").touch()
    (models_directory / "example.py").write_text(KERNEL_SOURCE)
    (models_directory / "scale.py").write_text("from enginewatch.models.constants import (\n    FACTOR,\n)\n")

    def run_with_factor(factor):
        (models_directory / "constants.py").write_text(f"FACTOR = {factor}\n")
        environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache"), "PYTHONPATH": str(tmp_path)}
        command = [sys.executable, "-B", "-c", RUN_SCRIPT]
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return *map(int, result.stdout.split()), [line.split()[0] for line in result.stderr.splitlines()]

    return run_with_factor


def test_cached_kernel_is_recompiled_when_a_transitive_constant_changes(run_kernel):
    expected = [(14, 0, ["Compiling"]), (14, 1, []), (21, 0, ["Compiling"])]

    assert [run_kernel(factor) for factor in (2, 2, 3)] == expected


def test_kernel_runs_with_one_warning_if_no_cache_directory_is_writable(run_kernel, tmp_path):
    # A file blocks the creation of a directory even for root, who ignores permissions.
    for path in (tmp_path / "cache", tmp_path / "enginewatch/models/__pycache__"):
        path.touch()

    assert run_kernel(2) == (14, 0, ["No", "Compiling"])
