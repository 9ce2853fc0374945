import pytest

from enginewatch.agent.readers.tables.column_names import list_spellings, parse_column_name
from enginewatch.processors.schema.messages import Engine
from enginewatch.processors.schema.units import find_unit


@pytest.mark.parametrize("field", Engine.__struct_fields__)
def test_message_field_names_are_valid_column_names(field):
    assert parse_column_name(field).field == field


def test_every_listed_name_parses_to_its_field():
    for spelling in list_spellings():
        name = spelling.name.replace("#", "1") + " 1" * (spelling.needs_position and "#" not in spelling.name)

        assert parse_column_name(name).field == spelling.field, name


@pytest.mark.parametrize(
    ("name", "field", "position"),
    [
        ("N1", "n1_pct", None),
        ("N1_2", "n1_pct", 2),
        ("N21", "n2_pct", 1),
        ("N1 #2 (%)", "n1_pct", 2),
        ("ENG1_EGT", "egt_c", 1),
        ("egt_c_4", "egt_c", 4),
        ("Engine 2 ESN", "serial", 2),
        ("EGT (Eng 2)", "egt_c", 2),
        ("FuelFlowL", "fuel_flow_kg_h", 1),
        ("Right Oil Temp", "oil_temp_c", 2),
        ("EGT Margin", "oem_egt_margin_c", None),
        ("A/C Reg.", "aircraft", None),
        ("Date/Time (UTC)", "time", None),
        ("Time (hh:mm) UTC", "time", None),
        ("R/H EGT", "egt_c", 2),
        ("Left Engine EGT", "egt_c", 1),
        ("Engine", "position", None),
        ("zpcn25", "n2_pct", None),
        ("N12C", "n1_pct", 2),
        ("E1 NG", "n2_pct", 1),
        ("NH", "n2_pct", None),
        ("T25_2", "t25_c", 2),
        ("ZPS3", "ps3_psi", None),
        ("Eng1 Bleed Valve", "bleed_valve_open", 1),
        ("Pack", "packs", None),
        ("Pack 2", "pack_on", 2),
        ("Engine Anti-ice", "anti_ice", None),
        ("Eng 1 Anti-ice", "anti_ice_on", 1),
        ("Vibration N1 #1 Bearing", "vibration", None),
        ("N2 Vib", "core_vibration", None),
        ("Altitude Press-1", "altitude_ft", None),
        ("LH Engine FMF", "fuel_flow_kg_h", 1),
    ],
)
def test_column_name_parses_to_field_and_position(name, field, position):
    assert parse_column_name(name)[:2] == (field, position)


@pytest.mark.parametrize(
    "name",
    [
        "N1 command",
        "EGT limit",
        "EGT (°R)",
        "FF (imp gal/h)",
        "FF (kgs)",
        "EGT 5",
        "Block time",
        "Radio altitude",
        "N1C",
        "E1 EGT3",
        "ZT49_D",
        "Hyd Oil Press - A",
        "APU EGT",
    ],
)
def test_similar_but_unknown_column_name_is_ignored(name):
    assert parse_column_name(name) is None


@pytest.mark.parametrize(
    ("name", "raw_value", "value"),
    [
        ("EGT [°F]", 1112, 600),
        ("EGT margin (F)", 18, 10),
        ("TAT_K", 250.15, -23),
        ("Alt (m)", 3048, 10_000),
        ("FL", 350, 35_000),
        ("FF pph", 1000, 453.59237),
        ("WF (kg/s)", 0.5, 1800),
        ("PS3 (kPa)", 689.4757, 99.999996),
        ("T25 (K)", 350.15, 77),
        ("Fuel Flow (gal/hour)", 100, 303.906888),
        ("Oil pressure (bar)", 1, 14.503774),
    ],
)
def test_unit_in_column_name_is_converted(name, raw_value, value):
    column = parse_column_name(name)

    assert find_unit(column.field, column.unit).convert(raw_value) == value
