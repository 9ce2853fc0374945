"""The rules that decide whether two names refer to the same engine or aircraft."""

import re

PUNCTUATION = re.compile(r"[\s.\-]")


def normalize_serial(serial: str | None) -> str:
    """Return the key under which `serial` is compared. Spreadsheets drop leading zeros.

    >>> normalize_serial(" 00700a1")
    '700a1'
    """
    return (serial or "").strip().lstrip("0").casefold()


def is_engine_change(previous_serial: str | None, serial: str | None) -> bool:
    """Return whether `serial` and `previous_serial` are different engines; False if either is missing."""
    if not (previous_serial and serial) or previous_serial == serial:
        return False
    return normalize_serial(previous_serial) != normalize_serial(serial)


def is_about_engine(
    event_position: int | None, event_serial: str | None, position: int | None, serial: str | None
) -> bool:
    """Return whether an event for `event_position` and `event_serial` applies to `position` and `serial`.

    Serials take precedence if both are known. An event with no position or serial applies to every engine.

    >>> is_about_engine(None, "", 1, "700001")
    True
    >>> is_about_engine(2, "", 1, "700001")
    False
    """
    if event_serial and serial:
        return not is_engine_change(event_serial, serial)
    return event_position == position or (event_position is None and not event_serial)


def normalize_registration(registration: str) -> str:
    """Return the key under which `registration` is compared. Feeds differ in hyphens, padding and case.

    >>> normalize_registration(".x-abcd")
    'XABCD'
    """
    return PUNCTUATION.sub("", registration).upper()
