"""The worker's aircraft limit: its fit to the memory limit, and junk registrations."""

import json
import re
import tracemalloc
from datetime import timedelta

import msgspec
import pytest
from msgspec.structs import replace

from enginewatch.agent.config.settings import Settings, load_settings
from enginewatch.agent.worker import capacity
from enginewatch.agent.worker.capacity import AIRCRAFT_BYTES, BASE_BYTES, compute_max_aircraft
from enginewatch.processors.schema.fleet import Fleet, FleetAircraft
from enginewatch.processors.schema.input_limits import MAX_FINGERPRINT_COUNT
from enginewatch.processors.schema.messages import MAX_ENGINES, Frame
from enginewatch.processors.state.store import INITIAL_CAPACITY, NO_TRACK
from tests.support.deployment import Deployment
from tests.support.fault_trial import run_replay
from tests.support.mechanical import add_mechanical_readings
from tests.support.monitoring import create_monitor, make_healthy_reports, set_engine_fields
from tests.support.prometheus import DEPLOY_DIRECTORY
from tests.support.traffic import make_frame_line, make_report_line


def test_default_limit_fits_memory_limit_of_manifest(tmp_path, monkeypatch):
    manifest = (DEPLOY_DIRECTORY / "kubernetes/workers.yaml").read_text()
    limit_bytes = int(re.search(r"limits: \{memory: (\d+)Gi\}", manifest)[1]) << 30
    (tmp_path / "memory.max").write_text(f"{limit_bytes}\n")
    monkeypatch.setattr(capacity, "CGROUP_LIMIT_PATHS", [tmp_path / "memory.max"])
    partition_count = Settings().kafka.partitions

    aircraft_count = partition_count * compute_max_aircraft(Settings(), partition_count)

    assert BASE_BYTES + aircraft_count * AIRCRAFT_BYTES <= limit_bytes
    assert aircraft_count >= 3000  # about twice the largest airline's fleet


@pytest.mark.parametrize(("memory_limit_mib", "expected"), [(1, 100), (10**6, 1234)])
def test_memory_limit_only_lowers_max_aircraft(memory_limit_mib, expected):
    settings = load_settings(monitor={"max_aircraft": 1234}, worker={"memory_limit_mib": memory_limit_mib})

    assert compute_max_aircraft(settings, partition_count=5) == expected


def test_estimate_covers_measured_memory_of_largest_aircraft():
    reports = [
        replace(report, phase=("takeoff", "climb", "cruise")[index % 3])
        for index, report in enumerate(
            add_mechanical_readings(make_healthy_reports(MAX_FINGERPRINT_COUNT, MAX_ENGINES, channel_count=6))
        )
    ]
    for position in range(1, MAX_ENGINES + 1):
        set_engine_fields(reports, position, n3_pct=90.0, epr=1.3, oem_egt_margin_c=40.0)
    frame = msgspec.json.decode(make_frame_line("X-TEST", 0), type=Frame)
    engines = [replace(frame.engines[0], position=e.position, serial=e.serial) for e in reports[0].engines]
    # The second frame is late, which adds a second set of in-flight records.
    frames = [replace(frame, engines=engines, time=reports[-1].time + timedelta(hours=h)) for h in (9, 3)]
    source = create_monitor()
    source.step([*reports, *frames])
    (state,) = source.save(["X-TEST"])
    assert NO_TRACK not in source.store.track_indexes[0]
    names, monitor = [f"X-{index}" for index in range(8 * INITIAL_CAPACITY)], create_monitor()

    tracemalloc.start()
    for name in names:
        monitor.restore(name, state)
    # The pools' unused capacity is allocated, but it is not resident.
    unused_bytes = monitor.store.tracks.packed.words[monitor.store.tracks.packed.used_count[0] :].nbytes
    allocated_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    measured_bytes = (allocated_bytes - unused_bytes) / len(names) + len(state)
    print(f"{measured_bytes:.0f} bytes measured, {AIRCRAFT_BYTES} estimated")
    assert AIRCRAFT_BYTES / 2 < measured_bytes <= AIRCRAFT_BYTES


def test_aircraft_of_fleet_file_is_admitted_beyond_limit():
    reports = [make_healthy_reports(1, aircraft=name)[0] for name in ("JUNK-1", "JUNK-2", "X-REAL")]
    monitor = create_monitor(fleet=Fleet({"X-REAL": FleetAircraft()}), max_aircraft=1)

    assert {score.aircraft for score in monitor.step(reports).scores} == {"JUNK-1", "X-REAL"}


def test_junk_registrations_neither_exclude_nor_evict_real_aircraft(broker, tmp_path):
    def make_junk_lines(batch_index):
        return [make_report_line(f"J-{batch_index}{index:02d}", 0) for index in range(20)]

    established = [make_report_line("X-OLD", number) for number in range(12)]
    new = [make_report_line("X-NEW", number) for number in range(4)]
    alerting = [make_report_line("X-HOT", 0, egt_c=990), make_report_line("X-HOT", 1)]
    batches = iter(
        [
            [*established[:10], alerting[0], *make_junk_lines(0)],
            new[:2],
            make_junk_lines(1)[:2],
            [*new[2:], *established[10:], alerting[1]],
            make_junk_lines(2),
        ]
    )
    deployment = Deployment(broker.address, tmp_path, partitions=1)
    deployment.create_topics()

    def send_next_batch():
        if not deployment.is_drained():
            return False
        lines = next(batches, [])
        deployment.send_records("input", [(0, None, line) for line in lines])
        return not lines

    deployment.run_pipeline_until(send_next_batch, monitor={"max_aircraft": 6})

    scores = [line for line in deployment.read_values("scores") if json.loads(line)["aircraft"][0] == "X"]
    assert sorted(scores) == sorted(run_replay(deployment, established + new + alerting)["scores"])
    states = {record.key: record.value for record in deployment.read_records("state")}
    stored_names = {name for name, state in states.items() if state}
    assert len(stored_names) == 6
    assert {b"X-OLD", b"X-HOT"} <= stored_names
