import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from enginewatch.agent.runtime.gc_tuning import configure_gc

pytest.register_assert_rewrite("tests.compatibility.released")
pytest_plugins = ["tests.support.desk", "tests.support.kafka_fixtures", "tests.support.tiers"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# XLA's thread pool spins while it waits, which takes CPU time from the other test processes.
os.environ.setdefault("PJRT_NPROC", "1")
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_cpu_multi_thread_eigen=false "
    "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true",  # these compile faster
)

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """Real recordings and the fault trial. They are not ours to ship, so they lie beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("the reference data is not at ../shared")
    return SHARED


@pytest.fixture(scope="session")
def chromium():
    """The path of the Chromium executable."""
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    return path or pytest.skip("needs Chromium on PATH: apt-get install chromium")


def pytest_collection_finish():
    configure_gc()  # otherwise each full collection scans every imported module


def pytest_sessionfinish(session):
    if hasattr(session.config, "workerinput"):  # the pytest-xdist controller receives every worker's skips
        return
    skipped = session.config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped")
    if skipped and os.environ.get("FAIL_ON_SKIP"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
