"""The number of aircraft that fit in a worker's memory."""

import logging
import os
from pathlib import Path

from enginewatch.agent.config.settings import Settings
from enginewatch.models.physics.gas_path import MIN_CHANNELS
from enginewatch.processors.flight import state as flight
from enginewatch.processors.health import records as health
from enginewatch.processors.mechanical import records as mechanical
from enginewatch.processors.schema.messages import MAX_ENGINES
from enginewatch.processors.schema.outputs import TRENDED_PHASE_COUNT
from enginewatch.processors.trend.state import TRACK, make_track_dtype

log = logging.getLogger(__name__)

MIB = 1 << 20
BASE_BYTES = 700 * MIB  # the worker and its desk with no aircraft, and the fetch buffers
# Each phase can have a second track, of a manufacturer's margin.
MARGIN_TRACK_BYTES = make_track_dtype(MAX_ENGINES, MIN_CHANNELS).itemsize
RECORD_BYTES = (
    TRENDED_PHASE_COUNT * (TRACK.itemsize + MARGIN_TRACK_BYTES)
    + (MAX_ENGINES + 1) * health.ENGINE.itemsize
    + mechanical.AIRCRAFT.itemsize
    + 2 * (flight.FLIGHT.itemsize + MAX_ENGINES * flight.ENGINE.itemsize)  # for current and for late frames
)
OBJECT_BYTES = 24_000  # an allowance for fingerprints, time spans and alerts
# A commit or a restore holds an encoded copy of each record.
AIRCRAFT_BYTES = 2 * RECORD_BYTES + OBJECT_BYTES
MIN_AIRCRAFT_COUNT = 500  # applies if the memory limit is below BASE_BYTES, which is an upper bound
CGROUP_LIMIT_PATHS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def read_memory_limit_bytes() -> int:
    """Return the container's memory limit, or the physical memory if that is lower."""
    texts = [path.read_text().strip() for path in CGROUP_LIMIT_PATHS if path.exists()]
    physical_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([physical_bytes, *(int(text) for text in texts if text != "max")])


def compute_max_aircraft(settings: Settings, partition_count: int) -> int:
    """Return each partition's aircraft limit, so that one worker can hold all `partition_count` of them."""
    limit_bytes = MIB * (settings.worker.memory_limit_mib or 0) or read_memory_limit_bytes()
    fitting_count = max((limit_bytes - BASE_BYTES) // AIRCRAFT_BYTES, MIN_AIRCRAFT_COUNT)
    max_aircraft = min(settings.monitor.max_aircraft, max(fitting_count // partition_count, 1))
    log.info("Each partition holds up to %d aircraft, in %d MiB of memory", max_aircraft, limit_bytes // MIB)
    return max_aircraft
