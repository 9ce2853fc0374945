"""Wash recoveries and the EGT forecast on one engine of ../shared/phm2025, with a bundle from the other.

Run: python -m benchmarks.planning.phm [--engine X-102]. No event is recorded.
"""

import argparse
import csv
import dataclasses
import tempfile
from datetime import datetime
from pathlib import Path

import msgspec
import numpy as np
from scipy.stats import theilslopes

from benchmarks.planning.accuracy import run_plan
from enginewatch.agent.config.settings import Settings
from enginewatch.agent.desk.histories import list_stored_engines, load_history
from enginewatch.agent.desk.sources import open_source
from enginewatch.models.forecast.model import assess_engine, learn_type_model
from enginewatch.processors.schema.fleet import Fleet
from enginewatch.processors.schema.units import DAY_S
from tests.conftest import SHARED
from tests.support.benchmark_fleets import read_reports
from tests.support.commands import run_command

# The data has ten cycles a day.
FORECAST_DAYS, LINE_DAYS, FIT_DAYS, ORIGIN_STEP_DAYS, FIRST_ORIGIN_DAYS = 100, 50, 40, 25, 150


def parse_day(text):
    """Return the days from 1970-01-01 to the date at the start of `text`."""
    return datetime.fromisoformat(f"{text[:10]}T00:00Z").timestamp() // DAY_S


def extrapolate_line(day, values_c, first_day, last_day, target_day):
    """Return the value at `target_day` of a robust line through `values_c` from `first_day` to `last_day`."""
    is_used = (day >= first_day) & (day <= last_day) & np.isfinite(values_c)
    line = theilslopes(values_c[is_used], day[is_used] - target_day, method="joint")
    return line.intercept


def compare_washes(history, washes, events):
    """Return the listed recovery minus the before-and-after fit, in each phase, for each wash of `events`."""
    differences_c = []
    for day in (day for day, kind in events if kind == "wash"):
        first_day = max([day - FIT_DAYS, *(other + 1 for other, _ in events if other < day)])
        last_day = min([day + FIT_DAYS, *(other - 1 for other, _ in events if other > day)])
        listed_c = [float(row["egt_recovered_c"]) for row in washes if abs(parse_day(row["date"]) - day) <= 3]
        differences_c.append(
            [
                (listed_c or [np.nan])[0]
                - extrapolate_line(history.day, values_c, first_day, day - 1, day)
                + extrapolate_line(history.day, values_c, day + 1, last_day, day)
                for values_c in (history.takeoff_deviation_c, history.cruise_deviation_c)
            ]
        )
    return np.array(differences_c)


def compare_forecasts(history, events):
    """Return the errors of the model and of the line from each origin with no shop visit in its window."""
    day, cruise_c, errors_c = history.day, history.cruise_deviation_c, []
    arrays = {
        name: value for name, value in dataclasses.asdict(history).items() if isinstance(value, np.ndarray)
    }
    for origin in np.arange(day[0] + FIRST_ORIGIN_DAYS, day[-1] - FORECAST_DAYS, ORIGIN_STEP_DAYS):
        target = origin + FORECAST_DAYS
        if any(kind != "wash" and origin - LINE_DAYS < other <= target + 2 for other, kind in events):
            continue
        past = dataclasses.replace(
            history,
            **{name: values[day <= origin] for name, values in arrays.items()},
            events=[event for event in history.events if event.day <= origin],
        )
        forecasts_c = (
            assess_engine(past, learn_type_model([past])).cruise_deviation_forecast_c,
            extrapolate_line(day, cruise_c, origin - LINE_DAYS, origin, target),
        )
        errors_c.append(np.subtract(forecasts_c, np.nanmedian(cruise_c[np.abs(day - target) <= 2])))
    return np.array(errors_c)


def main():
    """Print the results for the engine that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", choices=("X-101", "X-102"), default="X-102")
    parser.add_argument("--shared", type=Path, default=SHARED)
    options = parser.parse_args()
    reports = read_reports(options.shared / "phm2025/reports.jsonl.gz")
    with (options.shared / "phm2025/events.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["aircraft"] == options.engine]
    events = [(parse_day(row["start"]), row["event"]) for row in rows]
    with tempfile.TemporaryDirectory() as name:
        directory, training = Path(name), [report for report in reports if report.aircraft != options.engine]
        (directory / "history.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(training))
        result = run_command(
            "train", directory / "history.jsonl", "--baseline", "physical", "--out", directory / "models"
        )
        assert result.returncode == 0, result.stderr
        replayed = [report for report in reports if report.aircraft == options.engine]
        _, washes = run_plan(directory, replayed, replay_options=("--models", directory / "models"))
        with (
            open_source(str(directory / "replay"), Settings()) as database,
            database.open_connection() as connection,
        ):
            history = load_history(connection, Fleet(), list_stored_engines(connection)[0], {})
    differences_c, errors_c = compare_washes(history, washes, events), compare_forecasts(history, events)
    found_count = np.isfinite(differences_c[:, 0]).sum()
    print(f"{found_count} of {len(differences_c)} washes found, and {len(washes) - found_count} invented")
    print(
        "Largest difference from a before-and-after fit: {:.1f} °C at take-off, {:.1f} °C in cruise".format(
            *np.nanmax(np.abs(differences_c), axis=0)
        )
    )
    print(f"Cruise EGT 1,000 cycles ahead, from {len(errors_c)} origins:")
    print("RMSE {:.1f} °C, against {:.1f} °C for the line".format(*np.sqrt(np.mean(errors_c**2, axis=0))))


if __name__ == "__main__":
    main()
