"""The tables and plots of `evaluate baseline`."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from enginewatch.agent.evaluation.results import Cell, Column, Plot, Table
from enginewatch.models.baseline.paper.comparison import SETS, MethodResult
from enginewatch.models.baseline.paper.methods import COLUMNS, EGT, SIX_INPUTS
from enginewatch.models.baseline.paper.preprocessing import compute_correlations
from enginewatch.models.compiled import Floats

METHOD_NAMES = {"grnn": "GRNN", "rbf": "RBF", "svr": "SVR", "forest": "Forest", "physical": "Physical"}
COLOURS = {"training": "#9cc2ee", "test": "#14283c", "unseen": "#e08a1e"}
MAX_POINT_COUNT = 1500
METHOD_COLUMNS = (Column("method", "Method"), Column("inputs", "Inputs", "d"))


def build_baseline_sections(values: Floats, results: Sequence[MethodResult]) -> list[Table | Plot]:
    """Return the tables and plots for `results` and for `values`, whose columns are `COLUMNS`."""
    matrix = compute_correlations(values)
    return [
        _build_summary_table(results),
        _build_error_table(results),
        Plot(
            "parity", "Predicted against actual", _plot_parity(results), "Large errors lie outside the plot."
        ),
        Plot(
            "relative_errors",
            "Relative error",
            _plot_relative_errors(results),
            "(Actual − predicted) / actual, in °C. Boxes hold half of the rows, and whiskers 90%.",
        ),
        Plot("inputs", "EGT against each input", _plot_inputs(values)),
        Plot("correlation_map", "Correlation", _plot_correlation(matrix)),
        Table(
            "correlations",
            "Pearson's coefficients",
            [Column("reading", ""), *(Column(name, name, "z.2f") for name in COLUMNS)],
            [[name, *row] for name, row in zip(COLUMNS, matrix.tolist(), strict=True)],
        ),
    ]


def _get_method_cells(result: MethodResult) -> tuple[str, int]:
    return METHOD_NAMES[result.method.name], result.method.input_count


def _build_summary_table(results: Sequence[MethodResult]) -> Table:
    return Table(
        "summary",
        "RMSE, °C",
        [
            *METHOD_COLUMNS,
            *(Column(f"{name}_rmse_c", f"{name.capitalize()} RMSE °C", ".2f") for name in SETS),
            Column("unseen_in_range_rmse_c", "Unseen, in range", ".2f"),
            Column("fit_s", "Fit, CPU s", ".3f"),
        ],
        [
            [
                *_get_method_cells(result),
                *(result.concatenate_errors(name).rmse_c if name in result.folds else None for name in SETS),
                result.concatenate_errors("unseen").rmse_in_range_c if "unseen" in result.folds else None,
                float(np.mean(result.fit_times_s)),
            ]
            for result in results
        ],
        "Six inputs: the paper's, with its settings. N2 and fuel flow are among them, and move with a "
        "fault, so a low error there hides faults. Four inputs: N1 and air data, with the settings that "
        "serve live. Physical is enginewatch's own; its fit includes choosing its form and learning "
        "the noise. In range: the rows that the monitor would give a baseline.",
    )


def _build_error_table(results: Sequence[MethodResult]) -> Table:
    rows: list[list[Cell]] = []
    for name in results[0].folds:
        for result in results:
            errors = result.concatenate_errors(name)
            row_count = len(errors.actual_c)
            percentiles_pct = np.percentile(100 * errors.relative, [5, 95]).tolist()
            error_metrics = errors.rmse_c, errors.mae_c, errors.relative_mae
            rows.append(
                [
                    name,
                    *_get_method_cells(result),
                    row_count,
                    *error_metrics,
                    *percentiles_pct,
                    1e6 * result.predict_times_s[name] / row_count,
                ]
            )
    columns = [
        Column("set", "Set"),
        *METHOD_COLUMNS,
        Column("rows", "Rows, all folds", ",d"),
        Column("rmse_c", "RMSE °C", ".2f"),
        Column("mae_c", "MAE °C", ".2f"),
        Column("relative_mae", "Relative MAE", ".2e"),
        Column("relative_error_p5_pct", "Relative error %, 5th percentile", "+.2f"),
        Column("relative_error_p95_pct", "95th", "+.2f"),
        Column("predict_us_per_row", "CPU µs per row", ".2f"),
    ]
    return Table("errors", "Errors and time", columns, rows)


def _plot_parity(results: Sequence[MethodResult]) -> Figure:
    actual_c = np.concatenate([results[0].concatenate_errors(name).actual_c for name in results[0].folds])
    limits = actual_c.min() - 15, actual_c.max() + 15
    row_count = math.ceil(len(results) / 5)
    figure = Figure(figsize=(12, 0.5 + 2.5 * row_count), layout="compressed")
    grid = figure.add_gridspec(row_count, 5)
    # The grid has one row per input count, and the physical baseline is the last plot.
    grid_indexes = [(0, column) for column in range(len(results) - 5)] + [
        (row_count - 1, column) for column in range(5)
    ]
    for result, grid_index in zip(results, grid_indexes, strict=True):
        axes = figure.add_subplot(grid[grid_index], xlim=limits, ylim=limits, aspect="equal")
        axes.set_title(_format_title(result, ", "), fontsize="medium")
        axes.plot(limits, limits, color="grey", linewidth=0.8)
        for name in sorted(result.folds, key=lambda name: name == "test"):  # draw the smallest set on top
            errors = result.concatenate_errors(name)
            axes.scatter(
                _subsample_points(errors.actual_c),
                _subsample_points(errors.predicted_c),
                4,
                COLOURS[name],
                label=name,
                lw=0,
            )
    figure.axes[0].legend(markerscale=3, fontsize="small", frameon=False, handletextpad=0)
    figure.supxlabel("Actual EGT, °C", fontsize="medium")
    figure.supylabel("Predicted EGT, °C", fontsize="medium")
    return figure


def _plot_relative_errors(results: Sequence[MethodResult]) -> Figure:
    names = list(results[0].folds)
    figure = Figure(figsize=(12, 1 + 2 * len(names)), layout="constrained")
    panels = figure.subplots(len(names), sharex=True, sharey=True, squeeze=False)[:, 0]
    for axes, name in zip(panels, names, strict=True):
        axes.axhline(0, color="grey", linewidth=0.8)
        axes.boxplot(
            [100 * result.concatenate_errors(name).relative for result in results],
            whis=(5, 95),
            showfliers=False,
            patch_artist=True,
            boxprops={"facecolor": COLOURS["training"]},
            medianprops={"color": COLOURS["test"]},
            manage_ticks=False,
        )
        axes.set_ylabel(f"{name.capitalize()}, %")
    panels[-1].set_xticks(range(1, len(results) + 1), [_format_title(result, "\n") for result in results])
    return figure


def _plot_inputs(values: Floats) -> Figure:
    figure = Figure(figsize=(12, 6), layout="constrained")
    for axes, column in zip(figure.subplots(2, 3, sharey=True).flat, SIX_INPUTS, strict=True):
        axes.scatter(
            _subsample_points(values[:, column]),
            _subsample_points(values[:, EGT]),
            6,
            "#1660b8",
            alpha=0.5,
            linewidths=0,
        )
        axes.set_xlabel(COLUMNS[column])
    figure.supylabel(COLUMNS[EGT], fontsize="medium")
    return figure


def _plot_correlation(matrix: Floats) -> Figure:
    figure = Figure(figsize=(7, 5.5), layout="constrained")
    axes = figure.add_subplot()
    figure.colorbar(axes.imshow(matrix, cmap="RdBu_r", vmin=-1, vmax=1))
    labels = [name.split(",")[0] for name in COLUMNS]
    axes.set_xticks(range(len(labels)), labels)
    axes.set_yticks(range(len(labels)), labels)
    for (row, column), value in np.ndenumerate(matrix):
        if np.isfinite(value):
            text_colour = "white" if abs(value) > 0.6 else "black"
            axes.text(column, row, f"{value:z.2f}", ha="center", va="center", color=text_colour)
    return figure


def _format_title(result: MethodResult, separator: str) -> str:
    return f"{METHOD_NAMES[result.method.name]}{separator}{result.method.input_count} inputs"


def _subsample_points(values: Floats) -> Floats:
    return values[:: len(values) // MAX_POINT_COUNT + 1]
