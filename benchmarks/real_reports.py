"""Monitor accuracy on real reports: python -m benchmarks.real_reports ../shared"""

import sys
from pathlib import Path

from tests.support import real_reports
from tests.support.monitoring import create_monitor, filter_warning_alerts


def main() -> None:
    """Print the expected-EGT error, the warning count and the detections of injected turbine faults."""
    fleet = real_reports.read_reports_by_aircraft(Path(sys.argv[1]))
    errors_c = real_reports.compute_expected_egt_errors_c(fleet)
    rmse_c = real_reports.compute_rmse(errors_c)
    print(f"egt_expected_c, leave-one-aircraft-out: RMSE {rmse_c:.2f} °C of {len(errors_c)}")
    reports = [report for aircraft_reports in fleet.values() for report in aircraft_reports]
    warning_count = len(filter_warning_alerts(create_monitor().step(reports).alerts))
    print(f"{warning_count} warnings in {len(reports)} reports, with the built-in bundle")
    print(f"{real_reports.count_held_out_warnings(fleet)} warnings, leave-one-aircraft-out")
    for label, bundles in (("the built-in bundle", None), ("no bundle", {})):
        counts = real_reports.count_warnings_by_family(
            real_reports.read_all_reports(Path(sys.argv[1])), bundles
        )
        print(f"(warnings, reports) by family, with {label}: {counts}")
    for aircraft, aircraft_reports in fleet.items():
        for position in (1, 2) if len(real_reports.list_cruise_times(aircraft_reports)) >= 15 else ():
            detections = real_reports.run_turbine_fault_trial(aircraft_reports, position)
            print(f"Turbine fault on {aircraft} engine {position}: (position, cause, reports) {detections}")


if __name__ == "__main__":
    main()
