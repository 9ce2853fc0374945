"""Baseline training on simulated histories with a known baseline and noise model."""

from copy import deepcopy
from functools import cache
from itertools import chain
from unittest.mock import Mock

import msgspec
import numpy as np
import pytest

from enginewatch.errors import UserError
from enginewatch.models.baseline import physical, selection
from enginewatch.models.baseline.selection import fit_baseline
from enginewatch.models.bundle import DESCRIPTION_FILE, load_bundle, save_bundle
from enginewatch.models.simulator import fleet
from enginewatch.processors.training.bundles import train_bundle
from enginewatch.processors.training.datasets import build_histories
from enginewatch.processors.training.simulated_reports import convert_to_reports
from tests.support.monitoring import TYPE, load_built_in_bundles


@cache
def simulate_phases(aircraft=40, days=60, **plan):
    reports = fleet.simulate_fleet(load_built_in_bundles()[TYPE], fleet.FleetPlan(aircraft, days, **plan))
    return build_histories(list(chain(*convert_to_reports(reports.reports, TYPE)))).by_type[TYPE]


def simulate_history(**plan):
    return deepcopy(simulate_phases(**plan)["cruise"])


@pytest.mark.parametrize(("noise_factor", "faulty_share"), [(1.0, 0.0), (2.0, 0.0), (1.0, 1.0)])
def test_fit_baseline_recovers_curve_and_noise_despite_spikes_washes_and_faults(noise_factor, faulty_share):
    rows = simulate_history(noise_factor=noise_factor, faulty_share=faulty_share, max_fault_size=3.0)

    baseline = fit_baseline(rows, "physical")

    conditions = physical.compute_conditions(rows.inputs)
    error = baseline.predict(rows.inputs, conditions) - load_built_in_bundles()[TYPE].baselines[
        "cruise"
    ].predict(rows.inputs, conditions)
    assert (100 * error.std(axis=0) < (0.15, 0.4, 0.08, 0.08, 0.08, 0.25)).all()
    unit_scale = np.array([baseline.typical_egt_k / 100, 1])
    for estimated, expected in (
        (baseline.noise.own, fleet.OWN_NOISE_SD),
        (baseline.noise.common, fleet.COMMON_NOISE_SD),
    ):
        assert np.sqrt(np.diag(estimated)[:2]) * unit_scale == pytest.approx(
            noise_factor * expected[:2], rel=0.25
        )


def test_baseline_range_excludes_outlier_reports_and_other_phases():
    rows = simulate_history()
    rows.inputs[:2, 0] = 55.0

    baseline = fit_baseline(rows, "physical")

    covered = baseline.covers(physical.compute_conditions(np.vstack([[90.0, 15, 1000, 0.25], rows.inputs])))
    assert not covered[:3].any()
    assert covered[3:].mean() > 0.995


def test_channel_without_data_gets_nan_baseline():
    rows = simulate_history()
    rows.targets[:, 1] = np.nan

    baseline = fit_baseline(rows, "physical")

    assert np.isnan(baseline.predict(rows.inputs, physical.compute_conditions(rows.inputs))).all(
        axis=0
    ).tolist() == [
        False,
        True,
        *[False] * 4,
    ]


@pytest.mark.parametrize(
    ("corrupt_text", "expected_message"),
    [
        (lambda text: text.replace('"format_version": 2', '"format_version": 99'), "format 99"),
        (lambda text: text[:200], "damaged"),
        (lambda text: text.replace('"pct_per_tat_c": [', '"pct_per_tat_c": [1,'), "channels"),
    ],
)
def test_load_bundle_rejects_newer_format_and_truncated_file(tmp_path, corrupt_text, expected_message):
    description = save_bundle(load_built_in_bundles()[TYPE], tmp_path) / DESCRIPTION_FILE
    assert (
        load_bundle(description.parent).baselines["cruise"].noise
        == load_built_in_bundles()[TYPE].baselines["cruise"].noise
    )
    description.write_text(corrupt_text(description.read_text()))

    with pytest.raises(UserError, match=expected_message):
        load_bundle(description.parent)


def test_history_of_few_aircraft_compares_only_physical_baselines():
    rows = simulate_history()

    baseline = fit_baseline(rows.select_rows(rows.aircraft < 4))

    assert baseline.method == "physical"
    assert set(baseline.held_out_errors) == set(physical.TERM_COUNT_BY_FORM)


def test_paper_method_is_selected_for_curve_that_no_polynomial_fits():
    rows = simulate_history(aircraft=5, days=15)
    rows.targets = rows.targets[:, :3] + 0.03 * np.sin(rows.inputs[:, 1:2] / 3)

    baseline = fit_baseline(rows)

    assert baseline.method in selection.PAPER_METHODS


def test_comparison_stops_early_with_errors_near_those_of_all_folds(monkeypatch):
    rows = simulate_history(aircraft=10, days=15)
    rows.targets = rows.targets[:, :3]
    monkeypatch.setattr(selection, "PAPER_METHODS", ("rbf", "svr"))
    monkeypatch.setattr(selection, "_fit_method", fit_method := Mock(wraps=selection._fit_method))

    stopped = fit_baseline(rows)
    fit_count = sum(call.args[1] in selection.PAPER_METHODS for call in fit_method.call_args_list)
    monkeypatch.setattr(selection, "STOPPING_STANDARD_ERRORS", np.inf)
    complete = fit_baseline(rows)

    assert fit_count <= 4
    assert (stopped.summary, stopped.noise) == (complete.summary, complete.noise)
    for method, errors in complete.held_out_errors.items():
        assert stopped.held_out_errors[method] == pytest.approx(errors, rel=0.15)


def test_bundle_is_identical_for_any_job_count():
    phases = simulate_phases(aircraft=4, days=15)
    encoded = set()
    for job_count in (1, 4):
        bundle = train_bundle(TYPE, phases, "rbf", job_count)
        encoded.add(msgspec.json.encode(bundle, enc_hook=np.ndarray.tolist))

    assert set(bundle.baselines) == {"takeoff", "cruise"}
    assert len(encoded) == 1
