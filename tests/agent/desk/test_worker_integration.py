"""The desk inside a worker process, with a Kafka broker."""

import json
from collections import defaultdict
from datetime import UTC, datetime, timedelta

import psutil

from tests.support.broker import wait_until
from tests.support.fault_trial import compare_with_replay, run_replay
from tests.support.servers import NO_PROXY_OPENER, write_routes
from tests.support.traffic import make_report_line, write_lines

FAST_DESK_SETTINGS = {"desk_enabled": "true", "desk_backlog_settle_s": 1}


def get_api_json(worker, path):
    status, body = worker.get(f"/api/{path}")
    return json.loads(body) if status == 200 else defaultdict(list)


def post_action(worker, alert_id, action, text=""):
    body = json.dumps({"action": action, "who": "night shift", "text": text}).encode()
    NO_PROXY_OPENER.open(f"http://127.0.0.1:{worker.port}/api/alerts/{alert_id}/actions", body).close()


def count_stored_reports(worker):
    return sum(engine["reports"] for engine in get_api_json(worker, "engines")["engines"])


def get_desk_process(worker):
    return wait_until(psutil.Process(worker.process.pid).children, "the desk's process")[0]


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def make_recent_report(aircraft, number, egt_c=616.0):
    time = datetime.now(UTC) - timedelta(hours=2) + timedelta(minutes=number)
    return json.dumps(
        json.loads(make_report_line(aircraft, number, egt_c)) | {"time": time.isoformat()}
    ).encode()


def group_by_alert(lines):
    """Group `lines` by alert id, without the consecutive duplicates of at-least-once delivery."""
    lines_by_id = defaultdict(list)
    for line in lines:
        if lines_by_id[line["id"]][-1:] != [line]:
            lines_by_id[line["id"]].append(line)
    return lines_by_id


def test_all_alerts_are_delivered_after_receiver_outage_and_worker_kill(
    deployment, database_setting, tmp_path, receiver, mail, alertmanager
):
    config = write_routes(
        tmp_path,
        {"kind": "webhook", "url": receiver.url},
        mail.build_route(),
        {"kind": "alertmanager", "url": alertmanager.start().url, "resend_s": 1},
    )
    settings = FAST_DESK_SETTINGS | ({"desk_database": database_setting} if database_setting else {})
    egts_c = {1: 970.0, 5: 1010.0}  # a higher peak, so that both lines are sent
    exceedance_reports = [
        make_recent_report(f"T-{tail}", n, egts_c.get(n, 616.0)) for n in range(8) for tail in range(3)
    ]

    def start_worker():
        options = "--config", config, "--data", tmp_path / "data"
        return deployment.start_worker(*options, **settings).wait_until_healthy()

    first = start_worker()
    deployment.send_records("input", [(0, None, line) for line in exceedance_reports[:12]])
    wait_until(lambda: len(alertmanager.list_alerts()) == 3, "delivery to the running receiver")
    wait_until(
        lambda: first.get_metric("enginewatch_deliveries_total", route="email", outcome="failed"), "a failure"
    )
    wait_until(
        lambda: first.get_metric("enginewatch_outbox_notices", route="webhook") == 3, "the lines to queue"
    )
    assert first.get_metric("enginewatch_outbox_age_seconds", route="webhook") > 0
    acknowledged_id = get_api_json(first, "alerts")["alerts"][0]["id"]
    post_action(first, acknowledged_id, "acknowledge")
    orphan = get_desk_process(first)
    first.kill()
    wait_until(lambda: has_exited(orphan), "the desk process to exit with its worker")

    deployment.send_records("input", [(0, None, line) for line in exceedance_reports[12:]])
    alertmanager.close()
    for server in (receiver, mail, alertmanager):
        server.start()
    second = start_worker()
    wait_until(lambda: count_stored_reports(second) >= 48, "the scores to be stored")
    lines = [json.loads(line) for line in deployment.read_values("alerts")]
    wait_until(
        lambda: group_by_alert(receiver.bodies) == group_by_alert(lines),
        "every line, in order, at the webhook",
    )
    wait_until(
        lambda: len({message["Message-ID"] for message in mail.messages}) == len(lines), "every e-mail"
    )
    wait_until(
        lambda: alertmanager.get_label_values("alert_id") == sorted(group_by_alert(lines)),
        "the alerts to be resent to Alertmanager",
    )
    previous_expiry = alertmanager.list_alerts()[0]["endsAt"]
    wait_until(
        lambda: min(each["endsAt"] for each in alertmanager.list_alerts()) > previous_expiry,
        "renewal with no new report",
    )

    assert (len(lines), count_stored_reports(second)) == (6, 48)
    assert "night shift" in [
        entry["who"] for entry in get_api_json(second, f"alerts/{acknowledged_id}")["journal"]
    ]
    assert [second.get(path)[0] for path in ("/", "/table/", "/router/")] == [200, 404, 404]
    last_process = get_desk_process(second)
    assert second.stop() == 0
    assert has_exited(last_process)


