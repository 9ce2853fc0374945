"""Parses a report's date and time, which are in UTC and often omit the year."""

import re
from calendar import isleap
from datetime import UTC, datetime
from functools import lru_cache

LEAP_YEAR = 2000


def parse_report_time(
    date: str, date_format: str, time: str, time_format: str, reception_time: datetime
) -> datetime | None:
    """Parse `date` with `date_format` and `time` with `time_format`; return None unless both match exactly.

    If `date` has no year, the candidate date nearest to `reception_time` is used.

    >>> reception_time = datetime(2031, 1, 1, 0, 2, tzinfo=UTC)
    >>> parse_report_time("DEC31", "%b%d", "235958", "%H%M%S", reception_time).isoformat()
    '2030-12-31T23:59:58+00:00'
    """
    time_of_day = _parse_exact(time, time_format)
    if time_of_day is None:
        return None
    candidates = [
        datetime.combine(day, time_of_day.timetz())
        for day in _list_candidate_dates(date, date_format, reception_time.year)
    ]
    return min(candidates, key=lambda candidate: abs(candidate - reception_time), default=None)


@lru_cache(maxsize=1024)
def _list_candidate_dates(date: str, date_format: str, reception_year: int) -> list[datetime]:
    """Return the dates that `date` can denote: one for each candidate year if it has no year."""
    has_year = "%y" in date_format.lower()
    day = (
        _parse_exact(date, date_format)
        if has_year
        else _parse_exact(f"{LEAP_YEAR} {date}", f"%Y {date_format}")
    )
    if day is None or "%Y" in date_format:
        return [day] if day else []
    # `strptime` maps the years 69 to 99 to the 1900s, which would bypass the check for future dates.
    years = [2000 + day.year % 100] if has_year else [reception_year - 1, reception_year, reception_year + 1]
    return [day.replace(year=year) for year in years if isleap(year) or (day.month, day.day) != (2, 29)]


@lru_cache(maxsize=1024)  # all blocks of a message have the same timestamp
def _parse_exact(text: str, time_format: str) -> datetime | None:
    try:
        parsed = datetime.strptime(text, time_format).replace(tzinfo=UTC)
    except ValueError, re.error:
        return None
    # Check the round trip, because strptime accepts a field with a missing digit.
    return parsed if parsed.strftime(time_format).upper() == text.upper() else None
