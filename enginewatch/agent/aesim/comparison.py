"""`simulate compare`: two engines, or two wear states, on one mission."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from enginewatch.agent.aesim import figures
from enginewatch.agent.aesim.missions import collect_warnings, override_engine
from enginewatch.agent.evaluation.results import Cell, Column, Plot, Table, write_results
from enginewatch.errors import UserError
from enginewatch.models.aesim.record import (
    OUTPUT_CHANNELS,
    PHASES,
    EngineRecord,
    classify_phases,
    compute_running_mask,
)
from enginewatch.models.aesim.simulator import Simulator, compute_prediction_band

DRAW_COUNT = 40
COMPARISON_COLUMNS = (
    Column("reading", "Reading"),
    Column("phase", "Phase"),
    Column("a", "A", ".1f"),
    Column("b", "B", ".1f"),
    Column("b_less_a", "B minus A", "+z.1f"),
)


def write_comparison(
    simulator: Simulator,
    record: EngineRecord,
    engine_labels: Sequence[str],
    cycle_counts: Sequence[float],
    seed: int,
    output_directory: Path,
    input_path: Path,
) -> None:
    """Run `simulator` with `seed` on two variants of `record`, and write the results to `output_directory`.

    Variant A takes the first of `engine_labels` and `cycle_counts`, and variant B the last. `input_path` is
    protected from being overwritten.
    """
    if max(len(engine_labels), len(cycle_counts)) != 2:
        raise UserError("Specify --engine twice, or --cycles twice, or both")
    metadata = simulator.metadata
    variants = [
        override_engine(
            record,
            engine_labels[index] if engine_labels else None,
            cycle_counts[index] if cycle_counts else None,
            metadata,
        )
        for index in (0, -1)
    ]
    variant_labels = [
        f"{letter}: {variant.engine_key}" + (f" at {cycles:,.0f} cycles" if cycles is not None else "")
        for letter, variant in zip("AB", variants, strict=True)
        for cycles in [metadata.get_cycles(variant)]
    ]
    # Both variants use the same seed, so that the noise cancels in their difference.
    bands = [
        compute_prediction_band(simulator.generate_draws(variant, np.random.default_rng(seed), DRAW_COUNT))
        for variant in variants
    ]
    is_running, phases = compute_running_mask(record.mission), classify_phases(record.mission)
    if not is_running.any():
        raise UserError(f"The mission in {input_path} has no period of running outside starts and stops")
    masks = {"whole flight": is_running}
    masks |= {name: is_running & (phases == phase) for phase, name in enumerate(PHASES)}
    rows: list[list[Cell]] = []
    for channel in figures.list_channels(metadata):
        mean_a, mean_b = (band.mean[:, OUTPUT_CHANNELS.index(channel)] for band in bands)
        pairs = {
            name: (mean_a[mask].mean(), mean_b[mask].mean()) for name, mask in masks.items() if mask.any()
        }
        pairs["peak"] = mean_a[is_running].max(), mean_b[is_running].max()
        rows += [[figures.CHANNEL_LABELS[channel], name, a, b, b - a] for name, (a, b) in pairs.items()]
    figure = figures.plot_bands(record, dict(zip(variant_labels, bands, strict=True)), metadata)
    sections: list[Table | Plot] = [
        Table("comparison", "Mean readings", COMPARISON_COLUMNS, rows, "Starts and stops are excluded."),
        Plot("flight", "Time series", figure, figures.BAND_CAPTION),
    ]
    notes = [*variant_labels, *collect_warnings(variants, metadata)]
    write_results(output_directory, "Two engines on one mission", notes, sections, [input_path])
