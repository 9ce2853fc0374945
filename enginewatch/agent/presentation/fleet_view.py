"""The fleet by engine type: margin against cycles, and the engines that differ from their type."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from enginewatch.agent.presentation.channels import (
    ENGINE_READINGS,
    GAS_PATH_CHANNELS,
    MARGIN,
    OIL_CONSUMPTION,
    TREND_CHANNELS,
)
from enginewatch.agent.presentation.chart_data import encode_json, serialize_quantity
from enginewatch.agent.presentation.readings import Floats
from enginewatch.models.robust_statistics import SD_PER_MEDIAN_DEVIATION
from enginewatch.models.type_names import get_family

UNKNOWN_TYPE = "Type not given"
QUANTITIES = {
    "cycles": ENGINE_READINGS["cycles"],
    "egt_margin_c": MARGIN,
    "oil_consumption_qt_h": OIL_CONSUMPTION,
    **{
        each.trend_field: each.quantity._replace(label=f"{each.quantity.label} trend")
        for each in TREND_CHANNELS
    },
}
FIGURE_FIELDS = tuple(QUANTITIES)
ADVERSE_SIGNS = {"egt_margin_c": -1, "oil_consumption_qt_h": 1}  # a trend is an outlier in either direction
GAS_PATH_FIELDS = frozenset(channel.trend_field for channel in GAS_PATH_CHANNELS)
# The x and y fields of each possible plot. The first two that have data are shown.
SCATTER_FIELDS = (
    ("cycles", "egt_margin_c"),
    ("cycles", "egt_trend_c"),
    ("egt_trend_c", "egt_margin_c"),
    ("fuel_flow_trend_pct", "egt_trend_c"),
)

MIN_COMPARED_COUNT = 6
MIN_SLOPE_COUNT = 12  # with fewer engines, the usual value is the median, whatever the age
MIN_OUTLIER_SD = 3.5
MIN_OUTLIER_SPAN_FRACTION = 0.4  # of the quantity's `min_span`, so that a uniform fleet has no outliers
MAX_DISPLAYED_OUTLIERS = 25


class EngineFigures(NamedTuple):
    """The latest figures of one installed engine."""

    name: str
    url: str | None
    engine_type: str | None
    baseline: str | None  # a result of `get_baseline_kind`
    values: Sequence[float | None]  # indexed like `FIGURE_FIELDS`


class Outlier(NamedTuple):
    engine: EngineFigures
    findings: list[str]


class Scatter(NamedTuple):
    title: str
    engine_count: int
    has_line: bool
    data: str  # the JSON that `static/charts.js` draws


@dataclass(frozen=True, slots=True)
class TypeView:
    name: str
    engine_count: int
    median_margin: str | None
    scatters: list[Scatter]
    has_margin_plot: bool
    outliers: list[Outlier]  # the `MAX_DISPLAYED_OUTLIERS` most extreme
    outlier_count: int
    is_compared: bool  # False if too few engines have any one figure


@lru_cache(maxsize=1024)
def get_type_family(type_name: str | None) -> str:
    """Return the family of `type_name`, or else the name as it is written.

    >>> get_type_family("cfm56-5b4/P"), get_type_family("XYZ-1"), get_type_family(None)
    ('CFM56-5B', 'XYZ-1', 'Type not given')
    """
    name = (type_name or "").strip()
    return get_family(name) or UNKNOWN_TYPE


def build_type_views(engines: Sequence[EngineFigures]) -> list[TypeView]:
    """Return a view of each type among `engines`, the most numerous first."""
    engines_by_type = defaultdict[str, list[EngineFigures]](list)
    for engine in engines:
        engines_by_type[get_type_family(engine.engine_type)].append(engine)
    views = [_build_type_view(name, members) for name, members in engines_by_type.items()]
    return sorted(views, key=lambda view: (-view.engine_count, view.name))


def compute_usual_values(cycles: Floats, values: Floats) -> Floats:
    """Return the usual one of `values` at each of `cycles`, by Tukey's resistant line or else the median."""
    usual = np.full(len(values), np.median(values))
    has_age = ~np.isnan(cycles)
    if has_age.sum() >= MIN_SLOPE_COUNT:
        x, y = cycles[has_age], values[has_age]
        young, _, old = np.array_split(x.argsort(), 3)
        if age_difference := np.median(x[old]) - np.median(x[young]):
            slope = 0.0
            for _ in range(3):
                residuals = y - slope * x
                slope += (np.median(residuals[old]) - np.median(residuals[young])) / age_difference
            usual[has_age] = slope * x + np.median(y - slope * x)
    return usual


