"""Health classes from the classifier, and the rules that override them."""

import re
from itertools import groupby

import msgspec
import numpy as np
import pytest

from enginewatch.models.health.model import LifeModel, Network
from enginewatch.processors.schema.events import EventType
from enginewatch.processors.schema.fleet import Fleet, FleetAircraft
from enginewatch.processors.training.bundles import attach_classifier
from tests.support.monitoring import (
    TURBINE,
    TYPE,
    WEAR,
    create_monitor,
    filter_firing_alerts,
    inject_shift,
    is_rendered_from,
    load_built_in_bundles,
    make_healthy_reports,
    set_engine_fields,
)
from tests.support.takeoffs import make_takeoff_reports, merge_by_time


def make_always_safe_bundles(life=None):
    """Return bundles with the model `life` and an operator-trained classifier that always predicts safe."""
    bundle = load_built_in_bundles()[TYPE]
    network = Network([[0.0] * 13], [[0.0, 9.0], [0.0, 0.0], [0.0, 0.0]])
    classifier = msgspec.structs.replace(bundle.classifier, network=network, labels="column", life=life)
    return {TYPE: attach_classifier(bundle, classifier)}


def test_slow_wear_worsens_health_class_without_flapping():
    reports = make_healthy_reports(3000)
    inject_shift(reports, WEAR, positions=(1, 2), size=7, ramp=3000)

    result = create_monitor(fleet=Fleet({"X-TEST": FleetAircraft(cycles_per_day=3)})).step(reports)

    # One false shift is within the default rate for 6,000 readings, and overrides the class while it is open.
    assert len({alert.id for alert in filter_firing_alerts(result.alerts, "shift")}) <= 1
    classes = [score.health for score in result.scores[::2] if score.health_basis != "open gas-path alert"]
    last = result.scores[-2]
    alerts = [alert for alert in filter_firing_alerts(result.alerts, "health") if alert.position == 1]
    assert [health for health, _ in groupby(classes)] == ["unknown", "middle", "unsafe"]
    assert [alert.severity for alert in alerts] == ["info", "warning"]
    assert is_rendered_from(alerts[1], EventType.HEALTH_UNSAFE)
    assert re.search(r"(EGT|fuel flow|N2) [+-]", alerts[1].summary)[0] == "EGT +"  # the largest contribution
    assert sum(last.health_probabilities) == pytest.approx(1)
    assert last.health_probabilities[2] > 0.9
    assert (last.model, last.cycles_left) == (load_built_in_bundles()[TYPE].name, None)


def test_open_shift_alert_suppresses_health_alert():
    reports = make_healthy_reports(120)
    inject_shift(reports[40:], TURBINE, size=5)

    result = create_monitor().step(reports)

    assert result.scores[-2].health_probabilities[0] < 0.05
    assert result.scores[-2].health == "unsafe"
    assert {alert.kind for alert in result.alerts} == {"shift"}


def test_egt_probe_fault_does_not_make_engine_unsafe():
    reports = make_healthy_reports(120)
    inject_shift(reports[40:], (50, 0, 0))

    score = create_monitor().step(reports).scores[-2]

    assert (score.health, score.health_basis) == ("unknown", "open warning; margin not measured")


def test_operator_classifier_yields_safe_unless_warning_is_open():
    reports = make_healthy_reports(80)
    inject_shift(reports[40:], (0, 4, 0))

    warned, normal = create_monitor(make_always_safe_bundles()).step(reports).scores[-2:]

    assert (normal.health, warned.health) == ("safe", "unknown")
    assert "the operator's labels" in normal.health_basis
    assert normal.model != load_built_in_bundles()[TYPE].name
    assert np.isnan(warned.fuel_margin_pct)


@pytest.mark.parametrize("flight_count", [1, 5])
def test_negative_margin_overrides_safe_classification(flight_count):
    reports = merge_by_time(make_takeoff_reports([[-4, 70]] * flight_count), make_healthy_reports(150))

    scores = create_monitor(make_always_safe_bundles()).step(reports).scores

    assert scores[-2].health_probabilities[0] == 1
    assert "safe" not in {score.health for score in scores[::2]}
    assert (scores[-2].health, scores[-1].health) == ("unsafe" if flight_count > 1 else "middle", "safe")


def test_exceedance_overrides_normal_margin():
    reports = merge_by_time(make_takeoff_reports([[70, 70]] * 5), make_healthy_reports(5))
    set_engine_fields(reports[-1:], 1, n2_pct=107.0)

    exceeded, sister = create_monitor().step(reports).scores[-2:]

    assert (exceeded.health, exceeded.health_basis, sister.health) == ("unsafe", "limit exceeded", "safe")


def test_cycles_left_requires_cycles_per_day():
    life = LifeModel(Network([[0.0] * 13], [[0.0, 50.0]]), 135, [(0, -2, 4), (100, -18, 20)])
    fleet = Fleet({"X-TEST": FleetAircraft(cycles_per_day=4)})

    known, unknown = (
        create_monitor(make_always_safe_bundles(life), fleet_option).step(make_healthy_reports(10)).scores[-1]
        for fleet_option in (fleet, None)
    )

    assert (known.cycles_left, known.cycles_left_interval) == (200, (160, 248))
    assert (unknown.cycles_left, unknown.cycles_left_interval) == (None, None)


def test_cruise_reports_can_yield_unsafe_but_never_safe():
    reports = make_healthy_reports(80)
    inject_shift(reports, (65, 6.5, -0.4))

    degraded, normal = create_monitor().step(reports).scores[-2:]

    assert degraded.health == "unsafe"
    assert (normal.health, normal.health_basis) == ("unknown", "no adverse trend; margin not measured")


def test_critical_shift_of_unknown_cause_is_unsafe():
    reports = make_healthy_reports(70)
    inject_shift(reports[50:], (30, 9.0, -3.0))

    result = create_monitor().step(reports)

    assert (result.alerts[-1].severity, result.alerts[-1].causes[0].cause) == ("critical", "unknown")
    assert result.scores[-2].health == "unsafe"
