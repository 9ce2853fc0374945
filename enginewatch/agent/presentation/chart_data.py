"""The data of a set of plots with one time axis, and its encoding for `static/charts.js`."""

import html
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
import numpy as np
from markupsafe import Markup

from enginewatch.agent.presentation.channels import MECHANICAL_CHANNELS, Quantity
from enginewatch.agent.presentation.readings import Floats

# Each style's text in the legend. `templates/charts.css` has the colours.
LEGEND_LABELS = {
    "points": "one report",
    "trend": "trend",
    "estimate": "estimate",
    "bound": "90% interval",
    "sister": "sister's trend",
    "sister-points": "sister's report",
    **{f"position-{position}": f"engine {position}" for position in range(1, 5)},
    "onset": "estimated onset",
    "critical": "critical",
    "warning": "warning",
    "wash": "wash",
    "shop_visit": "shop visit",
    "engine_change": "engine change",
    "info": "other event",
}


class Marker(NamedTuple):
    """A vertical line in every plot of a set."""

    time_s: float
    style: str  # a key of `LEGEND_LABELS`
    label: str


@dataclass(frozen=True, slots=True)
class Series:
    """Values at `times_s`. A series of style "tooltip" is not drawn."""

    label: str
    style: str
    times_s: Floats
    values: Floats
    quantity: Quantity
    is_signed: bool = False


@dataclass(frozen=True, slots=True)
class Panel:
    """One plot. It is shown while its `phase` is selected, or always if that is None."""

    title: str
    series: Sequence[Series]  # the first sets the y axis's unit
    caption: str = ""
    age: str = ""  # set if the caption's figure is stale
    phase: str | None = None
    limit: float | None = None


@dataclass(frozen=True, slots=True)
class ChartSet:
    """Plots that share their zoom and their cursor. `id` must be unique on the page."""

    id: str
    panels: Sequence[Panel]
    markers: Sequence[Marker] = ()
    phase: str | None = None  # the phase that is selected at first
    cycles: tuple[Floats, Floats] | None = None  # increasing times, and the cycles since new at each
    initial_period_s: tuple[float, float] | None = None
    focus_period_s: tuple[float, float] | None = None  # the y axes always include the points of this period
    is_flight: bool = False
    phase_labels: dict[str, str] = field(default_factory=dict)

    @property
    def period_s(self) -> tuple[float, float]:
        """The range of the time axis. Markers do not extend it."""
        series = [each for panel in self.panels for each in panel.series]
        return min(each.times_s[0] for each in series), max(each.times_s[-1] for each in series)

    @property
    def has_mechanical_deviations(self) -> bool:
        """Whether a plot shows a deviation of oil or vibration."""
        quantities = [panel.series[0].quantity for panel in self.panels if panel.series[0].is_signed]
        return any(channel.quantity in quantities for channel in MECHANICAL_CHANNELS)

    def list_legend_entries(self) -> list[tuple[str, str]]:
        """Return the style and the label of each style in use."""
        styles = {each.style for panel in self.panels for each in panel.series}
        styles |= {marker.style for marker in self.markers}
        return [(style, label) for style, label in LEGEND_LABELS.items() if style in styles]

    def encode(self) -> Markup:
        """Return the JSON that `static/charts.js` draws.

        To keep it short, values are integers, times are differences, and equal time arrays are stored once.
        """
        time_indexes: dict[bytes, int] = {}

        def serialize_series(series: Series) -> dict[str, Any]:
            return {
                "label": series.label,
                "style": series.style,
                "timeIndex": time_indexes.setdefault(series.times_s.tobytes(), len(time_indexes)),
                "values": _scale_to_integers(series.values, series.quantity.digits),
                "isSigned": series.is_signed,
                **serialize_quantity(series.quantity),
            }

        panels = [
            {"phase": panel.phase, "limit": panel.limit, "series": list(map(serialize_series, panel.series))}
            for panel in self.panels
        ]
        return encode_json(
            {
                "panels": panels,
                "timeSteps": [
                    np.diff(np.frombuffer(key).round(), prepend=0).astype(np.int64).tolist()
                    for key in time_indexes
                ],
                "period": [round(time_s) for time_s in self.period_s],
                "markers": [(round(time_s), style, label) for time_s, style, label in self.markers],
                "phase": self.phase,
                "phaseLabels": self.phase_labels,
                "cycles": self.cycles and [each.round().tolist() for each in self.cycles],
                "initialPeriod": self.initial_period_s and list(map(round, self.initial_period_s)),
                "focusPeriod": self.focus_period_s and list(map(round, self.focus_period_s)),
                "isFlight": self.is_flight,
            }
        )


def _scale_to_integers(values: Floats, digits: int) -> list[int | None]:
    is_missing = np.isnan(values)
    integers: list[int | None] = (
        np.where(is_missing, 0, values * 10**digits).round().astype(np.int64).tolist()
    )
    for index in np.flatnonzero(is_missing).tolist():
        integers[index] = None
    return integers


def serialize_quantity(quantity: Quantity) -> dict[str, Any]:
    """Return the keys with which `static/charts.js` formats and scales values of `quantity`."""
    return {"unit": quantity.unit, "digits": quantity.digits, "minSpan": quantity.min_span}


def encode_json(value: object) -> Markup:
    """Return `value` as JSON for an HTML attribute in single quotes, where double quotes need no escaping."""
    return Markup(html.escape(msgspec.json.encode(value).decode(), quote=False).replace("'", "&#39;"))
