"""Saved state that is restored under a different bundle: no false alert, and no missed fault."""

import copy
from functools import cache

import msgspec
import numpy as np
import pytest

from enginewatch.models.health.model import Network
from enginewatch.models.margin import ThrustCurve
from enginewatch.processors.monitor import Monitor
from enginewatch.processors.state.store import NO_TRACK
from enginewatch.processors.training.bundles import attach_classifier
from tests.support.monitoring import (
    TURBINE,
    TYPE,
    WEAR,
    create_monitor,
    encode_results,
    filter_firing_alerts,
    filter_warning_alerts,
    get_report_time,
    inject_shift,
    load_built_in_bundles,
    make_healthy_reports,
    set_engine_fields,
)
from tests.support.takeoffs import make_takeoff_reports

CHANGE_INDEX = 60

LEVEL_CHANGE = np.array([0.04, 0.04, -0.015, 0.015, -0.01, -0.04])  # in log reading: a 35 °C turbine fault
SLOPE_CHANGE = np.array(
    [0.05, 0.05, -0.02, 0.02, 0.02, 0.05]
)  # per 10% of N1: about 25 °C across the reports


def make_bundle(level=0.0, slope=0.0, n1_sd_pct=0.0, **fields):
    bundle = msgspec.structs.replace(copy.deepcopy(load_built_in_bundles()[TYPE]), **fields)
    for baseline in bundle.baselines.values():
        baseline.arrays["coefficients"][:2] += level * LEVEL_CHANGE, slope * SLOPE_CHANGE
        common = (
            baseline.noise.common + np.outer(SLOPE_CHANGE, SLOPE_CHANGE) * (10 * n1_sd_pct) ** 2
        ).tolist()
        baseline.noise = msgspec.structs.replace(baseline.noise, common=common)
    bundle.baselines["climb"] = bundle.baselines["cruise"]
    return attach_classifier(bundle, bundle.classifier)


@cache
def get_registry(name):
    built_in_curve = load_built_in_bundles()[TYPE].thrust_curve
    linear, *higher_order = built_in_curve.cubic
    always_safe = Network([[0.0] * 13], [[0.0, 9.0], [0.0, 0.0], [0.0, 0.0]])
    arguments = {
        "original": {},
        "hotter": {"level": 1},
        "cooler": {"level": -1},
        "sloped": {"level": 1, "slope": 1},
        "poor_fit": {"level": 1, "slope": -1, "n1_sd_pct": 2.0},  # its noise includes its error in slope
        "steep_curve": {"thrust_curve": ThrustCurve((linear + 0.03, *higher_order), 1.1)},
        "flat_curve": {"thrust_curve": ThrustCurve((linear - 0.03, *higher_order), 0.9)},
        "always_safe": {
            "classifier": msgspec.structs.replace(
                load_built_in_bundles()[TYPE].classifier, network=always_safe, labels="column"
            )
        },
    }
    if name == "none":
        return create_monitor({}).registry
    if name.startswith("sister_"):
        sister = make_bundle(**arguments[name.removeprefix("sister_")], engine_type="OTHER")
        return create_monitor({TYPE: make_bundle(level=0.5), "OTHER": sister}).registry
    return create_monitor({TYPE: make_bundle(**arguments[name])}).registry


def clear_fields_missing_from_format_1(store):
    for index in set(store.track_indexes.ravel().tolist()) - {NO_TRACK}:
        track = store.tracks.read_track(index)
        track["engines"]["own_model_id"] = 0
        track["noise"]["model_variance"] = 0
        track["empirical"] = 0
        store.tracks.write_track(index, track)


def run_with_restarts(*segments, format_1=False):
    """Each segment is a bundle's name and reports. Only saved state passes from one to the next."""
    results, state = [], None
    for name, reports in segments:
        monitor = Monitor(get_registry(name))
        if state:
            monitor.restore("X-TEST", state)
        results.append(monitor.step(reports))
        if format_1 and len(results) == 1:
            clear_fields_missing_from_format_1(monitor.store)
        (state,) = monitor.save(["X-TEST"])
    return results


