from datetime import UTC, datetime

import pytest

from enginewatch.agent.readers.config_files import read_fleet
from enginewatch.errors import UserError
from enginewatch.processors.schema.fleet import Fleet
from enginewatch.processors.schema.messages import Engine, Report

FLEET_TOML = """
[aircraft."X-ABCD"]
aliases = ["Y-OLD"]
operator = "Example Air"
aircraft_type = "A321"
engine_type = "CFM56-5B3"
rating = "5B3"
cycles_per_day = 4
engines = [
    { position = 1, serial = "700101", rating = "5B2", cycles = 1000, cycles_on = 2026-03-01 },
    { position = 2, reference_margin_c = 55 },
]

[[events]]
aircraft = "yold"
kind = "Wash"
time = 2026-03-10

[[events]]
aircraft = "X-ABCD"
position = 2
kind = "probe change"
time = 2026-03-05T08:00:00

[[events]]
serial = "700101"
kind = "shop_visit"
time = "2026-02-01T10:00:00+02:00"
"""


def make_time(day, hour=0, month=3):
    return datetime(2026, month, day, hour, tzinfo=UTC)


@pytest.fixture
def load_fleet(tmp_path):
    def load_fleet(text=FLEET_TOML):
        (tmp_path / "fleet.toml").write_text(text, encoding="utf-8-sig")
        return read_fleet(tmp_path / "fleet.toml")

    return load_fleet


def test_only_empty_fleet_is_falsy(load_fleet):
    assert (bool(Fleet()), bool(load_fleet("")), bool(load_fleet())) == (False, False, True)


def test_aliases_and_spellings_resolve_to_one_aircraft(load_fleet):
    fleet = load_fleet()

    assert [fleet.resolve_name(name) for name in ("XABCD", ".y-old", "X-OTHER")] == [
        "X-ABCD",
        "X-ABCD",
        "X-OTHER",
    ]
    assert (fleet.get_operator("X-ABCD"), fleet.get_operator("X-OTHER")) == ("Example Air", None)


def test_fleet_fills_types_and_engine_rating_overrides_aircraft_rating(load_fleet):
    engines = [Engine(1, "700101", "CFM56-5B"), Engine(2)]

    report = load_fleet().fill_engine_types(
        Report(aircraft="X-ABCD", time=make_time(1), phase="cruise", engines=engines)
    )

    assert report.aircraft_type == "A321"
    assert [(engine.type, engine.rating) for engine in engines] == [
        ("CFM56-5B3", "5B2"),
        ("CFM56-5B3", "5B3"),
    ]


def test_engine_lookup_prefers_serial_to_position(load_fleet):
    fleet = load_fleet()

    assert fleet.find_engine("X-OTHER", 2, "700101").cycles == 1000
    assert fleet.find_engine("X-ABCD", 1, "999999") is None
    assert fleet.find_engine("X-ABCD", 2, "999999").reference_margin_c == 55


def test_cycles_increase_with_utilisation(load_fleet):
    assert load_fleet().estimate_cycles("X-ABCD", 1, "700101", make_time(11)) == 1040


@pytest.mark.parametrize(
    ("position", "serial", "after", "until", "expected_kinds"),
    [
        (1, "700101", make_time(1, month=1), make_time(20), ["shop_visit", "wash"]),
        (2, None, make_time(1, month=1), make_time(20), ["probe_change", "wash"]),
        (2, None, make_time(5, 8), make_time(9, 23), []),
        (
            2,
            None,
            make_time(10, 22),
            make_time(11, 6),
            ["wash"],
        ),  # an event without a time covers the whole day
        (2, None, make_time(11), make_time(12), []),
    ],
)
def test_events_are_filtered_by_engine_and_time(load_fleet, position, serial, after, until, expected_kinds):
    events = load_fleet().find_events("X-ABCD", position, serial, after.timestamp(), until.timestamp())

    assert [event.kind for event in events] == expected_kinds


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        (FLEET_TOML.replace("operator", "operater"), "operater"),
        (FLEET_TOML.replace('"Wash"', '"rinse"'), "shop_visit"),
        (FLEET_TOML.replace("position = 2,", ""), "`position` or a `serial`"),
        (FLEET_TOML + '[aircraft."Y-OLD"]', "both X-ABCD and Y-OLD"),
        ("[aircraft", "not valid TOML"),
    ],
    ids=lambda value: value[:12],
)
def test_invalid_fleet_file_error_names_file_and_cause(load_fleet, text, expected_text):
    with pytest.raises(UserError, match=f"fleet.toml.*{expected_text}"):
        load_fleet(text)


@pytest.mark.parametrize(
    ("name", "value"), [("life_limit_cycles", "20,000"), ("life_limit_date", "30/06/2029")]
)
def test_invalid_life_limit_error_names_the_aircraft_and_field(load_fleet, name, value):
    with pytest.raises(UserError, match=f"X-ABCD.*{name}"):
        load_fleet(FLEET_TOML.replace("reference_margin_c = 55", f'{name} = "{value}"'))
