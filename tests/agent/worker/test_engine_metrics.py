import asyncio

import pytest
from prometheus_client.parser import text_string_to_metric_families

from enginewatch.agent.batch.simulation import ENGINE_TYPE
from enginewatch.agent.worker import engine_metrics as module
from enginewatch.agent.worker.engine_metrics import render_engine_metrics
from enginewatch.models.simulator.fleet import FleetPlan, simulate_fleet
from enginewatch.processors.schema.outputs import HEALTH_CLASSES
from enginewatch.processors.training.simulated_reports import convert_to_reports
from tests.support.flights import simulate_frames
from tests.support.mechanical import make_mechanical_reports, scale_readings
from tests.support.monitoring import (
    create_monitor,
    load_built_in_bundles,
    make_healthy_reports,
    set_engine_fields,
)


def scrape_metrics(*monitors, max_aircraft=100):
    """Return the samples of `monitors`, by short metric name and then by label values."""
    text = asyncio.run(render_engine_metrics(monitors, max_aircraft)).decode()
    return {
        family.name.removeprefix("enginewatch_").removeprefix("engine_"): {
            tuple(sample.labels.values()): sample.value for sample in family.samples
        }
        for family in text_string_to_metric_families(text)
    }


def make_monitor(*names, exceeding_names=()):
    monitor = create_monitor()
    for name in names:
        reports = make_healthy_reports(10, aircraft=name)
        if name in exceeding_names:
            set_engine_fields(reports[-1:], 1, egt_c=990.0)
        monitor.step(reports)
    return monitor


def test_series_match_latest_scores_before_and_after_restore():
    fleet = simulate_fleet(
        load_built_in_bundles()[ENGINE_TYPE], FleetPlan(aircraft=30, faulty_share=0.6, max_fault_size=3)
    )
    monitor, restored = create_monitor(), create_monitor()
    scores = [
        s for batch in convert_to_reports(fleet.reports, ENGINE_TYPE) for s in monitor.step(batch).scores
    ]
    latest = {(s.aircraft, str(s.position)): s for s in scores}
    cruise = {(s.aircraft, str(s.position)): s for s in scores if s.phase == "cruise"}
    names = list(monitor.get_aircraft_names())
    saved = monitor.save(names)
    for name, state in zip(names, saved, strict=True):
        restored.restore(name, state)

    def get_expected_values(scores, field, factor=1):
        values = {key: getattr(score, field) * factor for key, score in scores.items()}
        return {key: value for key, value in values.items() if value == value}

    series = scrape_metrics(monitor)

    assert series == scrape_metrics(restored)
    assert monitor.save(names) == saved
    assert series["health"] == {key: HEALTH_CLASSES.index(s.health) for key, s in latest.items()}
    assert len(set(series["health"].values())) > 2
    assert series["last_report_timestamp_seconds"] == {key: s.time.timestamp() for key, s in latest.items()}
    assert series["egt_margin_celsius"] == pytest.approx(
        get_expected_values(latest, "egt_margin_c"), abs=0.051
    )
    assert series["egt_deviation_celsius"] == pytest.approx(
        get_expected_values(cruise, "egt_trend_c"), rel=0.02, abs=0.01
    )
    for name, scored, field in (
        ("fuel_margin_ratio", latest, "fuel_margin_pct"),
        ("fuel_flow_deviation_ratio", cruise, "fuel_flow_trend_pct"),
        ("n2_deviation_ratio", cruise, "n2_trend_pct"),
    ):
        assert series[name] == pytest.approx(get_expected_values(scored, field, 0.01), abs=6e-5)


@pytest.mark.parametrize("event", ["surge", "flameout", None])
def test_health_series_matches_last_frame(event):
    frames, _ = simulate_frames(event=event)
    monitor = create_monitor()
    latest = {(s.aircraft, str(s.position)): s.health for s in monitor.step(frames).scores}

    assert {
        key: HEALTH_CLASSES[int(number)] for key, number in scrape_metrics(monitor)["health"].items()
    } == latest
    assert ("unsafe" in latest.values()) == bool(event)


def test_unknown_values_have_no_series():
    monitor, reports = create_monitor(), make_healthy_reports(20, engine_type="Unheard-of")
    for report in reports:  # no baseline can be learned without air data
        report.tat_c = report.altitude_ft = report.mach = None
    monitor.step(reports)

    series = scrape_metrics(monitor)

    assert series["health"] == {("X-TEST", "1"): 0, ("X-TEST", "2"): 0}
    assert (
        series["egt_deviation_celsius"] == series["egt_margin_celsius"] == series["fuel_margin_ratio"] == {}
    )


def test_engine_change_removes_trend_series():
    monitor, (*before, takeoff) = create_monitor(), make_healthy_reports(20)
    takeoff.phase, takeoff.engines[0].serial = "takeoff", "NEW"
    monitor.step([*before, takeoff])

    series = scrape_metrics(monitor)

    assert list(series["egt_deviation_celsius"]) == [("X-TEST", "2")]
    assert ("X-TEST", "1", "NEW", ENGINE_TYPE) in series["info"]


def test_aircraft_label_is_escaped():
    name = 'A"} 1\nfake{a="\\'

    assert set(scrape_metrics(make_monitor(name))["health"]) == {(name, "1"), (name, "2")}


def test_export_limit_prioritizes_aircraft_with_alerts():
    series = scrape_metrics(
        make_monitor("A", "B"), make_monitor("C", "D", exceeding_names="D"), max_aircraft=2
    )

    assert {aircraft for aircraft, _ in series["health"]} == {"A", "D"}
    assert [key for key, count in series["open_alerts"].items() if count] == [("D", "1", "critical")]
    assert (series["aircraft"], series["unexported_aircraft"]) == ({(): 4}, {(): 2})
    assert scrape_metrics(make_monitor("A"), max_aircraft=0)["health"] == {}


def test_scrape_yields_to_event_loop_and_omits_retired_aircraft(monkeypatch):
    monkeypatch.setattr(module, "AIRCRAFT_PER_CHUNK", 1)
    monitor = make_monitor("A", "B", "C")

    async def retire_during_scrape():
        asyncio.get_running_loop().call_soon(monitor.remove_aircraft, "B")
        return await render_engine_metrics([monitor], 100)

    text = asyncio.run(retire_during_scrape())

    assert [f'aircraft="{name}"'.encode() in text for name in "ABC"] == [True, False, True]


def test_oil_and_vibration_series_match_latest_scores():
    reports = make_mechanical_reports(30)
    scale_readings(reports[20:], 1, oil_pressure_psi=0.8, core_vibration=3)
    for index, report in enumerate(reports):
        set_engine_fields([report], 1, oil_quantity_qt=20 - 0.5 * index, hours=2.0 * index)
    monitor = create_monitor()
    score = monitor.step(reports).scores[-2]

    series = scrape_metrics(monitor)

    assert series["oil_consumption_quarts_per_hour"] == {("X-TEST", "1"): 0.25}
    for name, expected in (
        ("oil_pressure_deviation_ratio", score.oil_pressure_trend_pct / 100),
        ("oil_temperature_deviation_celsius", score.oil_temp_trend_c),
        ("vibration_deviation", score.vibration_trend),
        ("core_vibration_deviation", score.core_vibration_trend),
    ):
        assert series[name]["X-TEST", "1"] == pytest.approx(expected, abs=0.001)
