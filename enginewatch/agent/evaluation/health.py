"""`evaluate health`: compares health classifiers on the user's reports."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from enginewatch.agent.batch.history import read_history
from enginewatch.agent.batch.labelling import EVENT_LABEL_SOURCES, read_labelling
from enginewatch.agent.config.settings import Settings
from enginewatch.agent.evaluation.baseline import select_engine_type
from enginewatch.agent.evaluation.health_sections import Comparison, build_comparison_sections
from enginewatch.agent.evaluation.results import write_results
from enginewatch.agent.presentation.formatting import replace_unprintable
from enginewatch.agent.readers.config_files import open_fleet
from enginewatch.agent.readers.terminal import ProgressDisplay
from enginewatch.errors import UserError
from enginewatch.models.baseline.selection import MIN_REPORT_COUNT
from enginewatch.models.health.comparison import compare_classifiers
from enginewatch.models.health.model import CLASSES, LabelSource
from enginewatch.processors.training.bundles import (
    InsufficientLabelsError,
    build_labelled_examples,
    train_bundle,
)
from enginewatch.processors.training.datasets import build_histories
from enginewatch.processors.training.labels import RAW_FEATURE_NAMES


def evaluate_health(
    files: Sequence[Path],
    settings: Settings,
    engine_type: str | None,
    source: LabelSource | None,
    events_file: Path | None,
    max_training_row_count: int,
    output_directory: Path,
) -> None:
    """Compare classifiers on the cruise reports of `engine_type` in `files`, read with `settings`.

    Labels come from `source`, which may need `events_file`. Each method trains on at most
    `max_training_row_count` rows. Write the results to `output_directory`.
    """
    reports = read_history(files, settings)
    if source is None:
        has_column = any(engine.health_label for report in reports for engine in report.engines)
        source = "column" if has_column else "egt-margin"
    if events_file and source not in EVENT_LABEL_SOURCES:
        raise UserError("--events goes with --labels removals or --labels failures")
    labelling = read_labelling(source, events_file, settings)
    datasets = build_histories(reports)
    engine_type, notes = select_engine_type(datasets, engine_type, "cruise")
    with closing(ProgressDisplay()) as progress, threadpool_limits(1):
        bundle = train_bundle(engine_type, datasets.by_type[engine_type], "physical")
        if bundle is None:
            raise UserError(
                replace_unprintable(
                    f"Too little data for the comparison: {engine_type} needs {MIN_REPORT_COUNT} reports"
                )
            )
        try:
            examples, _ = build_labelled_examples(
                bundle, reports, labelling, settings.monitor, open_fleet(settings.input)
            )
        except InsufficientLabelsError as error:
            raise UserError(f"Too little data for the comparison with --labels {source}: {error}") from error
        examples = examples.select_rows(examples.is_original)
        comparison = Comparison(
            *compare_classifiers(examples, RAW_FEATURE_NAMES, max_training_row_count, progress.show_status)
        )
    counts = np.bincount(examples.classes, minlength=len(CLASSES)).tolist()
    notes.append(
        f"Cruise rows of {len(np.unique(examples.engine)):,} engines, labelled by {source}: "
        f"{', '.join(f'{count:,} {name}' for count, name in zip(counts, CLASSES, strict=True))}. "
        f"Each method trains on up to {max_training_row_count:,}."
    )
    if source == "fuel-margin":
        notes.append(
            "The fuel margin is made from the trend that enginewatch's classifier reads, which favours it."
        )
    input_paths = [*files, *([events_file] if events_file else [])]
    write_results(
        output_directory,
        f"Health classes for {engine_type}",
        notes,
        build_comparison_sections({engine_type: comparison}),
        input_paths,
    )
