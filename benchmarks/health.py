"""The fraction of the monitor's CPU time spent on health assessment, for cruise reports.

python -m benchmarks.health
"""

from time import process_time
from unittest.mock import patch

from msgspec import structs

from enginewatch.agent.batch.replay import BATCH_LINES
from enginewatch.agent.batch.simulation import ENGINE_TYPE
from enginewatch.agent.config.settings import Settings
from enginewatch.agent.runtime.gc_tuning import configure_gc
from enginewatch.agent.wiring import create_monitor_factory, load_active_bundles
from enginewatch.models.simulator.fleet import FleetPlan, simulate_fleet
from enginewatch.processors.health import stage
from enginewatch.processors.health.update import update_health
from enginewatch.processors.training.simulated_reports import convert_to_reports


def main() -> None:
    """Print the CPU time per report of the monitor and of its health stage."""
    configure_gc()
    bundle = load_active_bundles(None)[ENGINE_TYPE]
    cruise_only = structs.replace(bundle, baselines={"cruise": bundle.baselines["cruise"]})
    fleet = simulate_fleet(cruise_only, FleetPlan(aircraft=300))
    reports = [report for batch in convert_to_reports(fleet.reports, ENGINE_TYPE) for report in batch]
    monitor, health_durations_s = create_monitor_factory(Settings(), None)(), []

    def run_timed(*arguments: object) -> None:
        started_s = process_time()
        update_health(*arguments)
        health_durations_s.append(process_time() - started_s)

    with patch.object(stage, "update_health", run_timed):
        started_s = process_time()
        for start in range(0, len(reports), BATCH_LINES):
            monitor.step(reports[start : start + BATCH_LINES])
        total_s = process_time() - started_s
    print(
        f"{len(reports):,} twin-engine reports. "
        f"Monitor: {1e6 * total_s / len(reports):.2f} µs each. Features, "
        f"classifier and rules: {1e6 * sum(health_durations_s) / len(reports):.2f} µs, "
        f"{sum(health_durations_s) / total_s:.0%}."
    )


if __name__ == "__main__":
    main()
