"""Worker start-up time, and recovery time after a worker with a large fleet is killed."""

import time

from tests.support.deployment import open_temporary_deployment
from tests.support.traffic import make_fleet_lines, write_lines

ENGINE_COUNT, ENGINES_PER_AIRCRAFT = 100_000, 2


def benchmark_restore() -> None:
    """Measure the restore for a short and a long history."""
    for reports_per_aircraft in (2, 20):  # restore time should not depend on history length
        measure_restore(ENGINE_COUNT, reports_per_aircraft)


def measure_restore(engine_count: int, reports_per_aircraft: int) -> None:
    """Print recovery time and memory for `engine_count` engines after `reports_per_aircraft` reports."""
    aircraft_count = engine_count // ENGINES_PER_AIRCRAFT
    with open_temporary_deployment() as deployment:
        path = deployment.directory / "fleet.jsonl"
        started_s = time.monotonic()
        first_worker = deployment.start_worker().wait_until_healthy()
        print(
            f"A first worker is healthy in {time.monotonic() - started_s:.1f} s, "
            f"{first_worker.get_cpu_s():.1f} s of CPU"
        )
        deployment.publish_files(
            write_lines(path, make_fleet_lines(aircraft_count, range(reports_per_aircraft)))
        )
        running_bytes = deployment.wait_until_drained(timeout_s=3600)
        first_worker.kill()

        deployment.publish_files(
            write_lines(path, make_fleet_lines(min(aircraft_count, 100), [reports_per_aircraft]))
        )
        second_worker = deployment.start_worker()
        started_s = time.monotonic()
        restoring_bytes = deployment.wait_until_drained(timeout_s=600)
        scored_s = time.monotonic() - started_s
        restored_s = second_worker.get_metric("enginewatch_restore_duration_seconds_sum", stage="monitor")

    print(f"{engine_count:,} engines with {reports_per_aircraft} reports each, after kill -9 of their worker")
    print(f"  from assignment to reading again: {restored_s:.1f} s")
    print(f"  from process start to new scores, with the dead worker's session timeout: {scored_s:.1f} s")
    print(f"  memory: {restoring_bytes / 1e6:,.0f} MB restoring, {running_bytes / 1e6:,.0f} MB under load")
