"""`simulate evaluate`: compares a simulator with gradient boosting on held-out records."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

import numpy as np

from enginewatch.agent.aesim import figures
from enginewatch.agent.aesim.missions import check_engine_types, collect_warnings
from enginewatch.agent.aesim.recordings import FlightBuilder, ResampledFlight, read_flights
from enginewatch.agent.config.settings import Settings
from enginewatch.agent.evaluation.results import Cell, Column, Plot, Table, write_results
from enginewatch.agent.presentation.formatting import format_count, replace_unprintable
from enginewatch.agent.readers.terminal import ProgressDisplay
from enginewatch.errors import UserError
from enginewatch.models.aesim import gap_evaluation, similarity_metrics
from enginewatch.models.aesim.baseline import BoostingBaseline
from enginewatch.models.aesim.gap_filling import predict_engines
from enginewatch.models.aesim.metrics import (
    RecordPrediction,
    compute_error_metrics,
    compute_seam_metrics,
    predict_flight,
)
from enginewatch.models.aesim.noise import BAND_COVERAGE_PCT
from enginewatch.models.aesim.record import OUTPUT_CHANNELS, EngineRecord, compute_running_mask
from enginewatch.models.aesim.record_store import RowFile, StoredRecord, store_record
from enginewatch.models.aesim.simulator import Simulator

READING_COLUMN, SOURCE_COLUMN = Column("reading", "Reading"), Column("source", "Source")
ERROR_COLUMNS = (
    READING_COLUMN,
    Column("seconds", "Seconds"),
    Column("aesim_rmse", "AESim RMSE", ".2f"),
    Column("boosting_rmse", "Boosting RMSE", ".2f"),
    Column("aesim_bias", "AESim bias", "+z.2f"),
    Column("band_coverage", f"{BAND_COVERAGE_PCT}% band coverage", ".1%"),
    Column("band_width", "Band width", ".2f"),
)
SEAM_COLUMNS = (
    READING_COLUMN,
    SOURCE_COLUMN,
    Column("at_seams", "At seams", ".3f"),
    Column("elsewhere", "Elsewhere", ".3f"),
)
SIMILARITY_COLUMNS = (
    SOURCE_COLUMN,
    Column("wasserstein", "Distribution: Wasserstein distance", ".2f"),
    Column("spectrum_db", "Spectrum: RMS difference, dB", ".1f"),
    Column("classifier_auc", "Classifier AUC", ".2f"),
    Column("nearest_median", "Nearest training window: median", ".4f"),
    Column("nearest_least", "minimum", ".4f"),
)
GAP_COLUMNS = (
    Column("phase", "Phase"),
    Column("gaps", "Gaps", "d"),
    *(Column(key, label, ".2f") for key, label in gap_evaluation.METHOD_LABELS.items()),
)


class HeldOutFlight(NamedTuple):
    """A flight, and those of its records that are evaluated."""

    flight: ResampledFlight
    records: list[EngineRecord]


def write_evaluation(
    simulator: Simulator,
    paths: Sequence[Path],
    settings: Settings,
    channels: Sequence[str],
    seed: int,
    output_directory: Path,
) -> None:
    """Evaluate `channels` of `simulator` with `seed`, and write the tables and plots to `output_directory`.

    `paths`, read with `settings`, must contain both training records, for the baseline, and held-out records.
    Empty `channels` selects all.
    """
    metadata = simulator.metadata
    if unknown_channels := set(channels) - set(metadata.output_channels):
        raise UserError(
            replace_unprintable(
                f"Unknown --reading {min(unknown_channels)}. "
                f"Valid values: {', '.join(metadata.output_channels)}"
            )
        )
    channels = [channel for channel in figures.list_channels(metadata) if channel in channels or not channels]
    with TemporaryFile() as file:
        with read_flights(paths, settings) as spool:
            flights = FlightBuilder(settings, metadata.throttle_channel).build_flights(spool)
            training_records, held_out_flights = _split_flights(
                flights, set(metadata.record_ids), RowFile(file)
            )
        check_engine_types([flight for flight, _ in held_out_flights], metadata)
        notes, sections = _build_results(simulator, training_records, held_out_flights, channels, seed)
    write_results(output_directory, "AESim on held-out flights", notes, sections, paths)


def _build_results(
    simulator: Simulator,
    training_records: Sequence[StoredRecord],
    held_out_flights: Sequence[HeldOutFlight],
    channel_names: Sequence[str],
    seed: int,
) -> tuple[list[str], list[Table | Plot]]:
    """Return the notes and sections of the evaluation of `channel_names`."""
    metadata, rng, predictions = simulator.metadata, np.random.default_rng(seed), []
    channels = [(figures.CHANNEL_LABELS[name], OUTPUT_CHANNELS.index(name)) for name in channel_names]
    baseline = BoostingBaseline(training_records, metadata, [index for _, index in channels])
    with closing(ProgressDisplay()) as progress:
        for number, (_, records) in enumerate(held_out_flights, 1):
            progress.show_status(f"Simulating held-out flight {number:,} of {len(held_out_flights):,}")
            predictions += predict_flight(records, simulator, baseline, rng)

    held_out_records = [prediction.record for prediction in predictions]
    notes = [
        f"Held out: {format_count(len(held_out_records), 'record')} (one engine on one flight). "
        f"AESim was trained for {format_count(metadata.step_count, 'step')} "
        f"on {len(metadata.record_ids):,}, and boosting on {len(training_records):,}.",
        *collect_warnings(held_out_records, metadata),
    ]
    training_flight_ids = {record.header.flight_id for record in training_records}
    if any(record.flight_id in training_flight_ids for record in held_out_records):
        notes.append(
            "Sister engines on the same flight are in the training data, so these results do not apply to "
            "other missions."
        )
    groups = {"": predictions}
    trained = [
        prediction for prediction in predictions if prediction.record.engine_key in metadata.engine_keys
    ]
    if 0 < len(trained) < len(predictions):
        groups[", trained engines"] = trained
    error_rows: list[list[Cell]] = [
        [label, subset + suffix, *metrics]
        for label, index in channels
        for suffix, group in groups.items()
        for subset, metrics in compute_error_metrics(group, index).items()
    ]
    seam_rows: list[list[Cell]] = [
        [label, source, *metrics]
        for label, index in channels
        for source, metrics in compute_seam_metrics(predictions, index).items()
    ]
    example = predictions[0]
    sections: list[Table | Plot] = [
        Table(
            "errors", "Error of the mean, and band coverage", ERROR_COLUMNS, error_rows,
            "The running rows exclude the seconds in which the engine is off, starting or stopping.",
        ),
        Plot(
            "flight", replace_unprintable(example.record.record_id),
            figures.plot_bands(example.record, {"AESim": example.band}, metadata), figures.BAND_CAPTION,
        ),
        Table(
            "seams", "Mean absolute 1 s difference", SEAM_COLUMNS, seam_rows,
            "A seam is the 21 differences across the overlap of two generated windows. Recorded flights have "
            "no seams, and are the reference for the same seconds.",
        ),
        *_build_similarity_sections(predictions, training_records, *channels[0]),
    ]  # fmt: skip
    if "egt_c" in channel_names:
        sections.append(_build_gap_table(simulator, held_out_flights))
    return notes, sections


def _split_flights(
    flights: Iterable[ResampledFlight], training_ids: set[str], rows: RowFile
) -> tuple[list[StoredRecord], list[HeldOutFlight]]:
    """Store the records of `flights` that are in `training_ids` in `rows`; return them and the others.

    Records without readings are dropped.
    """
    training_records, held_out_flights = [], []
    for flight in flights:
        records = [
            record
            for record in flight.records
            if np.isfinite(record.valid_readings[compute_running_mask(record.mission)]).any()
        ]
        training_records += [
            store_record(record, rows) for record in records if record.record_id in training_ids
        ]
        if held_out_records := [record for record in records if record.record_id not in training_ids]:
            held_out_flights.append(HeldOutFlight(flight, held_out_records))
    if not held_out_flights:
        raise UserError(
            "The input has no held-out records: add flights or engines with readings, not used in training"
        )
    if not training_records:
        raise UserError("The input has no training records: add the model's training files for the baseline")
    return training_records, held_out_flights


def _build_similarity_sections(
    predictions: Sequence[RecordPrediction],
    training_records: Sequence[StoredRecord],
    channel_label: str,
    channel_index: int,
) -> list[Table | Plot]:
    windows_by_source, flight_indexes = similarity_metrics.extract_aligned_windows(predictions, channel_index)
    training_windows = similarity_metrics.extract_training_windows(training_records, channel_index)
    if len(flight_indexes) < similarity_metrics.MIN_WINDOW_COUNT or not len(training_windows):
        return []
    recorded = windows_by_source["recorded"]
    rows, distances_by_source, samples_by_source = list[list[Cell]](), {}, {}
    for source, windows in windows_by_source.items():
        metrics = (
            [None] * 3
            if windows is recorded
            else similarity_metrics.compute_similarity_metrics(recorded, windows, flight_indexes)
        )
        distances = similarity_metrics.compute_nearest_distances(windows, training_windows)
        rows.append([source, *metrics, float(np.median(distances)), float(distances.min())])
        distances_by_source[source] = distances
        spectrum = similarity_metrics.compute_median_spectrum(windows)
        samples_by_source[source] = windows.ravel(), np.diff(windows).ravel(), spectrum
    distribution_figure = figures.plot_distributions(channel_label, samples_by_source)
    distance_figure = figures.plot_nearest_distances(distances_by_source)
    return [
        Table(
            "likeness", f"Similarity to the recordings: {channel_label}", SIMILARITY_COLUMNS, rows,
            "On complete windows with the engine running. An AUC of 0.5 means that generated and recorded "
            "windows are indistinguishable, and 1 that they are fully separable. A source that is nearer to "
            "the training windows than the held-out recordings are may have memorised them.",
        ),
        Plot("distribution", "Distribution and spectrum", distribution_figure),
        Plot("nearest", "Distance to the nearest training window", distance_figure),
    ]  # fmt: skip


def _build_gap_table(simulator: Simulator, held_out_flights: Sequence[HeldOutFlight]) -> Table:
    gaps = [
        gap
        for flight, records in held_out_flights
        for engine, sisters in predict_engines(simulator, flight.records)
        if any(engine.record is record for record in records)
        for gap in gap_evaluation.evaluate_gaps(simulator, engine, sisters)
    ]
    rows: list[list[Cell]] = [
        [phase_name, gap_count, *rmse_c]
        for phase_name, (gap_count, rmse_c) in gap_evaluation.summarize_gaps(gaps).items()
    ]
    note = f"One engine's readings are masked in each {gap_evaluation.GAP_S} s of climb and descent in turn."
    return Table("gaps", "Gap filling: RMSE of EGT, °C", GAP_COLUMNS, rows, note)
