"""Reads a NASA DASHlink flight: a MATLAB file with one struct of `data`, `Rate` and `Units` per channel."""

import re
from collections.abc import Collection, Iterator
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from enginewatch.agent.readers.chunks import NumberedLine
from enginewatch.agent.readers.context import ReaderContext
from enginewatch.agent.readers.frames import compute_frame_length
from enginewatch.agent.readers.mapping import TableMapping, format_mapping_hint
from enginewatch.agent.readers.matlab import load_variables
from enginewatch.errors import UserError
from enginewatch.processors.ingest.sample_arrays import PackedFrame
from enginewatch.processors.schema.input_limits import EARLIEST_YEAR
from enginewatch.processors.schema.messages import AIRFRAME_ANTI_ICE_LEVEL, MAX_ENGINES, Frame
from enginewatch.processors.schema.units import find_unit

AIRCRAFT_PARAMETER_BY_FIELD = {"altitude_ft": "ALT", "mach": "MACH", "tat_c": "TAT"}
ENGINE_PARAMETER_BY_FIELD = {
    "n1_pct": "N1",
    "n2_pct": "N2",
    "egt_c": "EGT",
    "fuel_flow_kg_h": "FF",
    "throttle_deg": "PLA",
    "vibration": "VIB",
    "oil_pressure_psi": "OIP",
    "oil_temp_c": "OIT",
}
# Each switch is a bit mask, with the bit of each position. The left pack serves engines 1 and 2.
SWITCH_BITS_BY_FIELD = {
    "bleed_valve_open": ("BLV", (0, 1, 2, 3)),
    "pack_on": ("PACK", (0, 0, 1, 1)),
    "anti_ice_on": ("EAI", (0, 1, 2, 3)),
}
AIRFRAME_ANTI_ICE_PARAMETERS = ("WAI_1", "WAI_2", "TAI")
CLOCK_PARAMETERS = ("DATE_YEAR", "DATE_MONTH", "DATE_DAY", "GMT_HOUR", "GMT_MINUTE", "GMT_SEC")
POSITIONS = range(1, MAX_ENGINES + 1)
EGT_PARAMETERS = [f"EGT_{position}" for position in POSITIONS]
LOADED_PARAMETERS = [
    *AIRCRAFT_PARAMETER_BY_FIELD.values(),
    *(
        f"{name}_{position}"
        for name in (*ENGINE_PARAMETER_BY_FIELD.values(), "ESN")
        for position in POSITIONS
    ),
    *CLOCK_PARAMETERS,
    "ACID",
    *(name for name, _ in SWITCH_BITS_BY_FIELD.values()),
    *AIRFRAME_ANTI_ICE_PARAMETERS,
]
MAX_YEAR = 2100
MAX_CLOCK_STEP_COUNT = 21
RATE_RANGE_HZ = (1 / 64, 64)
FILE_STEM = re.compile(r"\d{15}(?!\d)")  # matches TTTYYYYMMDDHHMM, before any suffix
MAX_NAME_ERROR = timedelta(minutes=2)  # the maximum offset between a file name and the recorded clock

type Channels = dict[str, RecordedChannel]


class RecordedChannel(NamedTuple):
    """The samples, sample rate and unit of one recorded channel."""

    data: NDArray[np.float64]
    rate_hz: float
    unit: str

    def resample(self, sample_count: int, rate_hz: float) -> NDArray[np.float64]:
        """Return `sample_count` values at `rate_hz`, by zero-order hold; NaN past the end."""
        if rate_hz == self.rate_hz and sample_count <= len(self.data):
            return self.data[:sample_count]
        if rate_hz == self.rate_hz:
            return np.append(self.data, np.full(sample_count - len(self.data), np.nan))
        return self.get_values(_compute_source_indexes(sample_count, rate_hz, self.rate_hz))

    def get_values(self, indexes: NDArray[np.int_]) -> NDArray[np.float64]:
        """Return the values at `indexes`; NaN past the end."""
        return np.append(self.data, np.nan).take(indexes, mode="clip")


@lru_cache(maxsize=8)  # the channels of a recording have few distinct rates
def _compute_source_indexes(sample_count: int, rate_hz: float, source_rate_hz: float) -> NDArray[np.int_]:
    return (np.arange(sample_count) * source_rate_hz / rate_hz).astype(int)


