"""Matplotlib figures for the AESim commands."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from enginewatch.models.aesim.metadata import ModelMetadata
from enginewatch.models.aesim.noise import BAND_COVERAGE_PCT
from enginewatch.models.aesim.record import (
    ALTITUDE_FT,
    OUTPUT_CHANNELS,
    THROTTLE,
    EngineRecord,
    Mask,
    compute_running_mask,
)
from enginewatch.models.aesim.simulator import PredictionBand
from enginewatch.models.physics.atmosphere import Floats

CHANNEL_LABELS = {
    "egt_c": "EGT, °C",
    "t3_c": "T3, °C",
    "n1_pct": "N1, %",
    "throttle_deg": "Throttle, °",
    "n2_pct": "N2, %",
    "fuel_flow_kg_h": "Fuel flow, kg/h",
}
BAND_CAPTION = f"Lines are the mean of the draws, and shading is their {BAND_COVERAGE_PCT}% band."
SERIES_COLORS = ("#1660b8", "#e08a1e", "#2e8b57", "#a03cb0")
RECORDED_COLOR = "#14283c"


def list_channels(metadata: ModelMetadata) -> list[str]:
    """Return the output channels of `metadata` in the order of the result tables, with EGT first."""
    return [channel for channel in CHANNEL_LABELS if channel in metadata.output_channels]


def plot_bands(record: EngineRecord, bands: Mapping[str, PredictionBand], metadata: ModelMetadata) -> Figure:
    """Plot the mission of `record`, and the labelled `bands` for each output channel in `metadata`.

    The bottom panel repeats the last channel minus the first band's mean, to make the band width visible.
    """
    channels, times_min = list_channels(metadata)[::-1], np.arange(len(record)) / 60
    figure = Figure(figsize=(12, 3.8 + 1.9 * len(channels)), layout="constrained")
    throttle_axes, *output_axes = figure.subplots(len(channels) + 2, sharex=True)
    throttle_axes.plot(times_min, record.mission[:, THROTTLE], color=RECORDED_COLOR, linewidth=0.8)
    throttle_axes.set_ylabel(CHANNEL_LABELS[metadata.throttle_channel])
    altitude_axes = throttle_axes.twinx()
    altitude_axes.plot(times_min, record.mission[:, ALTITUDE_FT], color="grey", linewidth=0.8)
    altitude_axes.set_ylabel("Altitude, ft", color="grey")

    first_mean = next(iter(bands.values())).mean[:, OUTPUT_CHANNELS.index(channels[-1])]
    references = [
        *np.zeros((len(channels), len(record))),
        np.where(compute_running_mask(record.mission), first_mean, np.nan),
    ]
    for axes, channel, reference in zip(output_axes, (*channels, channels[-1]), references, strict=True):
        channel_index = OUTPUT_CHANNELS.index(channel)
        for (label, band), color in zip(bands.items(), SERIES_COLORS, strict=False):
            mean, lower, upper = (values[:, channel_index] - reference for values in band)
            axes.fill_between(times_min, lower, upper, color=color, alpha=0.25, linewidth=0)
            axes.plot(times_min, mean, color=color, linewidth=0.9, label=label.replace("$", r"\$"))
        recorded = record.readings[:, channel_index]
        if np.isfinite(recorded).any():
            axes.plot(times_min, recorded - reference, color=RECORDED_COLOR, linewidth=0.4, label="recorded")
        axes.set_ylabel(CHANNEL_LABELS[channel])
    residual_axes = output_axes[-1]
    residual_axes.set(xlabel="Minutes", ylabel=f"{CHANNEL_LABELS[channels[-1]]}, minus\nthe first mean")
    figure.legend(
        *residual_axes.get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False
    )
    return figure


def plot_sweep(
    ambients_c: Floats, labels: Sequence[str], peaks_c: Floats, is_in_range: Mask, limit_c: float
) -> Figure:
    """Plot one row of `peaks_c` per entry of `labels` against `ambients_c`, with a line at `limit_c`.

    Curves are solid where `is_in_range`, and dashed elsewhere.
    """
    figure = Figure(figsize=(10, 6), layout="constrained")
    axes = figure.add_subplot(xlabel="Ambient temperature at the start, °C", ylabel="Peak EGT, °C")
    for label, curve_c, mask in zip(labels, peaks_c, is_in_range, strict=True):
        (line,) = axes.plot(ambients_c, curve_c, linewidth=1, linestyle="--", label=label.replace("$", r"\$"))
        axes.plot(ambients_c, np.where(mask, curve_c, np.nan), "o-", color=line.get_color(), markersize=4)
    axes.axhline(limit_c, color="#b3261e", label=f"limit, {limit_c:g} °C")
    axes.legend(frameon=False, title="Dashed: outside the training range", alignment="left")
    return figure


def plot_distributions(
    channel_label: str, samples_by_source: Mapping[str, tuple[Floats, Floats, tuple[Floats, Floats]]]
) -> Figure:
    """Plot the values, first differences and spectrum in `samples_by_source`, labelled `channel_label`.

    The first source must be the recordings, which set the axis ranges.
    """
    figure = Figure(figsize=(12, 3.6), layout="constrained")
    value_axes, difference_axes, spectrum_axes = figure.subplots(1, 3)
    recorded_values, recorded_differences, _ = next(iter(samples_by_source.values()))
    bin_edges = np.histogram_bin_edges(recorded_values, 50).tolist()
    max_difference = float(np.percentile(np.abs(recorded_differences), 98)) or 1.0
    for (source, (values, differences, (frequencies_hz, power))), color in zip(
        samples_by_source.items(), (RECORDED_COLOR, *SERIES_COLORS), strict=False
    ):
        value_axes.hist(values, bin_edges, histtype="step", density=True, color=color, label=source)
        difference_axes.ecdf(np.abs(differences), color=color, linewidth=1)
        spectrum_axes.loglog(frequencies_hz, power, color=color, linewidth=1)
    value_axes.set(xlabel=channel_label, ylabel="Density")
    difference_axes.set(
        xlabel=f"Absolute 1 s difference of {channel_label}",
        ylabel="Cumulative fraction",
        xlim=(0, max_difference),
    )
    spectrum_axes.set(xlabel="Frequency, Hz", ylabel="Median power")
    value_axes.legend(frameon=False)
    return figure


def plot_nearest_distances(distances_by_source: Mapping[str, Floats]) -> Figure:
    """Plot the empirical CDF of each entry in `distances_by_source`."""
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    axes = figure.add_subplot(ylabel="Cumulative fraction")
    axes.set_xlabel("RMS distance to the nearest training window, in standard deviations")
    colors = RECORDED_COLOR, *SERIES_COLORS
    for (source, distances), color in zip(distances_by_source.items(), colors, strict=False):
        axes.ecdf(distances, color=color, label=source)
    axes.legend(frameon=False)
    return figure
