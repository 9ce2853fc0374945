"""Matches engine type names as people write them. Every comparison of type names goes through this module."""

import re
from collections.abc import Iterable
from itertools import takewhile

MANUFACTURER = re.compile(
    r"^(?:(?:cfm international|cfmi?|iae|international aero engines|rolls.?royce|rr|rb.?211(?=.trent)|ge"
    r"|general electric|pratt.{1,5}whitney(?: canada)?|p&?wc?)[\W_]+(?=[a-z]))+"
)
BARE_CFM56_RATING = re.compile(r"^(?=5b\d(?!\d)|7b\d\d)")
# The models whose names do not start with that of their family, as patterns of normalized names.
FAMILY_BY_PATTERN = {
    r"v25\d\d(?!\d)[em]?": "V2500",
    r"pw4\d{3}": "PW4000",
    **{rf"pw1{series}\d\d(?!\d)g?": f"PW1{series}00G" for series in "14579"},
    "trent7000": "Trent7000",
    **{rf"trent{series}\d\d": f"Trent{series}00" for series in "5789"},
}
PREFIX_FAMILIES = ("CFM56-5B", "CFM56-7B", "LEAP-1A", "LEAP-1B")


def normalize_type_name(type_name: str) -> str:
    """Return `type_name` in lower case, without punctuation or the manufacturer.

    >>> [normalize_type_name(name) for name in ("CFM 56-5B4", "5B4", "IAE V2527-A5")]
    ['cfm565b4', 'cfm565b4', 'v2527a5']
    """
    name = re.sub(r"[\W_]", "", MANUFACTURER.sub("", type_name.strip().casefold()))
    return BARE_CFM56_RATING.sub("cfm56", name)


def _replace_model(normalized_name: str) -> tuple[str | None, str]:
    """Return the family in `FAMILY_BY_PATTERN`, and `normalized_name` with it in place of the model."""
    for pattern, family in FAMILY_BY_PATTERN.items():
        if match := re.match(pattern, normalized_name):
            return family, family.casefold() + normalized_name[match.end() :]
    return None, normalized_name


def _count_common_prefix(first: str, second: str) -> int:
    return len(list(takewhile(bool, map(str.__eq__, first, second, strict=False))))


def find_families(type_name: str, known_names: Iterable[str]) -> list[str]:
    """Return the `known_names` that `type_name` or its family starts with, the most general first.

    >>> find_families("cfm 56-5b4/P", ["CFM56-5B4", "CFM56-7B", "CFM56-5B"])
    ['CFM56-5B', 'CFM56-5B4']
    >>> find_families("V2527-A5", ["V2527", "V2500", "V2533"]), find_families("Trent 7000", ["Trent700"])
    (['V2500', 'V2527'], [])
    """
    normalized_name = normalize_type_name(type_name)
    family, family_name = _replace_model(normalized_name)
    ranks = {}
    for name in known_names:
        key = normalize_type_name(name)
        is_other_family = family is not None and _replace_model(key)[0] not in (None, family)
        if key and not is_other_family and (normalized_name.startswith(key) or family_name.startswith(key)):
            ranks[name] = _count_common_prefix(key, normalized_name), len(key)
    return sorted(ranks, key=lambda name: (ranks[name], name))


def get_family(type_name: str) -> str:
    """Return the family of `type_name`, or the name itself if its family is not known.

    >>> [get_family(name) for name in ("Trent 772B-60", "PW1127G-JM", "leap 1a26", " PW127M")]
    ['Trent700', 'PW1100G', 'LEAP-1A', 'PW127M']
    """
    family, _ = _replace_model(normalize_type_name(type_name))
    return family or next(iter(find_families(type_name, PREFIX_FAMILIES)), type_name.strip())


def is_same_family(first_name: str, second_name: str) -> bool:
    """Return whether the types `first_name` and `second_name` have one family."""
    return normalize_type_name(get_family(first_name)) == normalize_type_name(get_family(second_name))
