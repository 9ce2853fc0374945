"""Type names as people write them get the limits of their family, and of no other."""

import pytest

from tests.support.monitoring import create_monitor

USER_LIMITS_C = {"PW1100G": 1083, "Trent700": 900, "PW4000": 620, "V2500-A5": 640}


@pytest.fixture(scope="module")
def registry():
    types = {name: {"limits": {"egt_takeoff_c": limit_c}} for name, limit_c in USER_LIMITS_C.items()}
    return create_monitor(types=types).registry


@pytest.mark.parametrize(
    ("type_name", "expected_limit_c"),
    [
        ("CFM 56-5B4", 950), ("cfm56 5b6/p", 950), ("5B4/P", 950), ("CFM International CFM56-7B26E", 950),
        ("CFM LEAP-1A26", 1060), ("Leap 1B28", 1038),
        ("V2527", 635), ("IAE V2533", 650), ("V2500", 650), ("V2527-A5", 640), ("V2527E\N{EN DASH}A5", 640),
        ("PW1127G-JM", 1083), ("PW1133GA-JM", 1083), ("P&W 4168A", 620),
        ("Trent 772B-60", 900), ("Rolls-Royce RB211 Trent 772-60", 900),
        ("Trent 7000-72", None), ("Trent 892", None), ("PW1524G", None), ("PW127M", None),
        ("CFM56-5C4", None), ("CFM56", None), ("LEAP", None), ("-", None),
    ],
)  # fmt: skip
def test_type_name_gets_the_limit_of_its_family(registry, type_name, expected_limit_c):
    assert registry.get_profile(type_name).limits.egt_takeoff_c == expected_limit_c
