"""`simulate sweep`: a mission's peak EGT over a grid of ambient temperature and wear, against a limit."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from enginewatch.agent.aesim import figures
from enginewatch.agent.aesim.missions import collect_warnings, override_engine
from enginewatch.agent.config.settings import Settings
from enginewatch.agent.evaluation.results import Cell, Column, Plot, Table, write_results
from enginewatch.errors import UserError
from enginewatch.models.aesim.metadata import ModelMetadata
from enginewatch.models.aesim.record import AMBIENT_C, EGT, EngineRecord, compute_running_mask
from enginewatch.models.aesim.simulator import Simulator
from enginewatch.models.engine_types import resolve_type_settings
from enginewatch.models.physics.atmosphere import Floats

AMBIENT_GRID_C = np.arange(-20.0, 61.0, 5.0)
WEAR_GRID_SIZE, DRAW_COUNT = 5, 10
CYCLES_COLUMN = Column("cycles", "Cycles", ",.0f")
GRID_COLUMNS = (
    CYCLES_COLUMN,
    Column("ambient_c", "Ambient, °C", ".0f"),
    Column("peak_egt_c", "Peak EGT, °C", ".0f"),
    Column("under_limit_c", "Limit minus peak, °C", "z.0f"),
    Column("within_training", "In training range"),
)
CROSSING_COLUMNS = (
    CYCLES_COLUMN,
    Column("limit_reached_at_c", "Limit reached at, °C", "z.1f"),
    Column("note", "Note"),
)


def get_egt_limit_c(metadata: ModelMetadata, settings: Settings) -> float:
    """Return the take-off EGT limit in `settings` for `metadata.engine_type`; raise UserError if unset."""
    engine_type = metadata.engine_type
    if engine_type and (
        limit_c := resolve_type_settings(engine_type, settings.monitor.types).limits.egt_takeoff_c
    ):
        return limit_c
    raise UserError(f"No take-off EGT limit is set for {engine_type or 'untyped engines'}: specify --limit-c")


def write_sweep(
    simulator: Simulator,
    record: EngineRecord,
    cycle_counts: Sequence[float],
    limit_c: float,
    seed: int,
    output_directory: Path,
    input_path: Path,
) -> None:
    """Run `simulator` with `seed` on `record` for each of `cycle_counts` and each ambient temperature.

    Write the peak EGT and its crossing of `limit_c` to `output_directory`, never overwriting `input_path`.
    Empty `cycle_counts` selects WEAR_GRID_SIZE values across the training range.
    """
    metadata, is_running = simulator.metadata, compute_running_mask(record.mission)
    if "egt_c" not in metadata.output_channels or not is_running.any():
        raise UserError("A sweep requires a model trained on egt_c, and a mission with the engine running")
    if not cycle_counts and metadata.cycle_range:
        cycle_counts = np.linspace(*metadata.cycle_range, WEAR_GRID_SIZE).round().tolist()
    variants = [override_engine(record, None, cycles, metadata) for cycles in sorted(set(cycle_counts))]
    variants = variants or [record]
    peaks_c = np.empty((len(variants), len(AMBIENT_GRID_C)))
    is_in_range = np.empty(peaks_c.shape, bool)
    for row, column in np.ndindex(peaks_c.shape):
        case = variants[row].shift_ambient_temperature(AMBIENT_GRID_C[column] - record.mission[0, AMBIENT_C])
        egt_c = simulator.generate_draws(case, np.random.default_rng(seed), DRAW_COUNT)[:, is_running, EGT]
        peaks_c[row, column] = egt_c.max(axis=1).mean()
        peak_index = egt_c.mean(axis=0).argmax()
        is_out_of_range = metadata.find_out_of_range_inputs(case.mission)[is_running][peak_index]
        is_in_range[row, column] = not is_out_of_range.any() and abs(metadata.compute_wear(case)) <= 1

    grid_rows: list[list[Cell]] = [
        [
            variants[row].cycles,
            float(AMBIENT_GRID_C[column]),
            peak_c,
            limit_c - peak_c,
            "yes" if is_in_range[row, column] else "no",
        ]
        for (row, column), peak_c in np.ndenumerate(peaks_c)
    ]
    crossing_rows = [
        [variant.cycles, *_find_limit_crossing(peaks_c[row], is_in_range[row], limit_c)]
        for row, variant in enumerate(variants)
    ]
    notes = [
        f"Engine {record.engine_key}, against a limit of {limit_c:g} °C. Ambient temperature is the value at "
        "the mission's start; the same offset applies to the whole mission.",
        "The throttle is unchanged, so this is not the EGT margin at full thrust.",
    ]
    if not metadata.cycle_range:
        notes.append("The model has no range of engine cycles, so only temperature is swept.")
    notes += collect_warnings([record], metadata)
    labels = [
        f"{variant.cycles:,.0f} cycles" if variant.cycles is not None else record.engine_key
        for variant in variants
    ]
    sections: list[Table | Plot] = [
        Table("limit", "Ambient temperature at the limit", CROSSING_COLUMNS, crossing_rows),
        Plot("sweep", "Peak EGT", figures.plot_sweep(AMBIENT_GRID_C, labels, peaks_c, is_in_range, limit_c)),
        Table("cases", "All cases", GRID_COLUMNS, grid_rows),
    ]
    write_results(output_directory, "EGT against ambient temperature and wear", notes, sections, [input_path])


def _find_limit_crossing(peaks_c: Floats, is_in_range: Floats, limit_c: float) -> list[Cell]:
    """Return the ambient temperature at which `peaks_c` first reaches `limit_c`, or None, and a note."""
    exceeding_indexes = np.flatnonzero(peaks_c >= limit_c)
    if not len(exceeding_indexes):
        return [None, f"not reached by {AMBIENT_GRID_C[-1]:g} °C"]
    if exceeding_indexes[0] == 0:
        return [None, f"already passed at {AMBIENT_GRID_C[0]:g} °C"]
    bracket = slice(exceeding_indexes[0] - 1, exceeding_indexes[0] + 1)
    ambient_c = float(np.interp(limit_c, peaks_c[bracket], AMBIENT_GRID_C[bracket]))
    return [ambient_c, "within training" if is_in_range[bracket].all() else "extrapolated"]
