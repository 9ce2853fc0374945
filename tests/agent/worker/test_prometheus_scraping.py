"""A real Prometheus scraping a real worker."""

import json
import math
import re
from string import Template

import msgspec

from enginewatch.agent.batch.simulation import FleetSimulation
from enginewatch.models.simulator.fleet import FleetPlan
from tests.support.broker import wait_until
from tests.support.mechanical import make_mechanical_reports
from tests.support.monitoring import set_engine_fields
from tests.support.prometheus import DEPLOY_DIRECTORY, load_alerting_rules, run_prometheus, run_promtool
from tests.support.servers import WebhookReceiver, write_routes
from tests.support.traffic import make_fleet_lines, make_report_line

NAME_WITH_ESCAPES = 'X"1\\n {é}'


def make_mechanical_lines():
    """Return reports of X-TEST with the readings that the simulated fleet lacks."""
    reports = make_mechanical_reports(30)
    for index, report in enumerate(reports):
        set_engine_fields([report], 1, oil_quantity_qt=20 - 0.5 * index, hours=2.0 * index)
    return list(map(msgspec.json.encode, reports))


def load_panel_queries(aircraft):
    return [
        Template(target["expr"]).substitute(
            aircraft="X-TEST" if re.search("core_vibration|oil_consumption", target["expr"]) else aircraft,
            position="1",
            __rate_interval="5m",
        )
        for path in sorted(DEPLOY_DIRECTORY.glob("grafana/dashboards/*.json"))
        for panel in json.loads(path.read_text())["panels"]
        for target in panel["targets"]
    ]


def get_exported_aircraft(worker):
    return set(re.findall(r'engine_health\{aircraft="(.*?)"', worker.get("/metrics")[1]))


def test_dashboard_queries_return_data_and_rules_use_exported_metrics(deployment, tmp_path):
    (chunk,) = FleetSimulation(FleetPlan(aircraft=6, days=40)).generate_chunks()
    edge_case_lines = [
        b"not json",
        make_report_line("T-HOT", 0, egt_c=990),
        make_report_line(NAME_WITH_ESCAPES, 0),
        *make_mechanical_lines(),
    ]
    receiver = WebhookReceiver().start()
    routes = write_routes(tmp_path, {"kind": "webhook", "url": receiver.url})
    worker = deployment.start_worker(
        "--config", routes, "--data", tmp_path, desk_enabled="true", worker_log_format="json"
    )
    queries = load_panel_queries(json.loads(chunk.lines[0])["aircraft"])
    empty_queries = list(queries)

    def has_data(query):
        response = query_prometheus("query", query=query)
        assert response, f"Prometheus refused {query}"
        return any(math.isfinite(float(series["value"][1])) for series in response["result"])

    def have_all_queries_data():
        empty_queries[:] = [query for query in empty_queries if not has_data(query)]
        return not empty_queries

    try:
        with run_prometheus(tmp_path, worker.port) as query_prometheus:
            worker.wait_until_healthy()
            wait_until(lambda: has_data("enginewatch_scores_total"), "the first scrape")
            deployment.send_records("input", [(0, None, line) for line in (*chunk.lines, *edge_case_lines)])
            deployment.wait_until_drained()
            wait_until(have_all_queries_data, empty_queries)
            wait_until(
                lambda: has_data(f"enginewatch_engine_health{{aircraft={NAME_WITH_ESCAPES!r}}}"),
                NAME_WITH_ESCAPES,
            )
            exported_names = set(query_prometheus("label/__name__/values"))
            (group,) = query_prometheus("rules")["groups"]
    finally:
        receiver.close()

    assert len(queries) > 50
    run_promtool("check", "metrics", stdin=worker.get("/metrics")[1])
    expressions = " ".join(rule["expr"] for rule in load_alerting_rules())
    assert set(re.findall(r"\b(?:enginewatch|process)_\w+", expressions)) <= exported_names
    assert {rule["health"] for rule in group["rules"]} == {"ok"}
    manual = (DEPLOY_DIRECTORY.parent / "docs" / "reference" / "metrics.md").read_text()
    metric_names = {
        re.sub("^enginewatch_|_(bucket|sum|count)$", "", n)
        for n in exported_names
        if n.startswith("enginewatch_")
    }
    assert [name for name in metric_names if f"`{name}`" not in manual] == []
    assert "monitor" in [json.loads(line).get("stage") for line in worker.log.splitlines()]


def test_engine_series_move_with_partition(deployment):
    fleet = {f"T-{index:04d}" for index in range(20)}
    first = deployment.start_worker().wait_until_healthy()
    deployment.send_records("input", [(0, None, line) for line in make_fleet_lines(len(fleet), range(3))])
    deployment.wait_until_drained()
    assert get_exported_aircraft(first) == fleet

    second = deployment.start_worker().wait_until_healthy()

    def is_rebalanced():
        first_names, second_names = get_exported_aircraft(first), get_exported_aircraft(second)
        return first_names and second_names and first_names == fleet - second_names and second_names <= fleet

    wait_until(is_rebalanced, "each aircraft to be on just one worker")
