"""The documented accuracy on fleets that the project did not simulate."""

from tests.support import benchmark_fleets


def test_gas_path_faults_are_found_and_named_on_held_out_aircraft(shared):
    (metrics,) = benchmark_fleets.score_gas_path(shared, 6, ["held out"]).values()

    assert metrics["missed_pct"] <= 25
    assert metrics["missed_large_pct"] <= 5
    assert metrics["false_per_1000"] <= 1
    assert metrics["component_first_pct"] >= 95
    assert metrics["confidently_wrong_cause_pct"] <= 1.5
    assert metrics["washes_alerted_pct"] <= 5


def test_washes_and_shop_visits_of_another_engine_are_recognised(shared):
    counts = benchmark_fleets.score_phm(shared, "X-102", "X-101")

    assert counts["wash_recognised"] >= 0.9 * counts["wash"]
    assert counts["wash_invented"] <= 1
    assert counts["shop_visit_recognised"] == counts["shop_visit"]
    assert counts["warnings"] <= 0.5 * counts["reports"] / 1000


def test_large_gas_path_faults_are_found_without_a_bundle(shared):
    compute_lines = benchmark_fleets.compute_untrained_alert_lines

    metrics = benchmark_fleets.score_gas_path(shared, 6, ["held out"], compute_lines)["held out"]

    assert metrics["missed_large_pct"] <= 1.6
    assert metrics["false_per_1000"] <= 1
    assert metrics["cause_first_pct"] >= 95
