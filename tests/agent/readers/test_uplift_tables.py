"""Tables of oil uplifts, as input files."""

import pytest

from enginewatch.errors import UserError
from tests.support.decoding import decode_table

UPLIFT = {"maintenance": "oil_uplift", "aircraft": "X-ABCD", "time": "2025-06-13T00:00:00Z", "position": 2}


@pytest.mark.parametrize(
    "content",
    [
        "aircraft,position,event,start,quantity_qt,flight_hours\nX-ABCD,2,oil_uplift,2025-06-13,2,7.5\n",
        "Oil log\n\nTail;Date;Engine;Oil added (l);Flight hours\nX-ABCD;13.06.2025;2;1,892706;7,5\n;;;;\n",
        "Reg,Date,Time,Pos,Event,Qty,Hours since last uplift\nX-ABCD,2025-06-13,00:00,2,Oil uplift,2,7.5\n",
    ],
)
def test_uplift_is_read_as_a_maintenance_event(content):
    result = decode_table(content)

    assert (result.messages, result.rejects) == ([UPLIFT | {"quantity_qt": 2, "flight_hours": 7.5}], [])


def test_work_is_read_in_time_order_and_an_invalid_row_is_rejected():
    result = decode_table(
        "aircraft,position,event,start,quantity_qt\nX-ABCD,2,oil_uplift,2025-06-13,1\nX-ABCD,both,wash,2025-06-01,\n"
        "X-ABCD,2,oil_uplift,2025-06-14,some\nX-ABCD,,oil_uplift,2025-06-15,1\nX-ABCD,1,turbine,2025-06-16,\n"
    )

    assert result.messages == [
        {"maintenance": "wash", "aircraft": "X-ABCD", "time": "2025-06-01T00:00:00Z"},
        UPLIFT | {"quantity_qt": 1},
    ]
    assert [reject.source.rpartition(":")[2] for reject in result.rejects] == ["4", "5"]


def test_table_with_gas_path_readings_remains_a_table_of_reports():
    (message,) = decode_table(
        "Tail,Date,Phase,Pos,EGT,Oil added\nX-ABCD,2025-06-13,cruise,2,610,1\n"
    ).messages

    assert message["engines"] == [{"position": 2, "egt_c": 610}]


def test_unknown_unit_is_refused():
    with pytest.raises(UserError, match="neither quarts nor litres"):
        decode_table("Tail,Date,Pos,Oil added (cans)\nX-ABCD,2025-06-13,2,1\n")