def read_flight(path: Path, context: ReaderContext) -> Iterator[NumberedLine]:
    """Yield the flight at `path` as frames at the EGT rate, numbered by their first sample.

    The mapping in `context` overrides the start time, the aircraft and the types.
    """
    channels, mapping = _load_channels(path, LOADED_PARAMETERS), context.mapping
    positions = _list_positions(channels)
    egt = channels[f"EGT_{positions[0]}"]
    start = _find_start_time(path, channels, context)
    registration = mapping.aircraft or _read_identifier(channels.get("ACID")) or context.stem
    header = _build_header(channels, positions, registration, start, egt.rate_hz, mapping)
    parts = [_convert_readings(channels, AIRCRAFT_PARAMETER_BY_FIELD, "")] + [
        _convert_readings(channels, ENGINE_PARAMETER_BY_FIELD, f"_{position}")
        | _convert_switches(channels, position)
        for position in positions
    ]
    if anti_ice := _convert_anti_ice(channels, len(egt.data), egt.rate_hz):
        parts[0]["anti_ice"] = anti_ice
    field_names = tuple(map(tuple, parts))
    readings = [each for part in parts for each in part.values()]
    frame_length = compute_frame_length(egt.rate_hz)
    first_indexes = range(0, len(egt.data), frame_length)
    # Each frame's samples are contiguous, so that sending them to another process needs no copy.
    samples = np.empty((len(first_indexes), len(readings), frame_length))
    for row, channel in enumerate(readings):
        samples[:, row] = channel.resample(samples[:, row].size, egt.rate_hz).reshape(-1, frame_length)
    for first_index, frame_samples in zip(first_indexes, samples, strict=True):
        time = start + timedelta(seconds=first_index / egt.rate_hz)
        yield (
            first_index + 1,
            PackedFrame(header, field_names, time, frame_samples[:, : len(egt.data) - first_index]),
        )


def read_start_time(path: Path, context: ReaderContext) -> datetime:
    """Return the time of the first frame that `read_flight` yields for `path` and `context`."""
    return _find_start_time(path, _load_channels(path, CLOCK_PARAMETERS), context)


def _find_start_time(path: Path, channels: Channels, context: ReaderContext) -> datetime:
    start = context.mapping.start or _read_clock(channels)
    if start is None:
        egts = _load_channels(path, EGT_PARAMETERS)
        egt = egts[f"EGT_{_list_positions(egts)[0]}"]
        start = _estimate_start_time(context, len(egt.data) / egt.rate_hz)
    return start if start.tzinfo else start.replace(tzinfo=UTC)


def _list_positions(channels: Channels) -> list[int]:
    if positions := [position for position in POSITIONS if f"EGT_{position}" in channels]:
        return positions
    raise UserError("the file is not a DASHlink flight: it has no channel EGT_1")


def _build_header(
    channels: Channels,
    positions: list[int],
    registration: str,
    start: datetime,
    rate_hz: float,
    mapping: TableMapping,
) -> Frame:
    engines = [
        {
            "position": position,
            "serial": _read_identifier(channels.get(f"ESN_{position}")),
            "type": mapping.engine_type,
        }
        for position in positions
    ]
    fields = {"aircraft": registration, "time": start, "rate_hz": rate_hz, "engines": engines}
    try:
        return msgspec.convert(fields | {"aircraft_type": mapping.aircraft_type}, Frame)
    except msgspec.ValidationError as error:
        raise UserError(f"the flight's aircraft, serials or types are invalid: {error}") from error


def _load_channels(path: Path, names: Collection[str]) -> Channels:
    try:
        channels = {
            name: RecordedChannel(
                struct["data"].item().ravel().astype(float),
                float(struct["Rate"].item().item()),
                "".join(struct["Units"].item().astype(str).ravel()),
            )
            for name, struct in load_variables(path, names).items()
        }
    except Exception as error:  # SciPy's parser raises errors of many types for a corrupt file
        raise UserError(f"the file is not a readable DASHlink flight: {error}") from error
    for name, channel in channels.items():
        if not RATE_RANGE_HZ[0] <= channel.rate_hz <= RATE_RANGE_HZ[1]:
            raise UserError(f"channel {name} has a rate of {channel.rate_hz:g} Hz")
    return {name: channel for name, channel in channels.items() if len(channel.data)}


