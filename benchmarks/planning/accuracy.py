"""Error and coverage of the cycles to zero margin on simulated fleets, through `replay` and `plan`.

Run: python -m benchmarks.planning.accuracy [--generator irregular] [--margin oem] [--fleets 12]
"""

import argparse
import csv
import tempfile
from datetime import timedelta
from pathlib import Path

import msgspec
import numpy as np

from benchmarks.planning.fleets import GENERATORS, HISTORY_DAYS
from enginewatch.processors.health.margin_filter import PROJECTION_SD_C
from enginewatch.processors.schema.messages import Engine, Report
from tests.support.commands import run_command
from tests.support.monitoring import START, TYPE, make_healthy_reports
from tests.support.takeoffs import make_takeoff_reports

# All but `oem` are projected from raw take-offs. `exact` ones follow the built-in thrust curve. `trained`
# ones follow `make_physical_takeoffs`, and `train` fits the bundle. The others have the error that the
# monitor's interval states: `miscalibrated` from a wrong exponent, and `offset` as an unobservable constant.
MARGIN_SOURCES = ("oem", "exact", "trained", "miscalibrated", "offset")
CORNER_K, MEAN_OAT_K = 45 + 273.15, 15 + 273.15
FIRST_SEED = 300  # fleets with lower seeds were seen during development
CRUISE_RESPONSE, FUEL_FLOW_PER_C = 0.8, 0.001
ESTIMATE_COLUMNS = ("cycles_to_zero_margin", "cycles_to_zero_margin_low", "cycles_to_zero_margin_high")


def make_physical_takeoffs(margins_c, random):
    """Return a take-off for each row of `margins_c`, from another law of EGT than the bundle's polynomial.

    The rise of EGT over the inlet is a power of corrected N1, whose exponent is each engine's own.
    """
    count, corner_k, redline_k = len(margins_c), 30 + 273.15, 950 + 273.15
    altitude_ft, mach = random.choice([0, 300, 1200, 2000], count), random.uniform(0.22, 0.28, count)
    lapse_k = 0.0019812 * altitude_ft
    oat_k = 285 - lapse_k + 11 * np.sin(2 * np.pi * np.arange(count) / 365.25) + random.normal(0, 5, count)
    root_theta = np.sqrt(oat_k * (1 + 0.2 * mach**2) / 288.15)
    speed = 1 - random.triangular(0, 0.05, 0.11, count) * (random.random(count) > 0.1)
    rise_k = (redline_k - margins_c - corner_k) * speed[:, None] ** random.normal(1.6, 0.05, 2)
    egt_k = oat_k[:, None] + rise_k * np.minimum(oat_k / (corner_k - lapse_k), 1)[:, None] ** 0.88
    egt_k += (corner_k - np.maximum(corner_k - lapse_k, oat_k))[:, None]
    fuel_flow_kg_h = (4200 * speed**3 * root_theta * (1 - altitude_ft / 30_000))[:, None] * (
        1.06 - margins_c / 1000
    )
    n2_pct = (98 * speed**0.4 * root_theta)[:, None] * (1 + margins_c * 6e-5)
    fuel_flow_kg_h *= random.normal(1, 0.003, (count, 2))
    n2_pct *= random.normal(1, 0.0005, (count, 2))
    return [
        Report(
            aircraft="X-TEST", time=START, phase="takeoff", altitude_ft=float(altitude_ft[n]),
            tat_c=(288.15 * root_theta[n] ** 2 - 273.15).item(), mach=mach[n].item(),
            engines=[
                Engine(
                    k + 1, None, TYPE, "5B3", n1_pct=(95 * speed[n] * root_theta[n]).item(),
                    n1_limit_pct=95 * root_theta[n].item(), egt_c=egt_k[n, k].item() - 273.15,
                    fuel_flow_kg_h=fuel_flow_kg_h[n, k].item(), n2_pct=n2_pct[n, k].item(),
                )
                for k in range(2)
            ],
        )
        for n in range(count)
    ]  # fmt: skip


def make_projected_takeoffs(margins_c, margin_source, random):
    """Return a take-off for each row of `margins_c`, with the error of `margin_source`."""
    if margin_source == "trained":
        return make_physical_takeoffs(margins_c, random)
    error_c, derate_pct = random.normal(0, PROJECTION_SD_C, 2), random.uniform(0, 6, HISTORY_DAYS)
    oat_k = MEAN_OAT_K + 10 * np.sin(2 * np.pi * np.arange(HISTORY_DAYS) / 365.25)
    oat_k += random.normal(0, 4, HISTORY_DAYS)
    warming = np.log(CORNER_K / oat_k)[:, None] / np.log(CORNER_K / MEAN_OAT_K)
    error_c = error_c * {"exact": 0.0, "miscalibrated": warming, "offset": 1.0}[margin_source]
    return make_takeoff_reports(margins_c + error_c, derate_pct=derate_pct, oat_c=oat_k - 273.15)


