"""`simulate train`: runs training steps until a deadline, with progress output and checkpoints."""

import shutil
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from math import inf
from pathlib import Path
from tempfile import TemporaryFile
from time import monotonic

import jax
import numpy as np

from enginewatch.agent.aesim.recordings import FlightBuilder, normalize_engine_key, print_notice, read_flights
from enginewatch.agent.config.settings import Settings
from enginewatch.agent.presentation.formatting import format_count, replace_unprintable
from enginewatch.agent.readers.terminal import ProgressDisplay
from enginewatch.errors import UserError
from enginewatch.models.aesim import storage
from enginewatch.models.aesim.dataset import TrainingSamples
from enginewatch.models.aesim.metadata import ThrottleChannel
from enginewatch.models.aesim.record_store import RowFile, StoredRecord, store_record
from enginewatch.models.aesim.training import RESPONSE_ONLY_STEP_COUNT, Trainer
from enginewatch.models.type_names import get_family
from enginewatch.processors.schema.messages import Frame

CHECKPOINT_INTERVAL_S = 60.0
CHECKPOINT_FLIGHT_COUNT = 2  # A checkpoint is calibrated on fewer flights than the final model, to save time.
IN_PROGRESS_DIRECTORY = ".in-progress"
# Estimated durations, as multiples of the first step's duration, which is a measure of CPU speed.
GAN_COMPILATION_FACTOR, SHUTDOWN_FACTOR = 5.0, 0.8
CALIBRATION_FACTOR = 0.015  # for each engine hour


@dataclass(frozen=True)
class TrainingOptions:
    """The options of `simulate train`."""

    deadline_s: float = inf  # a `time.monotonic()` value
    max_step_count: float = inf
    seed: int = 0
    resume: bool = False
    engine_type: str | None = None
    excluded_engines: Sequence[str] = ()


def train_model(
    paths: Sequence[Path], settings: Settings, options: TrainingOptions, output_directory: Path
) -> None:
    """Train with `options` on the flights in `paths`, read with `settings`; save to `output_directory`.

    A model already in `output_directory` is replaced only on success. Until then, periodic checkpoints go to
    its subdirectory IN_PROGRESS_DIRECTORY.
    """
    output_directory.mkdir(parents=True, exist_ok=True)
    in_progress_directory = output_directory / IN_PROGRESS_DIRECTORY
    with TemporaryFile() as record_file, TemporaryFile() as sample_file:
        throttle_channel, candidates = _store_records(paths, settings, RowFile(record_file))
        engine_type, records = _select_records(candidates, options)
        samples = TrainingSamples(records, RowFile(sample_file))
        metadata = samples.statistics.build_metadata(engine_type, throttle_channel, options.seed)
        if options.resume:
            was_interrupted = storage.has_model(in_progress_directory) and storage.has_same_training_data(
                metadata, in_progress_directory
            )
            resume_directory = in_progress_directory if was_interrupted else output_directory
            trainer = storage.restore_trainer(samples, metadata, resume_directory)
            print_notice(f"Resuming after step {trainer.step_count:,}, from {resume_directory}.")
        else:
            trainer = Trainer(samples, metadata)
        flight_count = len({record.header.flight_id for record in records})
        print_notice(
            f"Training on {', '.join(trainer.metadata.output_channels)} from "
            f"{format_count(flight_count, 'flight')} of {format_count(len(metadata.engine_keys), 'engine')}, "
            f"{sum(record.row_count for record in records) / 3600:,.1f} engine hours, "
            f"on the {jax.default_backend()}."
        )
        _run_steps(
            trainer,
            options,
            in_progress_directory if storage.has_model(output_directory) else output_directory,
        )
        storage.save_model(trainer, trainer.build_simulator(), output_directory)
    if storage.has_model(in_progress_directory):
        shutil.rmtree(in_progress_directory)
    if monotonic() > options.deadline_s:
        print_notice("Training exceeded --minutes: reading the input and the first step cannot be shortened.")
    if trainer.step_count <= RESPONSE_ONLY_STEP_COUNT:
        print_notice(
            f"Only the mean response was trained: generators start after step {RESPONSE_ONLY_STEP_COUNT}. "
            "Continue with --resume."
        )
    if not metadata.calibration_flight_ids:
        print_notice(
            "No flight could be reserved for calibration, so the band will be too narrow on new missions."
        )
    print(
        replace_unprintable(
            f"Trained for {format_count(trainer.step_count, 'step')}, and saved in {output_directory}"
        )
    )


