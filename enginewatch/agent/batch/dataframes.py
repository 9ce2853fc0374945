"""Converts between pandas DataFrames and the monitor's input and output."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct, inspect, structs
lazy import pandas as pd

from enginewatch.agent.config.input import InputSettings
from enginewatch.agent.readers.chunks import Chunk
from enginewatch.agent.readers.config_files import open_mapping
from enginewatch.agent.readers.files import read_chunks
from enginewatch.errors import UserError
from enginewatch.processors.schema.outputs import FrameScore, Score

SOURCE_NAME = "DataFrame"
SCORE_FIELDS = Score.__struct_fields__
# The first entry that matches one of a field's types applies. Tuples have the dtype "object".
DTYPE_BY_TYPE = {
    inspect.FloatType: "float64",
    inspect.IntType: "Int64",
    inspect.DateTimeType: "datetime64[us, UTC]",
    inspect.StrType: "str",
    inspect.LiteralType: "str",
}


@dataclass(frozen=True, eq=False)
class ReplayResult:
    """The output of `replay`. Each DataFrame has all its columns, even if it has no rows."""

    scores: pd.DataFrame
    alerts: pd.DataFrame
    rejects: pd.DataFrame
    counts: Counter[str]  # Counts of the messages that were neither scored nor rejected, keyed by outcome.


def read_table_chunks(
    table: pd.DataFrame, settings: InputSettings, on_note: Callable[[str], None]
) -> Iterator[Chunk]:
    """Yield the messages of `table`, read as a table file with `settings`. Rows are numbered from 0.

    `on_note` receives the reader's notes.
    """
    mapping = open_mapping(settings)
    if isinstance(table.index, pd.DatetimeIndex) and table.index.name is None:
        table = table.rename_axis("time")
    if any(name is not None and name not in table.columns for name in table.index.names):
        table = table.reset_index(allow_duplicates=True)
    first_line_number = table.columns.nlevels + 1
    with TemporaryDirectory() as directory:
        path = Path(directory, f"{SOURCE_NAME}.csv")
        table.to_csv(
            path, index=False, encoding=mapping.encoding, errors="replace", decimal=mapping.decimal or "."
        )
        try:
            for chunk in read_chunks([path], settings, on_note=on_note):
                row_indexes = [number - first_line_number for number in chunk.line_numbers]
                yield replace(chunk, source=SOURCE_NAME, line_numbers=row_indexes)
        except UserError as error:
            raise UserError(str(error).replace(str(path), SOURCE_NAME)) from None


def list_message_dicts(messages: pd.DataFrame) -> list[dict[str, Any]]:
    """Return each row of `messages` as a dict without its missing values."""
    return [
        {name: value for name, value in row.items() if not (pd.api.types.is_scalar(value) and pd.isna(value))}
        for row in messages.to_dict("records")
    ]


def build_dataframe[Record: Struct](records: Sequence[Record], record_type: type[Record]) -> pd.DataFrame:
    """Return `records` with one column for each field of `record_type`."""
    dtypes = _infer_dtypes(record_type)
    return pd.DataFrame(
        {name: _build_series(list(map(attrgetter(name), records)), dtype) for name, dtype in dtypes.items()}
    )


def build_score_dataframe(scores: Iterable[Score]) -> pd.DataFrame:
    """Return `scores` with one row per report, frame sample or snapshot. `kind` identifies the row type."""
    records, kinds = list[Score](), list[str]()
    frames: dict[int, FrameScore] = {}  # keyed by index in `records`
    for score in scores:
        records.append(score)
        kinds.append("sample" if isinstance(score, FrameScore) else "report")
        if isinstance(score, FrameScore):
            frames[len(records) - 1] = score
            records += score.snapshots
            kinds += ["snapshot"] * len(score.snapshots)
    row_counts, rates_hz = np.ones(len(records), int), np.ones(len(records))
    for index, frame in frames.items():
        lengths = [len(value) for value in structs.astuple(frame)[: len(SCORE_FIELDS)] if type(value) is list]
        row_counts[index], rates_hz[index] = max(lengths, default=1), frame.rate_hz
    first_rows, record_indexes = row_counts.cumsum() - row_counts, np.arange(len(records)).repeat(row_counts)

    # Each column is built with one value for each record, and then expanded to the samples of the frames.
    columns: dict[str, Any] = {}
    for name, dtype in _infer_dtypes(Score).items():
        values = list(map(attrgetter(name), records))
        samples = {index: values[index] for index in frames if type(values[index]) is list}
        for index in samples:
            values[index] = None
        columns[name] = _build_series(values, dtype).iloc[record_indexes].reset_index(drop=True)
        if samples:
            columns[name] = column = columns[name].to_numpy(copy=True)
            for index, frame_values in samples.items():
                column[first_rows[index] : first_rows[index] + len(frame_values)] = frame_values
    offsets_s = (np.arange(len(record_indexes)) - first_rows[record_indexes]) / rates_hz[record_indexes]
    columns["time"] += np.round(1e6 * offsets_s).astype("m8[us]")
    columns["kind"] = _build_series(kinds, "str").iloc[record_indexes].reset_index(drop=True)
    return pd.DataFrame(columns, copy=False)


def _infer_dtypes(record_type: type[Struct]) -> dict[str, str]:
    dtypes = {}
    for field in structs.fields(record_type):
        type_info = inspect.type_info(field.type)
        types = {type(member) for member in getattr(type_info, "types", [type_info])}
        dtypes[field.name] = next((dtype for key, dtype in DTYPE_BY_TYPE.items() if key in types), "object")
        if types == {inspect.IntType}:  # A non-optional int field needs no nullable dtype.
            dtypes[field.name] = "int64"
    return dtypes


def _build_series(values: list[Any], dtype: str) -> pd.Series:
    if dtype == "float64":  # NumPy converts None several times faster than pandas
        return pd.Series(np.fromiter(values, float, len(values)))
    return pd.Series(msgspec.to_builtins(values) if dtype == "object" else values, dtype=dtype)
