"""The component, size and advice of a shift, and the lines of its alert."""

import msgspec
import numpy as np
import pytest

from enginewatch.models.simulator.gas_path_faults import FAULT_COMPONENTS, sample_fault
from enginewatch.processors.schema.settings import MonitorSettings
from tests.support.monitoring import (
    TURBINE,
    TYPE,
    WASH,
    WEAR,
    compute_alerts,
    extract_numbers,
    filter_firing_alerts,
    filter_warning_alerts,
    get_report_time,
    inject_shift,
    make_healthy_reports,
)

SEAL_LEAK = {"egt_c": 4, "fuel_flow_pct": -1.5, "n2_pct": 0.6, "t3_c": -6}


def compute_shift_alerts(signature, channel_count=6, size=1.0, noise_scale=1.0, **options):
    reports = make_healthy_reports(70, channel_count=channel_count, noise_scale=noise_scale)
    inject_shift(reports[45:], signature, size=size)
    return compute_alerts(reports, **options)


@pytest.mark.parametrize("component", [name for name in FAULT_COMPONENTS if name != "air_data"])
def test_physical_fault_is_named_by_its_component(component):
    alerts = compute_shift_alerts(sample_fault(component, np.random.default_rng(1)), size=1.3)

    assert {(alert.id, alert.position) for alert in alerts} == {(alerts[0].id, 1)}
    assert alerts[-1].components[0].component == component
    assert sum(entry.probability for entry in alerts[-1].components) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    ("cause", "signature"),
    [
        ("turbine", (8, 0.8, -1)),
        ("turbine", (8, 1.7, 0.8)),
        ("compressor", (4, 0.3, 1)),
        ("compressor", (-13, -2, -0.9)),
    ],
)
def test_published_signature_gets_its_cause_on_three_channels(cause, signature):
    assert compute_shift_alerts(signature, channel_count=3, size=1.5)[-1].causes[0].cause == cause


def test_summary_has_estimated_loss_of_efficiency():
    alert = compute_shift_alerts(TURBINE)[-1]

    (size_pct,) = extract_numbers(alert.summary.partition("HPT efficiency -")[2])
    assert size_pct == pytest.approx(1.25, abs=0.25)
    assert "high-pressure turbine" in alert.advice


def test_components_that_three_channels_cannot_separate_are_both_named():
    alert = compute_shift_alerts((9, 1.0, 0.25), channel_count=3)[-1]

    assert {entry.component for entry in alert.components[:2]} == {"hpc", "bleed"}
    assert "compressor" in alert.advice
    assert "bleed ducts" in alert.advice


def test_unexplained_shift_is_unknown_and_has_advice():
    alert = compute_shift_alerts((15, -3, -0.8, 4, -9, 2))[-1]

    assert (alert.components[0].component, alert.causes[0].cause) == ("unknown", "unknown")
    assert "borescope" in alert.advice


def test_user_component_has_its_own_cause_advice_and_reference():
    setting = {
        "signature": SEAL_LEAK,
        "cause": "turbine",
        "advice": "Check {the} seal.",
        "reference": "AMM 72-1",
    }

    alert = compute_shift_alerts((8, -3, 1.2, 0, -12, 0), types={TYPE: {"components": {"seal": setting}}})[-1]

    assert (alert.components[0].component, alert.causes[0].cause) == ("seal", "turbine")
    assert alert.advice == "Check {the} seal. See AMM 72-1."


def test_built_in_component_takes_manual_reference():
    alert = compute_shift_alerts(TURBINE, types={TYPE: {"components": {"hpt": {"reference": "AMM 72-52"}}}})[
        -1
    ]

    assert alert.components[0].component == "hpt"
    assert alert.advice.endswith("clearance control. See AMM 72-52.")


@pytest.mark.parametrize(
    ("components", "message"),
    [
        ({"seal": {"advice": "Check it."}}, "needs a `signature`"),
        ({"seal": {"signature": {"egt_c": 0}}}, "not zero"),
        ({"wash": {"signature": SEAL_LEAK}}, "reserved"),
        ({f"c{n}": {"signature": SEAL_LEAK} for n in range(17)}, "limit of 16"),
    ],
)
def test_invalid_component_setting_is_refused(components, message):
    with pytest.raises(msgspec.ValidationError, match=message):
        msgspec.convert({"types": {TYPE: {"components": components}}}, MonitorSettings)


def test_shift_of_one_degree_is_no_warning_however_clear():
    assert compute_shift_alerts(TURBINE, size=0.1, noise_scale=0.05, false_alerts_per_1000=20) == []


def test_open_alert_follows_a_growing_harness_drift():
    reports = make_healthy_reports(400)
    inject_shift(reports[30:], (-35, 0, 0), ramp=330)

    alerts = compute_alerts(reports)

    assert {alert.id for alert in alerts} == {alerts[0].id}
    assert len(alerts) < 15
    assert extract_numbers(alerts[-1].summary)[0] == pytest.approx(35, rel=0.25)


def test_wavering_fault_is_one_alert():
    reports = make_healthy_reports(140, channel_count=6)
    for start in range(40, 130, 12):
        inject_shift(reports[start : start + 7], TURBINE)

    assert len({alert.id for alert in filter_warning_alerts(compute_alerts(reports))}) == 1


@pytest.mark.parametrize("channel_count", [3, 6])
def test_recovery_far_larger_than_a_wash_is_a_shop_visit(channel_count):
    alerts = compute_shift_alerts(WEAR, channel_count, size=-3.5)

    assert [(alert.kind, alert.severity) for alert in filter_firing_alerts(alerts)] == [
        ("shop_visit", "info")
    ]


@pytest.mark.parametrize("positions", [(1, 2), (1, 2, 4)])
def test_wash_of_some_of_four_engines_raises_no_warning(positions):
    reports = make_healthy_reports(80, engine_count=4, channel_count=6)
    inject_shift(reports[40:], WASH, positions)

    alerts = filter_firing_alerts(compute_alerts(reports))

    assert sorted((alert.kind, alert.position) for alert in alerts) == [("wash", p) for p in positions]


@pytest.mark.parametrize("signature", [(60, 0, 0), tuple(4 * np.array(TURBINE))])
def test_recurring_excursion_is_one_alert_by_its_third_occurrence(signature):
    reports = make_healthy_reports(160, channel_count=6)
    inject_shift(reports[40:80:4], signature)

    *firing, resolved = compute_alerts(reports)

    assert {(alert.id, alert.kind, alert.position) for alert in firing} == {(resolved.id, "shift", 1)}
    assert firing[0].time == get_report_time(48)
    assert (resolved.state, resolved.time) == ("resolved", get_report_time(76 + 61))


@pytest.mark.parametrize("seed", range(4))
def test_randomly_recurring_excursion_is_one_alert(seed):
    reports, random = make_healthy_reports(160, seed=seed), np.random.default_rng(seed)
    inject_shift([report for report in reports[40:] if random.random() < 0.3], TURBINE, size=5)

    alerts = filter_firing_alerts(compute_alerts(reports))

    assert {(alert.id, alert.position) for alert in alerts} == {(alerts[0].id, 1)}


def test_spikes_in_different_directions_raise_no_alert():
    reports = make_healthy_reports(80, channel_count=6)
    for index, signature in enumerate([(60, 0, 0), (-60, 0, 0), (0, 8, 0), (0, 0, 0, 9), (0, 0, 2)]):
        inject_shift(reports[40 + 4 * index :][:1], signature)

    assert compute_alerts(reports) == []
