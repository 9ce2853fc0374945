"""Conversion of recordings and profiles to 1 Hz missions."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from enginewatch.agent.aesim.profiles import read_profile
from enginewatch.agent.aesim.recordings import FlightBuilder
from enginewatch.agent.config.settings import Settings
from enginewatch.agent.readers.mapping import TableMapping
from enginewatch.errors import UserError
from enginewatch.models.aesim.record import EGT, N1, RUNNING, SWITCH_COLUMNS, THROTTLE
from enginewatch.processors.schema.messages import Frame, FrameEngine
from enginewatch.processors.training.flights import split_flights

PROFILE_HEADER = "time_s,altitude_ft,mach,ambient_c,throttle_deg,running\n"


def make_frame(start_s, duration_s, rate_hz=1.0):
    """Return a frame with monotonically rising EGT and throttle; engine 2's throttle is 3° higher."""
    times_s = start_s + np.arange(round(duration_s * rate_hz)) / rate_hz
    ones = np.ones(len(times_s))
    engines = [
        FrameEngine(
            position, n1_pct=list(80 * ones), n2_pct=list(90 * ones), egt_c=list(500 + times_s),
            throttle_deg=list(3 * position + times_s**2 / 1000),
        )
        for position in (1, 2)
    ]  # fmt: skip
    return Frame(
        aircraft="X-TEST", time=datetime(2025, 1, 1, tzinfo=UTC) + timedelta(seconds=start_s),
        rate_hz=rate_hz, altitude_ft=list(9000 * ones), mach=list(0.5 * ones), tat_c=list(5 * ones),
        engines=engines,
    )  # fmt: skip


def build_flights(frames, **options):
    return list(FlightBuilder(Settings(), "throttle_deg", **options).build_flights(split_flights(frames)))


def build_first_record(frames, **options):
    return build_flights(frames, **options)[0].records[0]


@pytest.mark.parametrize("rate_hz", [0.25, 1, 2.5, 16])
def test_resampling_is_independent_of_sample_rate(rate_hz):
    record = build_first_record([make_frame(0, 60, rate_hz), make_frame(60, 60, rate_hz)])

    assert record.readings[1:115, EGT] == pytest.approx(500 + np.arange(1, 115), abs=0.25)
    assert not record.is_interpolated.any()


def test_resampling_discards_spikes_and_out_of_range_samples():
    frame = make_frame(0, 60)
    frame.engines[0].egt_c[10], frame.engines[0].egt_c[20], frame.engines[0].n2_pct[30] = 900, -390, 0

    record = build_first_record([frame])

    assert record.readings[:, EGT] == pytest.approx(500 + np.arange(60))
    assert record.mission[:, RUNNING].all()


def test_missing_frame_is_interpolated_and_excluded_from_valid_readings():
    record = build_first_record([make_frame(0, 60), make_frame(120, 60)])

    assert np.flatnonzero(record.is_interpolated).tolist() == list(range(60, 120))
    assert np.isnan(record.valid_readings[60:120]).all()
    assert np.isfinite(record.mission).all()


def test_missing_throttle_is_imputed_from_sister_engine():
    frames = [make_frame(start_s, 60) for start_s in (0, 60, 120)]
    del frames[1].engines[0]

    assert build_first_record(frames).mission[:, THROTTLE] == pytest.approx(3 + np.arange(180) ** 2 / 1000)


def test_running_state_uses_n1_only_with_fallback_enabled():
    frame = make_frame(0, 60)
    frame.engines[0].n2_pct = frame.engines[1].n2_pct = None

    assert build_first_record([frame], allow_n1_fallback=True).mission[:, RUNNING].all()
    with pytest.raises(UserError, match=r"\b1\b.*X-TEST.*n2_pct"):
        build_first_record([frame])


def test_build_flights_error_names_missing_air_data_channel():
    frame = make_frame(0, 60)
    frame.mach = None

    with pytest.raises(UserError, match=r"X-TEST.*\bmach\."):
        build_first_record([frame])


def test_engine_switches_override_aircraft_switches_and_default_when_absent():
    frames = [make_frame(0, 60), make_frame(60, 60)]
    frames[0].packs, frames[1].packs = "off", "high"
    frames[0].anti_ice, frames[1].anti_ice = [1] * 60, [2] * 60
    for frame in frames:
        frame.engines[0].anti_ice_on, frame.engines[0].bleed_valve_open = False, [False, None] * 30

    first, second = (
        record.mission[[30, 90]][:, SWITCH_COLUMNS] for record in build_flights(frames)[0].records
    )

    assert first.tolist() == [[0, 0, 0, 0], [0, 1, 0, 1]]
    assert second.tolist() == [[1, 0, 1, 0], [1, 1, 1, 1]]


def test_off_duration_counts_from_last_running_second_of_earlier_flight():
    frames = [make_frame(0, 60), make_frame(0, 60)]
    frames[1].time += timedelta(hours=2)
    frames[0].engines[0].n2_pct[40:] = [0.0] * 20

    durations_s = [[record.off_duration_s for record in flight.records] for flight in build_flights(frames)]

    assert durations_s == [[None, None], [7200 - 39, 7200 - 59]]


