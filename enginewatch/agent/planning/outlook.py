"""The forecast fields of an engine in the console's pages, exports and API."""

from datetime import UTC, datetime
from typing import Any

from enginewatch.agent.planning.forecasts import EngineForecast, MarginForecast
from enginewatch.processors.schema.fleet import UNLISTED_AIRCRAFT, Fleet
from enginewatch.processors.schema.units import DAY_S


def build_forecast_fields(
    installation: Any, forecast: EngineForecast | MarginForecast | None, fleet: Fleet
) -> dict[str, Any]:
    """Return the forecast fields of the row `installation`, from `forecast` and not from its last score.

    `cycles_left` counts to zero margin, or to the health classifier's removal if that is sooner.
    """
    date = date_bounds = cycles = cycle_bounds = None
    if installation.removed_s is None:
        if forecast and forecast.zero_margin_date and installation.egt_margin_c is not None:
            estimate, earliest, latest = forecast.zero_margin_date
            if estimate:
                date, date_bounds = str(estimate), (earliest and str(earliest), latest and str(latest))
                if cycles_estimate := forecast.cycles_to_zero_margin:
                    cycles, cycle_bounds = cycles_estimate[0], cycles_estimate[1:]
        predicted_cycles = _get_classifier_cycles(installation, fleet)
        if predicted_cycles is not None and (cycles is None or predicted_cycles < cycles):
            cycles, cycle_bounds = predicted_cycles, installation.outlook.get("cycles_left_interval")
    return {
        "margin_out_date": date,
        "margin_out_interval": date_bounds,
        "cycles_left": cycles,
        "cycles_left_interval": cycle_bounds,
    }


def _get_classifier_cycles(installation: Any, fleet: Fleet) -> float | None:
    """Return the last score's `cycles_left`, unless it counts to that score's `margin_out_date`."""
    cycles: float | None = installation.outlook.get("cycles_left")
    if cycles is None or not (date := installation.outlook.get("margin_out_date")):
        return cycles
    days = (datetime.fromisoformat(date).replace(tzinfo=UTC).timestamp() - installation.reported_s) / DAY_S
    cycles_per_day = fleet.aircraft.get(installation.aircraft, UNLISTED_AIRCRAFT).cycles_per_day
    return cycles if cycles_per_day and cycles + 1 < cycles_per_day * days else None
