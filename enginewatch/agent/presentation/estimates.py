"""The HTML of estimates with intervals. Template macros would take three times as long."""

from collections.abc import Sequence
from datetime import date

from markupsafe import Markup

from enginewatch.agent.presentation.formatting import format_number

BEYOND_HORIZON_TEXT = "over 200 years"


def render_number_estimate(
    estimate: Sequence[float | None] | None, digits: int = 0, unit: str = ""
) -> Markup:
    """Return the value and the bounds in `estimate`, with `digits` decimals. `unit` is HTML.

    >>> render_number_estimate((1200.0, 900.0, None), unit=" cycles")
    Markup('1,200 cycles <small>900 or more</small>')
    """
    if not estimate:
        return Markup("–")
    value, low, high = estimate
    text = BEYOND_HORIZON_TEXT if value is None else format_number(value, digits, unit)
    if low is None:
        return Markup(text)
    high_text = "or more" if high is None else f"to {format_number(high, digits)}"
    return Markup(f"{text} <small>{format_number(low, digits)} {high_text}</small>")


def render_date_estimate(estimate: Sequence[date | None] | None) -> Markup:
    """Return the date in `estimate`, and its bounds if they differ."""
    if not estimate:
        return Markup("–")
    value, earliest, latest = estimate
    text = f'<span class="date">{value or BEYOND_HORIZON_TEXT}</span>'
    if earliest == latest:
        return Markup(text)
    latest_text = f"to {latest}" if latest else "or later"
    return Markup(
        f'{text} <small><span class="date">{earliest}</span> <span class="date">{latest_text}</span></small>'
    )