def _list_comparisons(
    engines: Sequence[EngineFigures], columns: dict[str, Floats]
) -> Iterator[tuple[str, Floats]]:
    """Yield a field and its values, for each group of `engines` within which that field is comparable."""
    baselines = np.array([engine.baseline or "" for engine in engines])
    for name in FIGURE_FIELDS[1:]:
        masks = [baselines == each for each in np.unique(baselines)] if name in GAS_PATH_FIELDS else [True]
        for values in (np.where(mask, columns[name], np.nan) for mask in masks):
            if (~np.isnan(values)).sum() >= MIN_COMPARED_COUNT:
                yield name, values


def _build_type_view(name: str, engines: Sequence[EngineFigures]) -> TypeView:
    columns = dict(
        zip(FIGURE_FIELDS, np.array([engine.values for engine in engines], np.float64).T, strict=True)
    )
    comparisons = list(_list_comparisons(engines, columns))
    findings = defaultdict[int, list[tuple[float, str]]](list)
    for field, all_values in comparisons:
        indexes, quantity = np.flatnonzero(~np.isnan(all_values)), QUANTITIES[field]
        values = all_values[indexes]
        usual = compute_usual_values(columns["cycles"][indexes], values)
        residuals = values - usual
        threshold = max(
            MIN_OUTLIER_SD * SD_PER_MEDIAN_DEVIATION * np.median(np.abs(residuals)),
            MIN_OUTLIER_SPAN_FRACTION * quantity.min_span,
        )
        sizes = (
            ADVERSE_SIGNS[field] * residuals if field in ADVERSE_SIGNS else np.abs(residuals)
        ) / threshold
        for n in np.flatnonzero(sizes > 1).tolist():
            value_text, usual_text = (
                quantity.format_value(each[n], is_signed=field not in ADVERSE_SIGNS)
                for each in (values, usual)
            )
            findings[int(indexes[n])].append(
                (sizes[n], f"{quantity.label} {value_text} (usual {usual_text})")
            )
    outliers = [
        Outlier(engines[index], [text for _, text in sorted(findings[index], reverse=True)])
        for index in sorted(findings, key=lambda index: -max(findings[index])[0])[:MAX_DISPLAYED_OUTLIERS]
    ]
    scatters = [_build_scatter(engines, columns, fields, set(findings)) for fields in SCATTER_FIELDS]
    margins_c = columns["egt_margin_c"][~np.isnan(columns["egt_margin_c"])]
    return TypeView(
        name=name,
        engine_count=len(engines),
        median_margin=MARGIN.format_value(float(np.median(margins_c))) if len(margins_c) else None,
        scatters=[scatter for scatter in scatters if scatter.engine_count][:2],
        has_margin_plot=scatters[0].engine_count > 0,
        outliers=outliers,
        outlier_count=len(findings),
        is_compared=bool(comparisons),
    )


def _build_scatter(
    engines: Sequence[EngineFigures], columns: dict[str, Floats], fields: tuple[str, str], outliers: set[int]
) -> Scatter:
    (x, y), quantities = (columns[name] for name in fields), [QUANTITIES[name] for name in fields]
    indexes = np.flatnonzero(~np.isnan(x + y))
    line = []
    if fields[0] == "cycles" and len(indexes) >= MIN_SLOPE_COUNT:
        usual = compute_usual_values(x[indexes], y[indexes])
        line = [(float(x[indexes][n]), float(usual[n])) for n in (x[indexes].argmin(), x[indexes].argmax())]
    points = [
        (x_value, y_value, engines[index].name, engines[index].url, index in outliers)
        for index, x_value, y_value in zip(
            indexes.tolist(), x[indexes].tolist(), y[indexes].tolist(), strict=True
        )
    ]
    axes = [{"label": each.label, **serialize_quantity(each)} for each in quantities]
    x_label = quantities[0].label
    title = f"{quantities[1].label} against {x_label if x_label[1].isupper() else x_label.lower()}"
    return Scatter(
        title, len(points), bool(line), encode_json({"axes": axes, "points": points, "line": line})
    )
