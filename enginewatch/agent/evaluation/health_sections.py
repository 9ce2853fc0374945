"""The tables and plots of `evaluate health`."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from enginewatch.agent.evaluation.results import Cell, Column, Plot, Table
from enginewatch.models.health.comparison import BY_ENGINE, BY_ROW, LARGEST_NETWORK, SERVED_METHOD, Trial
from enginewatch.models.health.model import CLASSES

ERROR_BINS = 20
METHOD_COLUMNS = (Column("data", "Data"), Column("method", "Method"), Column("features", "Features"))
SPLIT_COLUMN = Column("split", "Split")
METRIC_COLUMNS = (
    Column("macro_f1", "Macro F1", ".3f"),
    Column("unsafe_called_safe", "Unsafe called safe", ",d"),
    Column("accuracy", "Accuracy", ".3f"),
    Column("precision", "Precision", ".3f"),
    Column("recall", "Recall", ".3f"),
    Column("cross_entropy", "Cross-entropy", ".3f"),
    Column("error_pct", "Error %", ".1f"),
    Column("mape_pct", "MAPE %", ".1f"),
    Column("relative_accuracy_pct", "Relative accuracy %", ".1f"),
    Column("r_squared", "R²", ".3f"),
    Column("mse", "MSE", ".3f"),
    Column("rmse", "RMSE", ".3f"),
)


class Comparison(NamedTuple):
    """The trials of one data set, and the names of its generated features."""

    trials: list[Trial]
    generated_names: list[str]


def build_comparison_sections(results: Mapping[str, Comparison]) -> list[Table | Plot]:
    """Return the tables and plots for `results`, which is keyed by data set name."""
    named_trials = [
        (dataset, trial) for dataset, comparison in results.items() for trial in comparison.trials
    ]
    sections: list[Table | Plot] = []
    for dataset, comparison in results.items():
        suffix = f"_{dataset}" if len(results) > 1 else ""
        plotted_trials = [
            trial
            for trial in comparison.trials
            if trial.split == BY_ENGINE and trial.method in (LARGEST_NETWORK, SERVED_METHOD)
        ]
        sections.append(_build_summary_table(f"summary{suffix}", dataset, comparison.trials))
        if plotted_trials:
            note = "Split by engine. An error is a target, 0 or 1, less the probability given to that class."
            title = f"{dataset}: confusion matrices and error histograms"
            sections.append(Plot(f"errors{suffix}", title, _plot_errors(plotted_trials), note))
    return [
        *sections,
        Table(
            "metrics",
            "The paper's metrics",
            [*METHOD_COLUMNS, SPLIT_COLUMN, *METRIC_COLUMNS],
            [
                [*_get_trial_cells(dataset, trial), *trial.compute_metrics().values()]
                for dataset, trial in named_trials
            ],
            "MAPE, relative accuracy, R² and the squared errors count safe, middle and unsafe as 1, 2 and 3. "
            "The SVM gives no probabilities.",
        ),
        Table(
            "confusion",
            "Confusion matrices",
            [
                *METHOD_COLUMNS,
                SPLIT_COLUMN,
                Column("truth", "Truth"),
                *(Column(f"called_{c}", f"Called {c}", ",d") for c in CLASSES),
            ],
            [
                [*_get_trial_cells(dataset, trial), truth, *counts]
                for dataset, trial in named_trials
                for truth, counts in zip(CLASSES, trial.confusion.tolist(), strict=True)
            ],
        ),
        Table(
            "generated_features",
            "Generated features",
            [METHOD_COLUMNS[0], Column("rank", "MRMR rank", "d"), Column("feature", "Feature")],
            [
                [dataset, *ranked]
                for dataset, comparison in results.items()
                for ranked in enumerate(comparison.generated_names, 1)
            ],
        ),
    ]


def _get_trial_cells(dataset: str, trial: Trial) -> tuple[str, str, str, str]:
    return dataset, trial.method, trial.features, trial.split


def _build_summary_table(name: str, dataset: str, trials: Sequence[Trial]) -> Table:
    scores = {(trial.method, trial.features, trial.split): trial.compute_metrics() for trial in trials}
    rows: list[list[Cell]] = [
        [
            *method_key,
            *(
                scores.get((*method_key, split), {}).get(metric.key)
                for split in (BY_ENGINE, BY_ROW)
                for metric in METRIC_COLUMNS[:2]
            ),
        ]
        for method_key in dict.fromkeys(key[:2] for key in scores)
    ]
    random_row_columns = [
        Column(f"random_rows_{metric.key}", f"{metric.label}, random rows", metric.format)
        for metric in METRIC_COLUMNS[:2]
    ]
    return Table(
        name,
        f"{dataset}: each method on engines that it has not seen",
        [*METHOD_COLUMNS[1:], *METRIC_COLUMNS[:2], *random_row_columns],
        rows,
        "Random rows is the paper's split. It puts every engine on both sides, which inflates the scores.",
    )


def _plot_errors(trials: Sequence[Trial]) -> Figure:
    figure = Figure(figsize=(12, 6.5), layout="constrained")
    for (top_axes, bottom_axes), trial in zip(
        figure.subplots(2, len(trials), squeeze=False).T, trials, strict=True
    ):
        top_axes.set_title(f"{trial.method}, {trial.features}", fontsize="medium")
        _plot_confusion_matrix(top_axes, trial)
        bottom_axes.hist(trial.errors, ERROR_BINS, range=(-1, 1), log=True, color="#1660b8")
        bottom_axes.set(xlabel="Error", ylabel="Outputs")
    return figure


def _plot_confusion_matrix(axes: Axes, trial: Trial) -> None:
    counts = trial.confusion
    fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
    axes.set_xticks(range(len(CLASSES)), CLASSES)
    axes.set_yticks(range(len(CLASSES)), CLASSES)
    axes.set(xlabel="Called", ylabel="Truth")
    for (row, column), count in np.ndenumerate(counts):
        text_colour = "white" if fractions[row, column] > 0.6 else "black"
        axes.text(column, row, f"{count:,}", ha="center", va="center", color=text_colour)
