"""State follows an aircraft when the fleet file changes its name."""

import itertools
import json
from collections import defaultdict

from enginewatch.agent.kafka.outbox import get_aircraft_key
from enginewatch.agent.worker.packs import encode_packs
from tests.support.broker import wait_until
from tests.support.fault_trial import run_replay
from tests.support.traffic import TRAFFIC_START_TIME, make_report_line

PARTITION_COUNT = 3


def get_hash_partition(aircraft):
    return get_aircraft_key(aircraft)[1] % PARTITION_COUNT


def find_names(stem, partition):
    """Return a source name that hashes to `partition`, and two spellings that hash to the other two."""
    candidates = ((f"X{stem}{n}", f"X-{stem}{n}", f"X{stem}-{n}") for n in itertools.count())
    expected_partitions = [(partition + step) % PARTITION_COUNT for step in range(PARTITION_COUNT)]
    return next(names for names in candidates if list(map(get_hash_partition, names)) == expected_partitions)


def start_workers(deployment, fleet_text, worker_count=1):
    arguments = ()
    if fleet_text:
        arguments = ("--fleet", deployment.directory / "fleet.toml")
        arguments[1].write_text(fleet_text)
    workers = [deployment.start_worker(*arguments) for _ in range(worker_count)]

    def are_partitions_assigned():
        assignments = [worker.wait_until_healthy().get_partitions() for worker in workers]
        return all(assignments) and sum(map(len, assignments)) == PARTITION_COUNT

    wait_until(are_partitions_assigned, "the partition assignment")
    return workers


def read_state_keys(deployment):
    """Return the keys that are not tombstoned, once for each partition that holds them."""
    values = {
        (record.key.decode(), record.partition): record.value for record in deployment.read_records("state")
    }
    return sorted(key for (key, _), value in values.items() if value is not None)


def write_packs(deployment, names_and_lines):
    """Write to the by-aircraft topic as intake does with no fleet file."""
    deployment.send_records(
        "by-aircraft",
        [
            (get_hash_partition(name), None, pack)
            for name, line in names_and_lines
            for pack in encode_packs(0, [(0, TRAFFIC_START_TIME.timestamp() + 1e7, name, line)])
        ],
    )


def group_by_source(lines, source_by_name):
    groups = defaultdict(list)
    for fields in map(json.loads, lines):
        source_name = source_by_name[fields.pop("aircraft")]
        groups[source_name].append(fields)
    return groups


def test_state_follows_aircraft_when_fleet_entry_is_added_respelled_and_removed(deployment):
    shifted, healthy = find_names("A", 1), find_names("B", 2)
    aliased = ("101", "G-NEW", "G-NEWER")
    stateless = find_names("D", 0)  # when it is renamed, it has unprocessed messages but no state
    fleet = (shifted, healthy, aliased, stateless)
    sent_lines = []

    def make_reports(numbers, aircraft=fleet):
        pairs = [
            (names[0], make_report_line(names[0], n, egt_c=646 if names is shifted and 30 <= n < 60 else 616))
            for n in numbers
            for names in aircraft
        ]
        sent_lines.extend(line for _, line in pairs)
        return pairs

    def run_phase(spelling_index, pairs, worker_count=1):
        expected_names = sorted(
            names[spelling_index] for names in fleet if names[0] in {name for name, _ in pairs}
        )
        entries = [f'[aircraft."{names[spelling_index]}"]' for names in fleet]
        entries[2] += '\naliases = ["101"]'
        workers = start_workers(deployment, "\n".join(entries) if spelling_index else "", worker_count)
        score_count = len(deployment.read_values("scores"))
        deployment.send_records("input", [(0, None, line) for _, line in pairs])
        deployment.wait_until_drained()

        assert score_count < len(deployment.read_values("scores")) == 2 * len(sent_lines)
        assert read_state_keys(deployment) == expected_names
        exported_names = [
            name
            for name in sorted(set(itertools.chain(*fleet)))
            for worker in workers
            if f'aircraft="{name}"' in worker.get("/metrics")[1]
        ]
        assert exported_names == expected_names
        assert [worker.stop() for worker in workers] == [0] * worker_count

    run_phase(0, make_reports(range(40), fleet[:3]))
    (opened_alert,) = map(json.loads, deployment.read_values("alerts"))
    write_packs(deployment, make_reports(range(40, 45)))
    run_phase(1, make_reports(range(45, 55)), worker_count=2)
    run_phase(2, make_reports(range(55, 120)))
    alerts = {(a["id"], a["aircraft"], a["state"]) for a in map(json.loads, deployment.read_values("alerts"))}
    assert (opened_alert["id"], shifted[2], "resolved") in alerts
    run_phase(0, make_reports(range(120, 130)))

    source_by_name = {name: names[0] for names in fleet for name in names}
    expected = run_replay(deployment, sent_lines)
    for role in ("scores", "alerts"):
        lines = sorted(deployment.read_values(role), key=lambda line: json.loads(line)["time"])
        assert group_by_source(lines, source_by_name) == group_by_source(expected[role], source_by_name)


def test_idle_aircraft_is_renamed_and_existing_state_is_not_overwritten(deployment):
    idle, duplicate = find_names("A", 0), find_names("B", 1)
    lines = [
        make_report_line(idle[0], 0),
        make_report_line(duplicate[0], 0, egt_c=990),
        make_report_line(duplicate[1], 1),
    ]
    deployment.create_topics()
    deployment.send_records("input", [(0, None, line) for line in lines])
    deployment.run_pipeline_until(deployment.is_drained)

    start_workers(deployment, f'[aircraft."{idle[1]}"]\n[aircraft."{duplicate[1]}"]')
    wait_until(lambda: idle[1] in read_state_keys(deployment), "the rename")
    deployment.send_records("input", [(0, None, lines[2])])  # a repeat for the state of duplicate[1] only
    deployment.wait_until_drained()

    assert read_state_keys(deployment) == sorted([idle[1], duplicate[0], duplicate[1]])
    assert len(deployment.read_values("scores")) == 2 * len(lines)
    records = {record.key.decode(): record for record in deployment.read_records("state")}
    saved, tombstone = records[idle[1]], records[idle[0]]
    assert saved.partition == tombstone.partition
    assert tombstone.offset == saved.offset + 1  # no transaction marker between them