def run_change(reports, old, new, index=CHANGE_INDEX, format_1=False):
    return run_with_restarts((old, reports[:index]), (new, reports[index:]), format_1=format_1)


def collect_warning_alerts(results):
    return [alert for result in results for alert in filter_warning_alerts(result.alerts)]


def split_by_engine(reports):
    return [
        msgspec.structs.replace(report, engines=[engine]) for report in reports for engine in report.engines
    ]


CHANGES = [
    ("original", "hotter", False),
    ("original", "cooler", False),
    ("original", "sloped", False),
    ("poor_fit", "original", False),
    ("none", "hotter", False),
    ("original", "hotter", True),
    ("poor_fit", "original", True),
    ("none", "cooler", True),
]


@pytest.mark.parametrize(("old", "new", "format_1"), CHANGES)
def test_bundle_change_raises_no_alert(old, new, format_1):
    for seed in range(10):
        _, after = run_change(make_healthy_reports(160, seed=seed), old, new, format_1=format_1)

        assert after.alerts == []


@pytest.mark.parametrize(("old", "new", "format_1"), CHANGES)
@pytest.mark.parametrize("positions", [(1,), (1, 2)])
def test_step_near_bundle_change_is_detected(old, new, format_1, positions):
    # Without a baseline or its history, a step on both engines in the preceding report is undetectable.
    is_unobservable = format_1 and old == "none" and len(positions) == 2
    for seed, delay in enumerate((0, 1, 3) if is_unobservable else (-1, 0, 1, 3)):
        reports = make_healthy_reports(80, seed=seed)
        inject_shift(reports[CHANGE_INDEX + delay :], WEAR, positions, size=3.5)

        results = run_change(reports, old, new, format_1=format_1)

        alerts = [
            alert
            for alert in collect_warning_alerts(results)
            if alert.time >= get_report_time(CHANGE_INDEX + delay) and alert.kind == "shift"
        ]
        assert {(alert.position, alert.state) for alert in alerts} == {
            (1 if positions == (1,) else None, "firing")
        }
        assert alerts[0].time <= get_report_time(CHANGE_INDEX + delay + 4)
        assert alerts[-1].severity == "critical"


@pytest.mark.parametrize("format_1", [False, True])
@pytest.mark.parametrize("phase", ["cruise", "climb", "takeoff"])
def test_step_is_detected_in_single_engine_messages_of_each_phase(phase, format_1):
    reports = make_healthy_reports(80)
    if phase == "takeoff":
        reports = make_takeoff_reports([[90, 90]] * 80, derate_pct=np.tile([0, 2, 5, 3], 20), noise_c=2)
    for report in reports:
        report.phase = phase
    inject_shift(reports[CHANGE_INDEX:], TURBINE, size=3.5)

    results = run_change(split_by_engine(reports), "original", "hotter", 2 * CHANGE_INDEX, format_1)

    alerts = collect_warning_alerts(results)
    assert {(alert.kind, alert.position) for alert in alerts} == {("shift", 1)}
    assert alerts[-1].severity == "critical"


@pytest.mark.parametrize(("old", "new", "format_1"), [*CHANGES, ("original", "none", False)])
@pytest.mark.parametrize("repair_index", [CHANGE_INDEX, CHANGE_INDEX + 40])
def test_open_alert_resolves_only_after_repair(old, new, format_1, repair_index):
    reports = make_healthy_reports(140)
    inject_shift(reports[30:repair_index], TURBINE, size=1.5)

    before, after = run_change(reports, old, new, format_1=format_1)

    *updates, resolved = filter_warning_alerts(after.alerts)
    assert {(alert.id, alert.state) for alert in updates} <= {(resolved.id, "firing")}
    assert resolved.state == "resolved"
    assert {resolved.id} == {
        alert.id for alert in filter_warning_alerts(before.alerts) if alert.position == 1
    }
    assert get_report_time(repair_index) < resolved.time < get_report_time(repair_index + 15)


