from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from enginewatch.errors import UserError
from tests.support.decoding import decode_table

START = "start = 2025-03-04"
LOCAL_START = datetime(2025, 3, 4, 18, 59, 58, tzinfo=UTC)
GARMIN_HEADER = """\
#airframe_info, log_version="1.00", airframe_name="Test"
#yyy-mm-dd, hh:mm:ss, hh:mm, ft Baro, gph, deg F, ft lbs, %, deg C
Lcl Date, Lcl Time, UTCOfst, AltB, E1 FFlow, E1 OilT, E1 Torq, E1 NG, E1 ITT
"""


def make_garmin_log(clock_s, offset="-05:00"):
    return GARMIN_HEADER + "".join(
        f"{LOCAL_START + timedelta(seconds=time_s):%Y-%m-%d, %H:%M:%S}, {offset}, "
        f"8000, 40, 176, 1200, 94, {600 + index}\n"
        for index, time_s in enumerate(clock_s)
    )


def list_samples(frames, name="egt_c", position=1):
    """Return the time and the value of each sample of `name` in `frames`."""
    return [
        (datetime.fromisoformat(frame["time"]) + timedelta(seconds=index / frame["rate_hz"]), value)
        for frame in frames
        for engine in frame["engines"]
        if engine["position"] == position
        for index, value in enumerate(engine.get(name, ()))
    ]


def test_garmin_log_applies_units_above_names_and_utc_offset(capsys):
    (frame,), rejects, _ = decode_table(make_garmin_log(range(3)))

    assert (frame["time"], frame["altitude_ft"], rejects) == ("2025-03-04T23:59:58Z", [8000] * 3, [])
    assert frame["engines"] == [
        {"position": 1, "n2_pct": [94] * 3, "egt_c": [600, 601, 602], "oil_temp_c": [80] * 3}
        | {"fuel_flow_kg_h": pytest.approx([121.56] * 3, abs=0.01), "torque_ft_lb": [1200] * 3}
    ]
    assert "not used" not in capsys.readouterr().err


def test_local_date_is_not_combined_with_utc_time():
    content = (
        '#airframe_info,aircraft_ident="N123ZZ"\n'
        "Date (yyyy-mm-dd),Time (hh:mm:ss),UTC Time (hh:mm:ss),UTC Offset (hh:mm),ITT (deg C)\n"
        "Lcl Date,Lcl Time,UTC Time,UTCOfst,E1 ITT\n"
    ) + "".join(f"2025-03-04,20:00:0{second},01:00:0{second},-05:00,700\n" for second in range(3))

    (frame,), rejects, _ = decode_table(content)

    assert (frame["aircraft"], frame["time"], rejects) == ("N123ZZ", "2025-03-05T01:00:00Z", [])


def test_local_time_without_offset_is_refused():
    with pytest.raises(UserError, match="time_zone = "):
        decode_table(make_garmin_log(range(3)).replace("UTCOfst", "Other"))


def test_recording_with_unrecognised_time_column_is_refused():
    with pytest.raises(UserError, match="row 3 names no time or phase, and 12 rows"):
        decode_table(make_garmin_log(range(12)).replace("Lcl Time", "Zeit"), 'aircraft = "X"')


def test_cylinders_of_piston_engine_are_not_read_as_engines():
    rows = "".join(f"2025-03-04 09:00:0{second},10,1400,1410,380\n" for second in range(3))

    (frame,) = decode_table("Time,Fuel Flow (gph),EGT1 (F),EGT2 (F),CHT1 (F)\n" + rows).messages

    assert frame["engines"] == [{"position": 1, "fuel_flow_kg_h": pytest.approx([27.2] * 3, abs=0.1)}]


