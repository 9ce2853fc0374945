import json
import socket
import subprocess
from collections import defaultdict

import pytest

from enginewatch.processors.schema.input_limits import MAX_MESSAGE_BYTES
from tests.support.broker import find_free_port, wait_until
from tests.support.deployment import ENGINEWATCH_COMMAND, Deployment
from tests.support.traffic import make_fleet_lines, make_report_line, write_lines


def test_publish_keeps_each_aircraft_in_one_partition_in_order(deployment, tmp_path):
    event = {"maintenance": "wash", "time": "2024-02-01T00:00:00Z"}
    lines = make_fleet_lines(aircraft_count=12, numbers=range(20))
    lines += [json.dumps(event | {"aircraft": f"T-{index:04d}"}).encode() for index in range(12)]

    deployment.publish_files(write_lines(tmp_path / "reports.jsonl", lines))

    partitions, received = defaultdict(set), defaultdict(list)
    for record in deployment.read_records("input"):
        partitions[record.key].add(record.partition)
        received[record.key].append(record.value)
    assert {len(partition_ids) for partition_ids in partitions.values()} == {1}
    assert set().union(*partitions.values()) == {0, 1, 2}
    for key, values in received.items():
        assert values == [line for line in lines if json.loads(line)["aircraft"] == key.decode()]
    assert sum(map(len, received.values())) == len(lines)


def test_publish_forwards_invalid_and_oversized_lines(deployment):
    oversized_line = '{"note": "' + "x" * 2_000_000 + '"}'

    result = deployment.run_command(
        "publish", "-", stdin=f"not json\n{oversized_line}\n{make_report_line('F-ABCD', 0).decode()}\n"
    )

    assert result.returncode == 0, result.stderr
    assert "Published 3 messages" in result.stderr
    assert sorted(deployment.read_values("input"), key=len) == [
        b"not json",
        make_report_line("F-ABCD", 0),
        oversized_line.encode()[: MAX_MESSAGE_BYTES + 1],
    ]


def test_publish_streams_udp_datagrams(deployment):
    deployment.create_topics()
    port = find_free_port()
    command = [*ENGINEWATCH_COMMAND, "publish", "--listen", str(port)]
    with (
        subprocess.Popen(
            command, env=deployment.build_environment(), stderr=subprocess.PIPE, text=True
        ) as process,
        socket.socket(type=socket.SOCK_DGRAM) as sender,
    ):

        def send_and_read_input():
            sender.sendto(make_report_line("F-ABCD", 0), ("127.0.0.1", port))
            return deployment.read_values("input")

        try:
            assert set(wait_until(send_and_read_input, "the datagram")) == {make_report_line("F-ABCD", 0)}
        finally:
            process.kill()
        assert (
            f"Listening for UDP on {port}, for {deployment.get_topic_name('input')}" in process.stderr.read()
        )


def test_publish_applies_mapping_and_fleet_files(deployment, tmp_path):
    table, mapping, fleet = (tmp_path / name for name in ("table.csv", "mapping.toml", "fleet.toml"))
    table.write_text("Tail,Time,Phase,Position,Abgas\n101,2025-03-04 09:41:07,cruise,1,616.3\n")
    mapping.write_text('[columns]\nAbgas = "EGT"')
    fleet.write_text('[aircraft."X-ABCD"]\naliases = ["101"]')

    result = deployment.run_command("publish", table, "--mapping", mapping, "--fleet", fleet)

    assert result.returncode == 0, result.stderr
    (record,) = deployment.read_records("input")
    assert (record.key, json.loads(record.value)["engines"][0]["egt_c"]) == (b"X-ABCD", 616.3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-"], "No Kafka broker answered at 127.0.0.1:"),
        ([], "Give either files to publish, or --listen"),
        (["absent.jsonl"], "Cannot read absent.jsonl"),
        (["-", "--brokers", "127.0.0.1:kafka"], "Brokers are HOST:PORT"),
    ],
)
def test_publish_failure_prints_one_line_error(arguments, message, tmp_path):
    unreachable_deployment = Deployment(f"127.0.0.1:{find_free_port()}", tmp_path, wait_s=1)

    result = unreachable_deployment.run_command("publish", *arguments, stdin="{}\n")

    assert result.returncode == 1
    assert message in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr
