"""Locating the shifts of findings, and learning signatures and priors from them."""

import msgspec
import numpy as np
import pytest

from enginewatch.models.components import MAX_HYPOTHESES
from enginewatch.models.engine_types import EngineType
from enginewatch.models.hypotheses import list_hypotheses
from enginewatch.models.hypothesis_refinement import refine_hypotheses
from enginewatch.models.learned_components import LearnedComponent, LearnedSignature
from enginewatch.models.physics.gas_path import TYPICAL_K, get_units_per_pct
from enginewatch.processors.schema.finding_codes import NO_FAULT_FOUND, ConfirmedFinding
from enginewatch.processors.schema.fleet import Fleet
from enginewatch.processors.schema.settings import MonitorSettings
from enginewatch.processors.training.findings import learn_from_findings
from tests.support.monitoring import (
    BLEED_LEAK,
    TURBINE,
    TYPE,
    WASH,
    get_report_time,
    inject_shift,
    load_built_in_bundles,
    make_healthy_reports,
    set_engine_fields,
)

SIGNATURE = (8, 1.6, 0.45, 1.5, -2, -1)
ONSET, REPAIR = 40, 60


def make_faulty_reports(index, signature=SIGNATURE, engine_count=2, ramp=1):
    reports = make_healthy_reports(80, engine_count, seed=index, aircraft=f"X-{index}", channel_count=6)
    inject_shift(reports[ONSET:REPAIR], signature, size=1.2, ramp=ramp)
    return reports


def make_finding(index, component="hpt", report_index=REPAIR, time_basis="finding", position=1, serial=None):
    return ConfirmedFinding(
        f"x{index}", position, serial, component, get_report_time(report_index), time_basis
    )


def learn(fleet_reports, findings, **settings):
    reports = [report for reports in fleet_reports for report in reports]
    bundle = load_built_in_bundles()[TYPE]
    return learn_from_findings(bundle, reports, findings, msgspec.convert(settings, MonitorSettings), Fleet())


def assert_learned(result, component="hpt", finding_count=3):
    (signature,) = result.learned[component].signatures
    actual = (np.array(signature.signature_pct) * get_units_per_pct(TYPICAL_K))[:6]
    assert signature.finding_count == finding_count
    assert actual == pytest.approx(1.2 * np.array(SIGNATURE), rel=0.3)


@pytest.mark.parametrize(
    ("report_index", "time_basis"),
    [(ONSET, "onset"), (REPAIR - 1, "onset"), (ONSET + 2, "alert"), (REPAIR - 5, "finding"), (79, "finding")],
)
def test_fault_is_measured_whichever_time_the_finding_has(report_index, time_basis):
    findings = [make_finding(index, "hpt", report_index, time_basis) for index in range(3)]

    assert_learned(learn([make_faulty_reports(index, ramp=1 + 4 * index) for index in range(3)], findings))


@pytest.mark.parametrize("engine_count", [1, 4])
def test_fault_is_measured_with_any_number_of_sisters(engine_count):
    fleet_reports = [make_faulty_reports(index, engine_count=engine_count) for index in range(3)]

    assert_learned(learn(fleet_reports, [make_finding(index) for index in range(3)]))


def test_shop_finding_is_matched_by_serial_after_the_removal():
    fleet_reports = [make_faulty_reports(index) for index in range(3)]
    for reports in fleet_reports:
        set_engine_fields(reports[REPAIR:], 1, serial="SPARE")

    assert_learned(
        learn(
            fleet_reports, [make_finding(index, "hpt", 400, position=None, serial="e1") for index in range(3)]
        )
    )


def test_miscoded_findings_change_nothing_even_if_they_agree():
    fleet_reports = [make_faulty_reports(index, SIGNATURE if index < 5 else BLEED_LEAK) for index in range(8)]
    findings = [make_finding(index) for index in range(8)]

    result = learn(fleet_reports, findings)

    assert result.learned == learn(fleet_reports, findings[:5]).learned
    assert [each.finding for each in result.unused] == findings[5:]
    assert all(each.reason.endswith("looks like bleed") for each in result.unused)


@pytest.mark.parametrize(("signature", "count"), [(SIGNATURE, 2), (WASH, 4), ((0, 0, 0), 4)])
def test_too_few_findings_recoveries_and_noise_give_no_signature(signature, count):
    findings = [make_finding(index, report_index=ONSET, time_basis="onset") for index in range(count)]

    result = learn([make_faulty_reports(index, signature) for index in range(count)], findings)

    assert not any(each.signatures for each in result.learned.values())
    assert len(result.unused) == count


def test_wash_of_the_sister_is_not_the_fault():
    fleet_reports = [make_faulty_reports(index, ()) for index in range(4)]
    for reports in fleet_reports:
        inject_shift(reports[ONSET:], WASH, positions=(2,))

    learned = learn(fleet_reports, [make_finding(index) for index in range(4)]).learned["hpt"]

    assert (learned.finding_count, learned.signatures) == (0, ())
    assert learned.prior_factor > 1


def test_one_shift_counts_once_with_its_latest_finding():
    findings = [make_finding(0, "lpt", REPAIR - 3), make_finding(0, "hpt")]

    result = learn([make_faulty_reports(0, TURBINE)], findings)

    assert [each.finding for each in result.unused] == findings[:1]
    assert (result.learned["hpt"].finding_count, result.learned["hpt"].signatures) == (1, ())
    assert result.learned["hpt"].prior_factor > 1 > result.learned["lpt"].prior_factor


def test_no_fault_found_lowers_the_prior_of_the_named_component():
    result = learn([make_faulty_reports(0, BLEED_LEAK)], [make_finding(0, NO_FAULT_FOUND)])

    assert {name for name, each in result.learned.items() if each.prior_factor < 1} == {"bleed"}


def test_findings_refine_a_user_component():
    types = {TYPE: {"components": {"Seal": {"signature": {"egt_c": 5, "fuel_flow_pct": 1}}}}}
    findings = [make_finding(index, "seal") for index in range(3)]

    assert_learned(learn(map(make_faulty_reports, range(3)), findings, types=types), "Seal")


def test_refinement_keeps_the_total_prior_and_the_hypothesis_limit():
    hypotheses = list_hypotheses(EngineType(), None)
    signature = LearnedSignature((1.0, 1.0, 1.0), tuple(map(tuple, 0.01 * np.eye(3))), 3)
    learned = {
        name: LearnedComponent(6, 2.0, (signature,) * 2)
        for name in {"retired", *(h.component for h in hypotheses)}
    }

    refined = refine_hypotheses(hypotheses, learned)

    assert len(refined) == MAX_HYPOTHESES
    assert sum(h.priors[1] for h in refined) == pytest.approx(sum(h.priors[1] for h in hypotheses))
    assert {h.component for h in refined} == {h.component for h in hypotheses}


def test_damaged_learned_signature_is_refused():
    stored = {"signature_pct": [1, 2], "covariance": [[1, 0]], "finding_count": 3}

    with pytest.raises(msgspec.ValidationError, match="`covariance` needs"):
        msgspec.convert(stored, LearnedSignature)