def test_zero_n1_behind_running_core_is_missing():
    frame = make_frame(0, 60)
    frame.engines[0].n1_pct[20:40] = [0.0] * 20

    assert np.flatnonzero(np.isnan(build_first_record([frame]).readings[:, N1])).tolist() == [*range(20, 40)]


def test_zeros_at_recorder_restart_are_not_a_shutdown():
    resumed_frame = make_frame(120, 60)
    for engine in resumed_frame.engines:
        engine.n2_pct[:2] = [0.0, 0.0]

    assert build_first_record([make_frame(0, 60), resumed_frame]).mission[:, RUNNING].all()


def test_record_has_recorder_resolution_and_rate():
    record = build_first_record([make_frame(0, 60, rate_hz=4)])

    assert (record.resolutions[EGT], record.rate_hz) == (0.25, 4)
    assert np.isnan(record.resolutions[N1])


def test_record_has_converter_resolution_and_rounding_step():
    frame = make_frame(0, 60, rate_hz=4)
    frame.engines[0].egt_c = (500 + np.round(1.6 * np.arange(len(frame.engines[0].egt_c))) / 2).tolist()

    record = build_first_record([frame])

    assert (record.resolutions[EGT], record.rounding_steps[EGT]) == pytest.approx((0.8, 0.5))


@pytest.fixture
def parse_profile(tmp_path):
    def write_and_read(text):
        (path := tmp_path / "profile.csv").write_text(text, encoding="utf-8")
        return read_profile(path, TableMapping(), "throttle_deg")

    return write_and_read


@pytest.mark.parametrize(
    "text",
    [
        PROFILE_HEADER + "0,0,0,15,0,0\n2,,,,,1\n4,1000,0.5,5,40,1\n",
        "A title\nTLA;Time (s);Altitude (m);Mach;OAT (°F);Engine running\n0;10;0;0;59;no\n;12;;;;yes\n\n"
        "40;14;304,8;0,5;41;yes\n",
    ],
)
def test_profile_interpolates_values_and_holds_running_flag(parse_profile, text):
    mission = parse_profile(text)

    assert mission[:, RUNNING].tolist() == [0, 0, 1, 1, 1]
    assert mission[1, :RUNNING] == pytest.approx([12.5, 250, 0.125, 10])


def test_profile_converts_tat_and_defaults_to_running(parse_profile):
    mission = parse_profile("time,alt,mach,tat,throttle\n0,0,0.5,26.85,9\n1,0,0.5,26.85,9\n")

    assert mission[0] == pytest.approx([300 / 1.05 - 273.15, 0, 0.5, 9, 1, 1, 1, 0, 0])


def test_profile_holds_switch_columns(parse_profile):
    mission = parse_profile(
        "time,alt,mach,oat,throttle,bleed_valve_open,packs,anti_ice\n0,0,0,15,0,closed,off,off\n2,0,0,15,0,1,on,2\n"
    )

    assert mission[:, SWITCH_COLUMNS].tolist() == [[0, 0, 0, 0], [0, 0, 0, 0], [1, 1, 1, 1]]


def test_profile_derives_running_flag_from_n2(parse_profile):
    mission = parse_profile("time,alt,mach,oat,throttle,N2\n0,0,0,15,0,0\n3,0,0,15,0,66\n")

    assert mission[:, RUNNING].tolist() == [0, 0, 1, 1]


def test_read_profile_returns_none_for_recorder_export(parse_profile):
    assert parse_profile("time,alt,mach,tat,TLA 1,N2 1\n2025-01-01 00:00:00,0,0,15,0,60\n") is None


@pytest.mark.parametrize(
    ("text", "expected_pattern"),
    [
        ("a,b\n1,2\n", "time_s, altitude_ft, mach, ambient_c"),
        ("time_s,mach,throttle_deg\n0,0,0\n", "ambient_c.*altitude_ft$"),
        (PROFILE_HEADER + "0,0,0,15,0,0\n", r"\b2 rows.*\b1$"),
        (PROFILE_HEADER + "5,0,0,15,0,0\n5,0,0,15,0,0\n", "row 3:.*time"),
        (PROFILE_HEADER + "0,0,0,288,0,0\n", "row 2: ambient_c.*'288'.*-100.*70"),
        (PROFILE_HEADER + "0,high,0,15,0,0\n", "row 2: altitude_ft.*'high'"),
        (PROFILE_HEADER + "0,0,0,15,0,maybe\n", "row 2: running.*'maybe'"),
        (PROFILE_HEADER + "0,0,,15,0,0\n1,0,,15,0,0\n", "column mach"),
    ],
)
def test_invalid_profile_error_names_row_column_or_value(parse_profile, text, expected_pattern):
    with pytest.raises(UserError, match=expected_pattern):
        parse_profile(text)