def test_closure_reaches_monitor_and_new_exceedance_notifies(deployment, tmp_path, pager):
    config = write_routes(tmp_path, {"kind": "webhook", "url": pager.url})
    worker = deployment.start_worker("--config", config, "--data", tmp_path / "data", **FAST_DESK_SETTINGS)
    worker.wait_until_healthy()
    reports = [
        make_recent_report("T-1", number, egt_c) for number, egt_c in enumerate((990.0, 616.0, 616.0, 970.0))
    ]
    deployment.publish_files(write_lines(tmp_path / "before.jsonl", reports[:2]))
    first_id = wait_until(lambda: pager.bodies, "the first page")[0]["id"]
    wait_until(lambda: count_stored_reports(worker) == 4, "both reports to be scored")

    post_action(worker, first_id, "close", "No damage.")
    wait_until(
        lambda: get_api_json(worker, "status")["pending_maintenance_events"] == 0, "the acknowledgement"
    )
    (partition,) = {record.partition for record in deployment.read_records("input")}  # the closure's too
    deployment.send_records("input", [(partition, None, line) for line in reports[2:]])
    wait_until(lambda: group_by_alert(pager.bodies).keys() - {first_id}, "the second page")

    scores = [score for score in map(json.loads, deployment.read_values("scores")) if score["position"] == 1]
    assert [score["health"] == "unsafe" for score in scores] == [True, True, False, True]
    export_lines = worker.get("/maintenance.jsonl")[1].encode().splitlines()
    (exported,) = map(json.loads, export_lines)
    assert (exported["alert"], exported["after"]) == (first_id, scores[1]["time"])

    export_path = write_lines(tmp_path / "maintenance.jsonl", export_lines)
    assert compare_with_replay(deployment, run_replay(deployment, reports, export_path)) == {}


def test_standby_takes_over_when_postgresql_leader_or_connection_fails(deployment, postgres, tmp_path, pager):
    config = write_routes(tmp_path, {"kind": "webhook", "url": pager.url})
    settings = FAST_DESK_SETTINGS | {"desk_database": postgres.create_database()}
    workers = [deployment.start_worker("--config", config, **settings) for _ in range(2)]

    def send_exceedance(number):
        deployment.send_records("input", [(0, None, make_recent_report(f"T-{number}", 0, 990.0))])
        wait_until(lambda: len(group_by_alert(pager.bodies)) == number, "the alert to arrive")
        wait_until(lambda: count_stored_reports(workers[1]) == 2 * number, "its scores to be stored")

    workers[0].wait_until_healthy()
    send_exceedance(1)
    wait_until(lambda: any("standing by" in worker.log for worker in workers), "one desk to stand by")
    (leader,) = [worker for worker in workers if "desk: elected leader" in worker.log]
    assert len(pager.requests) == 1
    get_desk_process(leader).kill()
    send_exceedance(2)
    postgres.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname LIKE 'desk%'")
    send_exceedance(3)

    assert all(worker.process.poll() is None and "Traceback" not in worker.log for worker in workers)


def test_no_desk_option_disables_database_and_console(deployment, tmp_path):
    worker = deployment.start_worker(
        "--no-desk", "--data", tmp_path / "data", **FAST_DESK_SETTINGS
    ).wait_until_healthy()

    assert (worker.get("/")[0], psutil.Process(worker.process.pid).children()) == (404, [])
    assert list(tmp_path.glob("data/*.sqlite")) == []
