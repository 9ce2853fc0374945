import numpy as np
import pytest
from scipy.io import savemat

from enginewatch.agent.readers.matlab import load_variables
from enginewatch.errors import UserError
from tests.support.commands import run_command
from tests.support.decoding import decode_files

DURATION_S = 90


def make_channel(values, rate_hz, unit=""):
    return {
        "data": np.broadcast_to(values, int(DURATION_S * rate_hz)).reshape(-1, 1),
        "Rate": rate_hz,
        "Units": unit,
    }


@pytest.fixture
def write_flight(tmp_path):
    def write_flight(file_name="flight.mat", **overrides):
        clock_s = (
            (2 + np.arange(2 * DURATION_S) // 2) // 6 * 6
        )  # starts 2 s past the minute, and steps by 6 s
        channels = {
            "EGT_1": make_channel(400.0 + np.arange(4 * DURATION_S), 4, "DEG"),
            "FF_1": make_channel(1000, 4, "LBS/HR"),
            "TAT": make_channel(np.arange(DURATION_S), 1, "DEG"),
            "ESN_1": make_channel(np.r_[0, 9, [1234] * (DURATION_S - 2)], 1),
            "ACID": make_channel(901, 1),
            "DATE_YEAR": make_channel(np.r_[[2165] * 10, [2003] * (DURATION_S - 10)], 1),
            "DATE_MONTH": make_channel(5, 1),
            "DATE_DAY": make_channel(6, 1),
            "GMT_HOUR": make_channel(7, 2),
            "GMT_MINUTE": make_channel(clock_s // 60, 2),
            "GMT_SEC": make_channel(clock_s % 60, 2),
        } | overrides
        savemat(
            tmp_path / file_name,
            {name: struct for name, struct in channels.items() if struct},
            do_compression=True,
        )
        return tmp_path / file_name

    return write_flight


def test_frame_times_follow_clock_updates(write_flight):
    first, second = decode_files(write_flight()).messages

    assert (first["aircraft"], first["time"], second["time"]) == (
        "901",
        "2003-05-06T07:00:02Z",
        "2003-05-06T07:01:02Z",
    )
    (engine,) = second["engines"]
    assert (engine["serial"], engine["egt_c"][0], engine["fuel_flow_kg_h"][0]) == ("1234", 640, 453.59237)
    assert second["tat_c"][:5] == [60, 60, 60, 60, 61]


@pytest.mark.parametrize("is_compressed", [False, True])
def test_only_named_variables_are_decompressed(tmp_path, is_compressed):
    noise = np.random.default_rng(0).random(1000)
    savemat(
        path := tmp_path / "a.mat", {"ALT": 1, "LONG_NAME": 2, "UNUSED": noise}, do_compression=is_compressed
    )
    path.write_bytes(path.read_bytes()[:-4000] + bytes(4000))  # corrupts the last variable

    actual = load_variables(path, ["ALT", "LONG_NAME", "ABSENT"])

    assert {name: value.item() for name, value in actual.items()} == {"ALT": 1, "LONG_NAME": 2}


def test_replay_of_arrays_equals_replay_of_their_json_and_recognizes_it_as_a_repeat(write_flight, tmp_path):
    egts_c = np.r_[np.nan, np.inf, -np.nan, 400.0 + np.arange(4 * DURATION_S - 3) / 7]
    path = write_flight(EGT_1=make_channel(egts_c, 4, "DEG"), BLV=make_channel(np.arange(DURATION_S), 1))
    (json_path := tmp_path / "flight.jsonl").write_text(run_command("decode", path).stdout)
    inputs = {"arrays": [path], "json": [json_path], "both": [path, json_path]}

    outputs = {
        name: run_command("replay", *paths, "--out", tmp_path / name) for name, paths in inputs.items()
    }

    scores = {(tmp_path / name / "scores.jsonl").read_text() for name in inputs}
    assert len(scores) == 1
    assert '"egt_c":[null,null,null,400.0,400.142857,' in scores.pop()
    assert "2 scored, 2 repeats" in outputs["both"].stdout


def test_bleed_bit_masks_give_each_engine_its_valve_pack_and_anti_ice(write_flight):
    engines = {f"EGT_{position}": make_channel(500, 4, "DEG") for position in (2, 3, 4)}
    switches = {"BLV": 0b1101, "PACK": 0b10, "EAI": 0b1000, "TAI": np.arange(DURATION_S) >= 1}

    frame, _ = decode_files(
        write_flight(**engines, **{k: make_channel(v, 1) for k, v in switches.items()})
    ).messages

    states = [
        [e[name][0] for e in frame["engines"]] for name in ("bleed_valve_open", "pack_on", "anti_ice_on")
    ]
    assert states == [[1, 0, 1, 1], [0, 0, 1, 1], [0, 0, 0, 1]]
    assert frame["anti_ice"][3:5] == [1, 2]


def test_file_name_gives_start_only_without_valid_clock(write_flight, tmp_path):
    write_flight("901200305040506.mat", GMT_SEC=None)
    write_flight("901200305040507_1.mat", GMT_SEC=None)  # by its name, it overlaps the first by 30 s
    write_flight("901200201010000.mat")

    assert [frame["time"] for frame in decode_files(tmp_path).messages] == [
        "2003-05-04T05:06:00Z",
        "2003-05-04T05:07:00Z",
        "2003-05-04T05:07:30Z",
        "2003-05-04T05:08:30Z",
        "2003-05-06T07:00:02Z",
        "2003-05-06T07:01:02Z",
    ]


def test_mapping_supplies_start_time_and_engine_type(write_flight, tmp_path):
    (mapping := tmp_path / "mapping.toml").write_text('start = 2003-01-01T00:00:00Z\nengine_type = "Example"')

    frame = decode_files(write_flight(GMT_SEC=None), mapping=mapping).messages[0]

    assert (frame["time"], frame["engines"][0]["type"]) == ("2003-01-01T00:00:00Z", "Example")


@pytest.mark.parametrize(
    ("overrides", "expected_text"),
    [
        ({"DATE_MONTH": make_channel(25, 1)}, "start = "),
        ({"EGT_1": None}, "no channel EGT_1"),
        ({"EGT_1": [1.0, 2.0]}, "not a readable"),
        ({"FF_1": make_channel(1, 4, "BBL/HR")}, "BBL/HR"),
    ],
)
def test_invalid_flight_error_names_cause(write_flight, overrides, expected_text):
    with pytest.raises(UserError, match=expected_text):
        decode_files(write_flight(**overrides))