@pytest.mark.parametrize("format_1", [False, True])
def test_step_on_both_engines_while_no_bundle_is_loaded_is_detected_and_stays_open(format_1):
    reports = make_healthy_reports(120)
    inject_shift(reports[70:], WEAR, (1, 2), size=3.5)

    first, without_bundle, last = run_with_restarts(
        ("original", reports[:60]), ("none", reports[60:100]), ("hotter", reports[100:]), format_1=format_1
    )

    assert collect_warning_alerts([first]) == []
    assert get_report_time(70) <= without_bundle.alerts[0].time <= get_report_time(73)
    assert {(a.position, a.severity, a.state) for a in collect_warning_alerts([without_bundle, last])} == {
        (None, "critical", "firing")
    }


@pytest.mark.parametrize(("size", "expected_positions"), [(0.0, set()), (3.5, {2})])
def test_bundle_change_for_one_of_two_engine_types_alerts_only_on_fault(size, expected_positions):
    reports = make_healthy_reports(100)
    set_engine_fields(reports, 2, type="OTHER")
    inject_shift(reports[CHANGE_INDEX:], TURBINE, (2,), size)
    del reports[30].engines[0]

    alerts = collect_warning_alerts(run_change(reports, "sister_original", "sister_hotter"))

    assert {alert.position for alert in alerts} == expected_positions


def test_output_after_bundle_change_is_independent_of_batch_size():
    reports = make_healthy_reports(80)
    inject_shift(reports[CHANGE_INDEX:], TURBINE, size=3.5)
    single_reports = [("sloped", [report]) for report in reports[CHANGE_INDEX:]]

    actual = run_with_restarts(("original", reports[:CHANGE_INDEX]), *single_reports)

    assert encode_results(actual) == encode_results(run_change(reports, "original", "sloped"))


@pytest.mark.parametrize("new", ["steep_curve", "flat_curve"])
@pytest.mark.parametrize("margin_after_c", [22, -13])
def test_margin_is_unaffected_by_thrust_curve_change(new, margin_after_c):
    margins_c = [[22, 5]] * CHANGE_INDEX + [[margin_after_c, 5]] * 30
    reports = make_takeoff_reports(margins_c, derate_pct=np.tile([7, 5, 9], 30))

    _, after = run_change(reports, "original", new)

    assert [score.egt_margin_c for score in after.scores[-2:]] == pytest.approx([margin_after_c, 5], abs=2)
    assert {alert.position for alert in after.alerts if alert.kind == "margin"} <= (
        {1, None} if margin_after_c < 0 else set()
    )


@pytest.mark.parametrize("intermediate_bundle", ["original", "none"])
def test_probe_fault_does_not_raise_margin_across_bundle_change(intermediate_bundle):
    reports = make_takeoff_reports([[5, 60]] * 120)
    inject_shift(reports[40:], (-0.5, 0, 0), size=60, ramp=80)
    expected = run_with_restarts(("original", reports))[0].scores[-2]

    *_, after = run_with_restarts(
        ("original", reports[:40]), (intermediate_bundle, reports[40:60]), ("hotter", reports[60:])
    )

    assert after.scores[-2].egt_margin_c <= max(expected.egt_margin_c, 10) + 1
    assert "safe" not in {score.health for score in after.scores[::2]}


@pytest.mark.parametrize("new", ["hotter", "always_safe"])
def test_health_alert_resolves_after_wash_and_not_after_bundle_change(new):
    reports = make_healthy_reports(3200)
    inject_shift(reports[:3100], WEAR, positions=(1, 2), size=7, ramp=3000)

    before, unwashed, washed = run_with_restarts(
        ("original", reports[:3000]), (new, reports[3000:3100]), (new, reports[3100:])
    )

    assert {score.health for score in [before.scores[-1], *unwashed.scores]} == {"unsafe"}
    assert unwashed.alerts == []
    resolved_ids = {alert.id for alert in washed.alerts if alert.state == "resolved"}
    assert {alert.id for alert in filter_firing_alerts(before.alerts, "health")[-2:]} <= resolved_ids