def make_reports(aircraft, name, margin_source, random):
    """Return the reports of the simulated `aircraft` under `name`, with the margin from `margin_source`."""
    measured_c = aircraft.margin_c[:, :, None] - aircraft.noise_c
    if margin_source == "oem":
        flights = [
            [Report(aircraft=name, time=START, phase="takeoff", engines=[Engine(1), Engine(2)])]
            for _ in range(HISTORY_DAYS)
        ]
        for (report,), margins_c in zip(flights, measured_c[:, :, 0].round(1).tolist(), strict=True):
            for engine, margin_c in zip(report.engines, margins_c, strict=True):
                engine.type, engine.oem_egt_margin_c = TYPE, margin_c
    else:
        takeoffs = make_projected_takeoffs(measured_c[:, :, 0], margin_source, random)
        cruises = make_healthy_reports(HISTORY_DAYS, seed=random.integers(1 << 30), noise_scale=0.5)
        for cruise, losses_c in zip(cruises, (60 - measured_c[:, :, 1]).tolist(), strict=True):
            for engine, loss_c in zip(cruise.engines, losses_c, strict=True):
                engine.egt_c += CRUISE_RESPONSE * loss_c
                engine.fuel_flow_kg_h *= 1 + FUEL_FLOW_PER_C * loss_c
        flights = list(zip(takeoffs, cruises, strict=True))
    reports = []
    for day in np.flatnonzero(aircraft.is_reported).tolist():
        for hour, report in enumerate(flights[day]):
            report.aircraft, report.time = name, START + timedelta(days=day - HISTORY_DAYS, hours=hour)
            for engine, cycles in zip(report.engines, aircraft.cycles[day].tolist(), strict=True):
                engine.serial, engine.cycles = (
                    f"{name}-{engine.position}",
                    cycles if aircraft.has_cycles else None,
                )
            reports.append(report)
    return reports


def run_plan(directory, reports, fleet_text="", replay_options=()):
    """Replay `reports` and plan in `directory`, and return the rows of removals.csv and washes.csv."""
    reports_path, fleet_path = directory / "reports.jsonl", directory / "fleet.toml"
    reports_path.write_bytes(msgspec.json.Encoder().encode_lines(sorted(reports, key=lambda each: each.time)))
    fleet_path.write_text(fleet_text)
    for command in (
        ("replay", reports_path, "--out", directory / "replay", *replay_options),
        ("plan", directory / "replay", "--out", directory / "plan"),
    ):
        result = run_command(*command, "--fleet", fleet_path)
        assert result.returncode == 0, result.stderr
    return [
        list(csv.DictReader((directory / "plan" / name).read_text("utf-8-sig").splitlines()))
        for name in ("removals.csv", "washes.csv")
    ]


def train_bundle(directory, fleet):
    """Train a bundle in `directory` on the first year of `fleet`, and return the options that replay it."""
    random, end_time = np.random.default_rng(0), START - timedelta(days=HISTORY_DAYS // 2)
    reports = [r for n, each in enumerate(fleet) for r in make_reports(each, f"OLD-{n}", "trained", random)]
    history_path = directory / "history.jsonl"
    history_path.write_bytes(msgspec.json.Encoder().encode_lines(r for r in reports if r.time < end_time))
    result = run_command("train", history_path, "--baseline", "physical", "--out", directory / "models")
    assert result.returncode == 0, result.stderr
    return "--models", directory / "models"


def measure_fleet(fleet, margin_source, seed, replay_options):
    """Return the true cycles, the estimate and its bounds for each engine of `fleet`, and the wash counts."""
    random, by_name = np.random.default_rng(seed), {f"SIM-{n}": aircraft for n, aircraft in enumerate(fleet)}
    reports = [r for name, each in by_name.items() for r in make_reports(each, name, margin_source, random)]
    fleet_text = "".join(
        f'[aircraft."{name}"]\ncycles_per_day = {aircraft.cycles_per_day}\n'
        for name, aircraft in by_name.items()
        if not aircraft.has_cycles
    )
    with tempfile.TemporaryDirectory() as directory:
        removals, washes = run_plan(Path(directory), reports, fleet_text, replay_options)
    rows = [
        [by_name[row["aircraft"]].cycles_to_zero_margin[int(row["position"]) - 1]]
        + [float(row[name] or "inf") for name in ESTIMATE_COLUMNS]
        for row in removals
    ]
    return np.array(rows), np.array([len(washes), sum(2 * len(aircraft.wash_days) for aircraft in fleet)])


def format_metrics(rows, wash_counts):
    """Return one line with the metrics of the `rows` and `wash_counts` from `measure_fleet`."""
    truth, estimate, low, high = rows.T
    errors, is_covered = estimate / truth - 1, (low <= truth) & (truth <= high)
    with np.errstate(invalid="ignore"):  # an engine without a forecast counts as a miss of infinite width
        widths = np.nan_to_num((high - low) / estimate, nan=np.inf)
    return (
        f"{len(rows)} engines: median error {np.median(np.abs(errors)):.1%}, bias {np.median(errors):+.1%}, "
        f"coverage {is_covered.mean():.0%}, median width {np.median(widths):.0%}; "
        f"{wash_counts[0]} washes listed of {wash_counts[1]}"
    )


def main():
    """Print the metrics of each fleet and of all fleets."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--generator", choices=GENERATORS, default="irregular")
    parser.add_argument("--margin", choices=MARGIN_SOURCES, default="oem")
    parser.add_argument("--fleets", type=int, default=12)
    parser.add_argument("--aircraft", type=int, default=5)
    options, results = parser.parse_args(), []
    simulate_fleet, replay_options = GENERATORS[options.generator], ()
    with tempfile.TemporaryDirectory() as directory:
        if options.margin == "trained":
            replay_options = train_bundle(Path(directory), simulate_fleet(FIRST_SEED - 1, options.aircraft))
        for seed in range(FIRST_SEED, FIRST_SEED + options.fleets):
            fleet = simulate_fleet(seed, options.aircraft)
            results.append(measure_fleet(fleet, options.margin, seed, replay_options))
            print(f"Fleet {seed},", format_metrics(*results[-1]), flush=True)
    rows, wash_counts = zip(*results, strict=True)
    print("All,", format_metrics(np.vstack(rows), sum(wash_counts)))


if __name__ == "__main__":
    main()
