"""Writes scores as one flat Parquet table: a row for each report, snapshot, flight or sample."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import inspect
from msgspec.structs import replace
from pyarrow import parquet

from enginewatch.agent.batch.flight_scores import FlightScore
from enginewatch.agent.batch.sharding import Indexed, compute_merge_order
from enginewatch.agent.report.flights import count_samples
from enginewatch.processors.frame_scoring import PER_SAMPLE_FIELDS
from enginewatch.processors.ingest.sample_arrays import concatenate_samples, number_samples
from enginewatch.processors.schema.outputs import FrameScore, Score
from enginewatch.processors.score_table import ScoreTable

ROW_GROUP_ROW_COUNT = 100_000
SWITCH_FIELDS = ("bleed_valve_open", "pack_on", "anti_ice_on")  # each is a number or a Boolean
TIME_TYPE = pa.timestamp("us", "UTC")
# The first entry that matches one of a field's types applies, so a per-sample field is a number.
ARROW_TYPES = {
    inspect.FloatType: pa.float64(),
    inspect.IntType: pa.int64(),
    inspect.DateTimeType: TIME_TYPE,
    inspect.StrType: pa.string(),
    inspect.LiteralType: pa.string(),
}


def _convert_type(field_type: inspect.Type) -> pa.DataType:
    members = {type(member): member for member in getattr(field_type, "types", [field_type])}
    for key, arrow_type in ARROW_TYPES.items():
        if key in members:
            return arrow_type
    match next(iter(members.values())):
        case inspect.StructType(fields=fields):
            return pa.struct({field.name: _convert_type(field.type) for field in fields})
        case inspect.DictType(value_type=value_type):
            return pa.map_(pa.string(), _convert_type(value_type))
        case inspect.TupleType(item_types=(item_type, *_)) | inspect.CollectionType(item_type=item_type):
            return pa.list_(_convert_type(item_type))
    raise TypeError(f"{field_type} has no Arrow type")


ROW_TYPE = pa.struct(
    {"kind": pa.string()}
    | {
        field.name: field.type
        for score_type in inspect.multi_type_info([Score, FlightScore])
        for field in _convert_type(score_type)
        if field.name != "snapshots"
    }
)


def _convert_switches(readings: dict[str, Any]) -> None:
    for name in SWITCH_FIELDS:
        if name in readings:
            readings[name] = float(readings[name])


def _build_report_rows(scores: ScoreTable) -> pa.Table:
    """Return what `_build_rows` does for `scores`, without an object for each."""
    arrays, columns = [], scores.columns | {"kind": np.full(len(scores), "report", object)}
    for field in ROW_TYPE:
        if (column := columns.get(field.name)) is None:
            arrays.append(pa.nulls(len(scores), field.type))
        elif column.dtype != object:
            arrays.append(pa.array(column, field.type, mask=~np.isfinite(column)))
        else:
            values = msgspec.to_builtins(column.tolist(), builtin_types=[datetime])
            for readings in values if field.name == "readings" else ():
                _convert_switches(readings)
            arrays.append(pa.array(values, field.type, from_pandas=True))
    return pa.Table.from_arrays(arrays, schema=pa.schema(ROW_TYPE))


def _build_rows(kinds: Sequence[str], scores: Sequence[Any]) -> pa.Table:
    rows = msgspec.to_builtins(scores, builtin_types=[datetime])
    for row, kind in zip(rows, kinds, strict=True):
        row["kind"] = kind
        _convert_switches(row.get("readings", {}))
    return pa.Table.from_struct_array(pa.array(rows, ROW_TYPE, from_pandas=True))  # NaN becomes null


def build_summary_rows(summary: Indexed[Score | FlightScore]) -> Indexed[Any]:
    """Return a table with a row for each score in `summary`, and one for each snapshot of a flight."""
    if isinstance(summary.items, ScoreTable):
        return Indexed(_build_report_rows(summary.items), summary.indexes)
    kinds, scores, row_counts = list[str](), list[Score | FlightScore](), []
    for score in summary.items:
        snapshots = score.snapshots if isinstance(score, FlightScore) else []
        kinds += ["flight" if isinstance(score, FlightScore) else "report"] + ["snapshot"] * len(snapshots)
        scores += score, *snapshots
        row_counts.append(1 + len(snapshots))
    return Indexed(_build_rows(kinds, scores), np.repeat(summary.indexes, row_counts))


def build_sample_rows(scores: Indexed[Score]) -> Indexed[Any]:
    """Return a table with a row for each sample of the frame scores among `scores`."""
    is_frame = np.array([isinstance(score, FrameScore) for score in scores.items], np.bool_)
    frames = [score for score in scores.items if isinstance(score, FrameScore)]
    no_samples = dict.fromkeys(PER_SAMPLE_FIELDS) | {"trace": None, "snapshots": (), "flight_summaries": None}
    headers = _build_rows(["sample"] * len(frames), [replace(frame, **no_samples) for frame in frames])
    if not frames:
        return Indexed(headers, scores.indexes[is_frame])
    sample_counts = np.array(list(map(count_samples, frames)))
    frame_of_row = np.repeat(np.arange(len(frames)), sample_counts)
    table = headers.take(frame_of_row)
    sample_indexes = number_samples(sample_counts)
    offsets_us = np.rint(1e6 * sample_indexes / table["rate_hz"].to_numpy()).astype("timedelta64[us]")
    columns = {"time": pa.array(table["time"].to_numpy() + offsets_us, TIME_TYPE)}
    for name in PER_SAMPLE_FIELDS:
        samples = concatenate_samples([getattr(frame, name) for frame in frames])
        columns[name] = pa.array(samples, from_pandas=True)
    for name, column in columns.items():
        table = table.set_column(ROW_TYPE.get_field_index(name), name, column)
    return Indexed(table, scores.indexes[is_frame][frame_of_row])


class ParquetScoreWriter:
    """Writes rows to the file at `path`, in row groups of a fixed size, which `--jobs` cannot affect."""

    def __init__(self, path: Path) -> None:
        self._writer = parquet.ParquetWriter(path, pa.schema(ROW_TYPE), compression="zstd")
        self._pending_rows = self._writer.schema.empty_table()

    def write_rows(self, parts: Sequence[Indexed[Any]]) -> None:
        """Write the tables of `parts`, merged into input order."""
        rows = pa.concat_tables([part.items for part in parts]).take(compute_merge_order(parts))
        self._pending_rows = pa.concat_tables([self._pending_rows, rows])
        while len(self._pending_rows) >= ROW_GROUP_ROW_COUNT:
            self._write_row_group()

    def close(self) -> None:
        """Write the remaining rows, and close the file."""
        with self._writer:
            if len(self._pending_rows):
                self._write_row_group()

    def _write_row_group(self) -> None:
        # Page boundaries depend on the chunks, which follow the batches.
        self._writer.write_table(self._pending_rows[:ROW_GROUP_ROW_COUNT].combine_chunks())
        self._pending_rows = self._pending_rows[ROW_GROUP_ROW_COUNT:]