@given(st.lists(st.booleans(), min_size=8, max_size=130).filter(lambda flags: flags[1] and not flags[2]))
def test_clock_that_skips_and_repeats_keeps_every_sample_near_its_time(is_late):
    clock_s = [index + late for index, late in enumerate(is_late)]

    frames, rejects, _ = decode_table(make_garmin_log(clock_s, "+00:00"))

    samples = list_samples(frames)
    assert ([value for _, value in samples], rejects) == ([*range(600, 600 + len(clock_s))], [])
    assert all(
        abs((time - LOCAL_START).total_seconds() - index) <= 1 for index, (time, _) in enumerate(samples)
    )
    assert len(frames) == -(-len(clock_s) // 60)


def test_gap_under_repeating_clock_starts_new_frame():
    frames = decode_table(make_garmin_log([0, 2, 2, 3, 4, 5, 15, 16, 17], "+00:00")).messages

    assert [frame["time"][11:] for frame in frames] == ["18:59:58Z", "19:00:13Z"]


def test_file_concatenated_with_itself_keeps_its_rate():
    log = make_garmin_log(range(9))

    assert decode_table(log + log.removeprefix(GARMIN_HEADER)).messages == decode_table(log).messages


def test_docket_table_with_exact_sample_times_is_read_at_rate_of_engine_readings():
    header = "Docket\nVehicle ID/Registration:,X-TEST\nDATA\n"
    header += "Time,Pitch,Altitude Press,Eng1 EGT,Eng2 EGT,Eng1 Oil Press\n"
    header += "(sec),(deg),(ft),(degF),(degC),(psi)\n,NUMBER,NUMBER,NUMBER,NUMBER,NUMBER\n"
    cell_by_slot = {0: ",9000,,,", 3: ",,1112,,", 11: ",,,{},"}
    rows = [
        f"{3600 + second + slot / 16},{cell_by_slot.get(slot, '2.5,,,,').format(500 + second)}"
        + ("*" if slot else "" if second % 4 else "45")
        for second in range(6)
        for slot in range(16)
    ]

    (frame,), rejects, _ = decode_table(header + "\n".join(rows), START)

    assert (frame["aircraft"], frame["time"], frame["rate_hz"]) == ("X-TEST", "2025-03-04T01:00:00Z", 1)
    assert (frame["altitude_ft"], rejects) == ([9000] * 6, [])
    assert frame["engines"] == [
        {"position": 1, "egt_c": [600] * 6, "oil_pressure_psi": [45, None, None, None, 45, None]},
        {"position": 2, "egt_c": [*range(500, 506)]},
    ]


def test_single_engine_table_with_zone_in_unit_row_passes_midnight():
    content = "Time,Eng N1,Altitude Press-2,Altitude Press-1\n(EDT),(%),(ft),(ft)\n"
    content += "23:59:58,80,1,2\n23:59:59,-99999,1,2\n00:00:00,82,1,2\n"

    (frame,) = decode_table(content, START).messages

    assert (frame["time"], frame["altitude_ft"]) == ("2025-03-05T03:59:58Z", [2] * 3)
    assert frame["engines"] == [{"position": 1, "n1_pct": [80, None, 82]}]


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("minute_lag_s", [0, 2])
@pytest.mark.parametrize("first_s", [0, 2])
def test_clock_in_three_columns_that_steps_every_four_seconds(is_sparse, minute_lag_s, first_s):
    start = datetime(2025, 3, 4, 23, 59, 40, tzinfo=UTC)
    rows = []
    for index in range(first_s, 40):
        second = (start + timedelta(seconds=index // 4 * 4)).second
        minute = start + timedelta(seconds=index - minute_lag_s)
        is_blank = is_sparse and index % 4 and index > first_s
        clock = f"{minute.hour},{minute.minute},{'' if is_blank else second}"
        rows.append(f"{index},{clock},{600 + index}")

    frames, rejects, _ = decode_table(
        "\n".join(["Time,GMT Hours,GMT Minutes,GMT Seconds,EGT-L", *rows]), START
    )

    expected = [(start + timedelta(seconds=index), 600 + index) for index in range(first_s, 40)]
    assert (list_samples(frames), rejects) == (expected, [])


def test_exact_seconds_take_priority_over_clock_in_three_columns():
    rows = "".join(f"{3600 + index / 2},1,0,0,{600 + index}\n" for index in range(4))

    (frame,) = decode_table("Time,GMT Hours,GMT Minutes,GMT Seconds,EGT1\n" + rows, START).messages

    assert (frame["time"], frame["rate_hz"]) == ("2025-03-04T01:00:00Z", 2)


def test_each_recording_in_table_has_its_own_rate():
    rows = [
        f"{tail},{1741078800 + start_s + index / rate_hz},600"
        for tail, start_s, rate_hz in (("X-A", 0, 1), ("X-A", 5000, 4), ("X-B", 0, 0.5))
        for index in range(20)
    ]

    frames = decode_table("\n".join(["Tail,Time,EGT1", *rows])).messages

    assert [(frame["rate_hz"], len(frame["engines"][0]["egt_c"])) for frame in frames] == [
        (1, 20),
        (4, 20),
        (0.5, 20),
    ]


def decode_channel(column, values, field):
    rows = (f"{1741078800 + index},{value},50" for index, value in enumerate(values))
    frames = decode_table("\n".join([f"Time,{column},N3_1", *rows])).messages
    return [value for _, value in list_samples(frames, field)]


@pytest.mark.parametrize(
    ("column", "field", "values", "expected"),
    [
        ("EGT1", "egt_c", [1023, 630, 1023, 1023, 520, 490, 1023], [None, 630, None, None, 520, 490, None]),
        ("EGT1", "egt_c", [880, 881, 1023, 882, 881], [880, 881, None, 882, 881]),
        ("EGT1", "egt_c", [1023] * 3, [None] * 3),
        ("N1_1", "n1_pct", [85, 127.88, 85, 127.875, 85, 127.9, 999.9], [85, None, 85, None, 85, None, None]),
        ("FF1 (pph)", "fuel_flow_kg_h", [0, 16368, 0], [0, None, 0]),
        ("Oil press 1", "oil_pressure_psi", [40, 255, 40, -9999.9], [40, None, 40, None]),
    ],
)
def test_invalid_word_is_missing(column, field, values, expected):
    assert decode_channel(column, values, field) == expected


@pytest.mark.parametrize(
    ("column", "field", "values"),
    [
        ("EGT1", "egt_c", [1015, 1019, 1023, 1023, 1027]),
        ("EGT1", "egt_c", [630, 630, 850, 1023, 1023, 1023]),
        ("EGT1", "egt_c", [630, 630, 1023, 900, 700]),
        ("EGT1", "egt_c", [630, 630, 1024, 630]),
        ("EGT1", "egt_c", [511] * 4),
        ("N1_1", "n1_pct", [40, 40, 63.875, 40]),
        ("FF1 (kg/h)", "fuel_flow_kg_h", [900, 900, 4092, 4100, 4100]),
    ],
)
def test_real_reading_with_value_of_invalid_word_is_kept(column, field, values):
    assert decode_channel(column, values, field) == values


@given(st.lists(st.integers(-30, 30), min_size=3, max_size=40))
def test_continuous_reading_is_never_removed(steps_c):
    values = [1023, *(1023 + sum(steps_c[: index + 1]) for index in range(len(steps_c)))]
    values.append(values[-1] + 1)

    assert decode_channel("EGT1", values, "egt_c") == values


def test_switches_are_read_for_each_engine():
    rows = "".join(f"{1741078800 + index},600,600,OPEN,{index % 2},ON,off,1,0\n" for index in range(3))

    (frame,) = decode_table(
        "Time,EGT1,EGT2,Bleed valve 1,Bleed valve 2,Pack 1,Pack 2,EAI L,EAI R\n" + rows
    ).messages

    names = ("bleed_valve_open", "pack_on", "anti_ice_on")
    assert [[engine[name] for name in names] for engine in frame["engines"]] == [
        [[True] * 3, [True] * 3, [1] * 3],
        [[0, 1, 0], [False] * 3, [0] * 3],
    ]


def test_switch_in_row_of_each_engine_belongs_to_that_engine():
    rows = "".join(f"{1741078800 + index},1,600,off\n{1741078800 + index},2,600,on\n" for index in range(3))

    (frame,) = decode_table("Time,Engine,EGT,Anti-ice\n" + rows).messages

    assert [engine["anti_ice_on"] for engine in frame["engines"]] == [[0] * 3, [1] * 3]


@given(st.lists(st.tuples(st.sampled_from([0, 0, 1, 1, 1, 1, 2, 4, 90, -3]), st.booleans()), max_size=40))
def test_every_row_under_random_clock_is_one_sample_or_rejected(steps):
    time_s, rows, expected = 1741078800, [], []
    for index, (step_s, is_valid) in enumerate(steps):
        time_s += step_s
        rows.append(f"X,{time_s},{500 + index if is_valid else 'hot'}")
        expected += [500 + index] * is_valid

    frames, rejects, _ = decode_table("\n".join(["Tail,Time,EGT1", *rows]), "rate_hz = 1")

    samples = list_samples(frames)
    rejected = [
        498 + int(reject.source.rpartition(":")[2]) for reject in rejects if "hot" not in reject.reason
    ]
    assert sorted([value for _, value in samples] + rejected) == expected
    assert len(samples) + len(rejects) == len(steps)
    assert [time for time, _ in samples] == sorted({time for time, _ in samples})


def make_recording(header, rows):
    return "\n".join([header, *rows, ""])


@pytest.mark.parametrize(
    ("column", "field", "values", "expected"),
    [
        ("Altitude", "altitude_ft", [-1, 24_010, -1, -1, 24_012], [None, 24_010, None, None, 24_012]),
        ("Altitude", "altitude_ft", [3, 0, -1, -2, -4, -1], [3, 0, -1, -2, -4, -1]),
        ("TAT", "tat_c", [-21, -0.25, -21.5], [-21, None, -21.5]),
        ("TAT", "tat_c", [-30, -0.25, -0.5, -1, -2], [-30, -0.25, -0.5, -1, -2]),
        ("Mach", "mach", [0.7, 1.023, 0.7], [0.7, None, 0.7]),
        ("TRA 1", "throttle_deg", [58.2, 179.8, 58.2, 179.82], [58.2, None, 58.2, None]),
        ("Oil temp 1 (F)", "oil_temp_c", [212, -1, 212], [100, None, 100]),
        ("EGT 1", "egt_c", [620, -1, 1023, 621], [620, None, None, 621]),
    ],
)
def test_signed_and_scaled_all_ones_words_are_missing_unless_continuous(column, field, values, expected):
    rows = [f"{index},80,{value}" for index, value in enumerate(values)]

    (frame,), rejects, _ = decode_table(make_recording(f"Time,N1 1,{column}", rows), START)

    assert ((frame | frame["engines"][0])[field], rejects) == (expected, [])


@pytest.mark.parametrize(
    ("header", "times", "expected"),
    [
        ("Time PST,N1 1\n(s),(%)", ["3600", "3601", "3602"], "09:00:00"),
        ("Time,N1 1\n(sec EDT),(%)", ["3600", "3601", "3602"], "05:00:00"),
        ("Time,N1 1\n(hh:mm:ss EDT),(%)", ["01:00:00", "01:00:01", "01:00:02"], "05:00:00"),
        ("Time,N1 1\nUTC-5,%", ["01:00:00", "01:00:01", "01:00:02"], "06:00:00"),
        ("Time (UTC+05:30),N1 1", ["10:00:00", "10:00:01", "10:00:02"], "04:30:00"),
        ("Time (ms),N1 1", ["60000", "61000", "62000"], "00:01:00"),
        ("Time,N1 1\n(min),(%)", ["90", "90.05", "90.1"], "01:30:00"),
        ("Time,N1 1\n(hhmmss),(%)", ["143000", "143001", "143002"], "14:30:00"),
    ],
)
def test_zone_and_notation_in_time_header_are_applied(header, times, expected):
    (frame,), rejects, _ = decode_table(make_recording(header, [f"{time},80" for time in times]), START)

    assert (frame["time"], frame["engines"][0]["n1_pct"], rejects) == (
        f"2025-03-04T{expected}Z",
        [80] * 3,
        [],
    )


@pytest.mark.parametrize(
    ("header", "row", "mapping"),
    [
        ("UTC time,N1 1", "2025-03-04 10:00:0{},80", 'time_zone = "Asia/Tokyo"'),
        ("Time,Time zone,N1 1", "2025-03-04 10:00:0{},,80", ""),
        ("Time,Time ms,N1 1", "2025-03-04 10:00:0{},0,80", ""),
        ("Time,Time zone,N1 1", "2025-03-04T10:00:0{}Z,Pacific,80", ""),
        ("Local date,Time,N1 1", "2025-03-04,19:00:0{},80", 'time_zone = "Asia/Tokyo"'),
    ],
)
def test_most_specific_time_and_zone_are_used(header, row, mapping):
    (frame,), rejects, _ = decode_table(make_recording(header, map(row.format, range(3))), mapping)

    assert (frame["time"], rejects) == ("2025-03-04T10:00:00Z", [])


@pytest.mark.parametrize("header", ["Local date,Time,N1 1", "Local date,UTC time,N1 1"])
def test_local_date_is_not_read_as_utc(header):
    with pytest.raises(UserError, match="is local"):
        decode_table(make_recording(header, ["2025-03-04,19:00:00,80"]))


def test_piston_engine_is_identified_by_values_of_its_columns():
    piston, turbine = (
        decode_table(make_recording(header, map(row.format, range(3))), START).messages[0]["engines"]
        for header, row in [
            ("Time,Manifold Press (inch Hg),Oil Press (PSI),EGT1 (deg F),EGT2 (deg F)", "{},24,60,1300,1310"),
            ("Time,E1 CHT1,E1 ITT", "{},,700"),
        ]
    )

    assert piston == [{"position": 1, "oil_pressure_psi": [60] * 3}]
    assert turbine == [{"position": 1, "egt_c": [700] * 3}]
