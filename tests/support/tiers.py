"""Marks each test with what it needs, and assigns the groups in which pytest-xdist runs tests."""

import os

import pytest

MARKER_BY_FIXTURE = {
    "start_broker": "broker",
    "postgres": "database",
    "chromium": "browser",
    "shared": "reference_data",
}
AESIM_PREFIX = "tests/agent/aesim/"
# Node id prefixes of tests that need no server but take several CPU seconds each.
SLOW_PREFIXES = (
    AESIM_PREFIX,
    "tests/agent/cli/test_file_failures.py",
    "tests/agent/cli/test_frames.py",
    "tests/agent/cli/test_live.py",
    "tests/agent/cli/test_offline.py",
    "tests/agent/evaluation/",
    "tests/compatibility/test_released_aesim.py",
    "tests/models/aesim/",
    "tests/models/baseline/paper/test_comparison.py",
    "tests/models/baseline/paper/test_networks.py",
    "tests/models/baseline/test_selection.py",
    "tests/models/health/test_health_serving.py",
    "tests/models/test_kernel_cache.py",
)
# Tests on a broker mostly wait, so they form two groups of similar duration, each with its own broker.
FIRST_BROKER_GROUP_PREFIXES = ("tests/agent/worker/test_faults.py", "tests/agent/desk/")
# These groups take longest, so they start first.
LONGEST_GROUPS = ("broker_1", "broker_2", "aesim", "test_health_cmapss", "test_offline")
COMPUTE_NICENESS = 4  # with more, the browser tests starve a training run until its timeout


def find_marker_names(item):
    names = {marker for fixture, marker in MARKER_BY_FIXTURE.items() if fixture in item.fixturenames}
    # `database_setting` requests `postgres` only at run time, for this parameter.
    if hasattr(item, "callspec") and item.callspec.params.get("database_setting") == "postgresql":
        names.add("database")
    if item.nodeid.startswith(SLOW_PREFIXES):
        names.add("slow")
    return names


def select_xdist_group(item):
    """A group runs in one process, so its broker, browser or trained simulator is set up only once."""
    if item.get_closest_marker("broker") or "browser" in item.fixturenames:
        return "broker_1" if item.nodeid.startswith(FIRST_BROKER_GROUP_PREFIXES) else "broker_2"
    return "aesim" if item.nodeid.startswith(AESIM_PREFIX) else item.path.stem


@pytest.hookimpl(tryfirst=True)  # before `-m` reads the markers
def pytest_collection_modifyitems(items):
    for item in items:
        for name in find_marker_names(item):
            item.add_marker(name)
        item.add_marker(pytest.mark.xdist_group(select_xdist_group(item)))
    ranks = {group: rank for rank, group in enumerate(LONGEST_GROUPS)}
    items.sort(key=lambda item: ranks.get(select_xdist_group(item), len(ranks)))


def pytest_runtest_setup(item):
    """Lower a process's priority when its broker tests are over, so that it delays no worker's heartbeat."""
    if hasattr(item.config, "workerinput") and not select_xdist_group(item).startswith("broker"):
        os.nice(max(0, COMPUTE_NICENESS - os.nice(0)))