def _convert_readings(channels: Channels, names: dict[str, str], suffix: str) -> Channels:
    """Return the `channels` that have one of `names` and `suffix`, in our units and keyed by field."""
    readings = {}
    for field, name in names.items():
        if channel := channels.get(name + suffix):
            unit = find_unit(field, channel.unit)
            if unit is None:
                raise UserError(
                    f"channel {name}{suffix} is in {channel.unit!r}, which is not a known unit for {field}"
                )
            values = channel.data * unit.factor
            values += unit.offset
            values.round(6, out=values)
            values[~np.isfinite(values)] = np.nan
            readings[field] = channel._replace(data=values)
    return readings


def _convert_switches(channels: Channels, position: int) -> Channels:
    switches = {}
    for field, (name, bits) in SWITCH_BITS_BY_FIELD.items():
        if channel := channels.get(name):
            is_valid = (channel.data >= 0) & (channel.data < 2**MAX_ENGINES)
            states = np.where(is_valid, channel.data, 0).astype(int) >> bits[position - 1] & 1
            switches[field] = channel._replace(data=np.where(is_valid, states, np.nan))
    return switches


def _convert_anti_ice(channels: Channels, sample_count: int, rate_hz: float) -> RecordedChannel | None:
    """Return 1 for a sample with engine anti-ice only, and 2 with airframe anti-ice; None if not recorded."""
    levels = [
        (channels[name].resample(sample_count, rate_hz) > 0)
        * (1.0 if name == "EAI" else AIRFRAME_ANTI_ICE_LEVEL)
        for name in ("EAI", *AIRFRAME_ANTI_ICE_PARAMETERS)
        if name in channels
    ]
    return RecordedChannel(np.max(levels, axis=0), rate_hz, "") if levels else None


def _read_identifier(channel: RecordedChannel | None) -> str | None:
    """Return the mode of the positive values of `channel`, because single values may be corrupt."""
    if channel is None:
        return None
    values = channel.data[np.isfinite(channel.data) & (channel.data > 0)]
    distinct_values, counts = np.unique(values, return_counts=True)
    return str(int(distinct_values[counts.argmax()])) if len(values) else None


def _read_clock(channels: Channels) -> datetime | None:
    """Return the start time from the clock `channels`, or None if they have no valid time.

    The clock updates every few seconds, is exact only at an update, and is invalid without power. Each update
    yields one estimate. The result is the median of the first estimates, because the clock drifts.
    """
    starts_s = []
    if all(name in channels for name in CLOCK_PARAMETERS):
        seconds = channels["GMT_SEC"]
        steps = np.flatnonzero(np.diff(seconds.data)) + 1
        steps = steps if len(steps) else np.zeros(1, int)
        clock = np.column_stack(
            [
                channels[name].get_values((steps * channels[name].rate_hz / seconds.rate_hz).astype(int))
                for name in CLOCK_PARAMETERS
            ]
        )
        for step, parts in zip(steps.tolist(), map(np.ndarray.tolist, clock), strict=True):
            try:
                year, month, day, hour, minute, second = map(int, parts)
                timestamp = datetime(year, month, day, hour, minute, second, tzinfo=UTC)
            except ValueError, OverflowError:
                continue
            if EARLIEST_YEAR <= year < MAX_YEAR:
                starts_s.append(timestamp.timestamp() - step / seconds.rate_hz)
            if len(starts_s) == MAX_CLOCK_STEP_COUNT:
                break
    return datetime.fromtimestamp(round(median_low(starts_s)), UTC) if starts_s else None


def _estimate_start_time(context: ReaderContext, duration_s: float) -> datetime:
    """Return the start that the file name in `context` implies for a recording of `duration_s`.

    A name is only accurate to MAX_NAME_ERROR. Where consecutive recordings would overlap by less, the later
    one starts at the end of the earlier, so that none of its samples is late.
    """
    stem = context.stem
    try:
        named_start = datetime.strptime(f"{stem[3:15]}Z" if FILE_STEM.match(stem) else "", "%Y%m%d%H%M%z")
    except ValueError:
        hint = format_mapping_hint("start = 2004-02-02T06:30:00Z")
        raise UserError(
            "the recorded clock has no valid time, and the file name is not TTTYYYYMMDDHHMM.mat. "
            f"To set the start time, {hint}"
        ) from None
    earlier_ends = [
        end
        for other_stem, end in context.estimated_ends.items()
        if other_stem[:3] == stem[:3] and other_stem < stem and end - named_start <= MAX_NAME_ERROR
    ]
    start = max([named_start, *earlier_ends])
    context.estimated_ends[stem] = start + timedelta(seconds=duration_s)
    context.print_note(f"the clock has no valid time; from the file name, the start is {start:%F %T} UTC")
    return start
