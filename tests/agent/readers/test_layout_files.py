import re
from pathlib import Path

import pytest

from enginewatch.errors import UserError
from tests.support.acars import encode_envelope, make_a320_cruise_text, make_single_block
from tests.support.decoding import decode_files

MANUAL = (Path(__file__).parents[3] / "docs" / "reference" / "acars.md").read_text()
EXAMPLE_LAYOUT = re.search(r"```toml\n(name = .*?)```", MANUAL, re.DOTALL)[1]
EXAMPLE_TEXT = re.search(r"```text\n(A21/.*?)```", MANUAL, re.DOTALL)[1]
CUSTOM_HEADER_LAYOUT = """
name = "Custom cruise"
header = "ENG,"
order = ["H", "L", "R"]
phase = "cruise"
engine_type = "Example"
date = { at = "H.2", format = "%Y-%m-%d" }
time = { at = "H.3", format = "%H:%M" }
engines.egt_c = { at = ["L.1", "R.1"] }
"""


@pytest.fixture
def decode_with_layout(tmp_path):
    def decode_with_layout(layout, *texts):
        (tmp_path / "custom.toml").write_text(layout)
        (tmp_path / "feed.jsonl").write_bytes(
            b"\n".join(encode_envelope(make_single_block(text)) for text in texts)
        )
        return decode_files(tmp_path / "feed.jsonl", layouts=tmp_path).messages

    return decode_with_layout


def test_documented_layout_extends_built_in_layouts(decode_with_layout):
    custom, built_in = decode_with_layout(EXAMPLE_LAYOUT, EXAMPLE_TEXT, make_a320_cruise_text())

    assert (custom["report"], custom["time"], custom["tat_c"], built_in["report"]) == (
        "21",
        "2025-06-09T14:20:00Z",
        -25.1,
        "01",
    )
    assert custom["engines"][0] == {
        "position": 1,
        "serial": "700101",
        "type": "CFM56-5B",
        "n1_pct": 84.2,
        "egt_c": 610.0,
        "fuel_flow_kg_h": pytest.approx(1247.38, abs=0.01),
        "oil_pressure_psi": 44.0,
    }


def test_custom_header_layout_decodes_report(decode_with_layout):
    (report,) = decode_with_layout(
        CUSTOM_HEADER_LAYOUT, "ENG,2025-06-09,14:20\r\n601.5\r\n603\r\n", "OTHER,1\r\n"
    )

    assert [engine["egt_c"] for engine in report["engines"]] == [601.5, 603]


@pytest.mark.parametrize(
    ("old", "new", "expected_text"),
    [
        ("egt_c", "egt", "`egt` is not one of"),
        ('"F"', '"furlong"', "not a known unit"),
        (', unit = "lb/h"', "", "fuel flow's `unit`"),
        ('["E1.3", "E2.3"]', '["E1.3"]', "2 field address"),
        ('"CC.2"', '"CC"', "date.at"),
        ('reports = ["21"]', "", "`reports`"),
    ],
)
def test_invalid_layout_error_names_file_and_cause(decode_with_layout, old, new, expected_text):
    with pytest.raises(UserError, match=f"custom.toml.*{expected_text}"):
        decode_with_layout(EXAMPLE_LAYOUT.replace(old, new))