def _store_records(
    paths: Sequence[Path], settings: Settings, rows: RowFile
) -> tuple[ThrottleChannel, list[tuple[str | None, StoredRecord]]]:
    """Write the records in `paths` to `rows`. Return the throttle channel, and each one with its family."""
    throttle_channel: ThrottleChannel = "n2_pct"

    def detect_throttle(frame: Frame) -> None:
        nonlocal throttle_channel
        throttles = (engine.throttle_deg for engine in frame.engines if engine.throttle_deg is not None)
        if any(np.isfinite(np.asarray(samples, float)).any() for samples in throttles):
            throttle_channel = "throttle_deg"

    with read_flights(paths, settings, detect_throttle) as spool:
        if throttle_channel == "n2_pct":
            print_notice(
                "The input has no throttle_deg, so n2_pct replaces it. Missions must also provide n2_pct."
            )
        return throttle_channel, [
            (_resolve_family(engine.type), store_record(record, rows))
            for flight in FlightBuilder(settings, throttle_channel, allow_n1_fallback=True).build_flights(
                spool
            )
            for engine, record in zip(flight.engines, flight.records, strict=True)
        ]


def _select_records(
    candidates: Sequence[tuple[str | None, StoredRecord]], options: TrainingOptions
) -> tuple[str | None, list[StoredRecord]]:
    """Return one engine family of `candidates`, and its records except those that `options` excludes."""
    excluded_keys = set(map(normalize_engine_key, options.excluded_engines))
    if unknown_keys := excluded_keys - {record.header.engine_key for _, record in candidates}:
        raise UserError(
            replace_unprintable(f"--leave-out {min(unknown_keys)} matches no engine in the input")
        )
    candidates = [
        (family, record) for family, record in candidates if record.header.engine_key not in excluded_keys
    ]
    if not candidates:
        raise UserError("--leave-out excludes every engine in the input")
    family_counts = Counter(family for family, _ in candidates)
    selected_family = _resolve_family(options.engine_type) or family_counts.most_common(1)[0][0]
    family_names = ", ".join(family or "no type" for family in family_counts)
    if selected_family not in family_counts:
        raise UserError(
            replace_unprintable(
                f"--type {options.engine_type} matches no engine. The input contains {family_names}"
            )
        )
    if len(family_counts) > 1:
        print_notice(f"Training only on {selected_family or 'no type'}. Values for --type: {family_names}.")
    return selected_family, [record for family, record in candidates if family == selected_family]


def _resolve_family(engine_type: str | None) -> str | None:
    return engine_type and get_family(engine_type.upper())


def _run_steps(trainer: Trainer, options: TrainingOptions, checkpoint_directory: Path) -> None:
    """Step `trainer` up to the limits in `options`, saving periodically to `checkpoint_directory`."""
    first_step_duration_s, step_duration_s, last_checkpoint_s = 0.0, 0.0, monotonic()
    calibration_hours = sum(record.row_count for record in trainer.select_calibration_records()) / 3600
    with closing(ProgressDisplay()) as progress:
        while trainer.step_count < options.max_step_count:
            start_s = monotonic()
            is_first_gan_step = trainer.step_count == RESPONSE_ONLY_STEP_COUNT
            compilation_s = GAN_COMPILATION_FACTOR * first_step_duration_s * is_first_gan_step
            shutdown_s = first_step_duration_s * (SHUTDOWN_FACTOR + CALIBRATION_FACTOR * calibration_hours)
            if (
                trainer.step_count
                and start_s + step_duration_s + compilation_s + shutdown_s > options.deadline_s
            ):
                return
            loss_text = ", ".join(f"{name} {value:.3g}" for name, value in trainer.run_step().items())
            # A step that includes compilation does not predict the duration of the next one.
            step_duration_s = 0.0 if compilation_s or not first_step_duration_s else monotonic() - start_s
            first_step_duration_s = first_step_duration_s or monotonic() - start_s
            remaining_s = max(options.deadline_s - monotonic(), 0)
            remaining_text = f", {remaining_s:,.0f} s remaining" if remaining_s < inf else ""
            progress.show_status(f"Step {trainer.step_count:,}{remaining_text}: {loss_text}")
            if monotonic() > last_checkpoint_s + CHECKPOINT_INTERVAL_S:
                simulator = trainer.build_simulator(CHECKPOINT_FLIGHT_COUNT)
                storage.save_model(trainer, simulator, checkpoint_directory)
                last_checkpoint_s = monotonic()
