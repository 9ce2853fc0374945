"""Builds reports from rows that are in time order."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from enginewatch.agent.readers.chunks import NumberedLine, encode_unreadable_row
from enginewatch.agent.readers.mapping import format_mapping_hint
from enginewatch.agent.readers.tables.grouping import merge_simultaneous_rows
from enginewatch.agent.readers.tables.phases import guess_phases, infer_phases
from enginewatch.agent.readers.tables.row_blocks import (
    NAMED_PHASE_FIELD,
    Floats,
    RowBlock,
    RowSchema,
    decode_times,
    fill_missing,
    split_by_row,
)
from enginewatch.processors.ingest.notation import PHASE_SPELLINGS

_encode_json = msgspec.json.Encoder().encode


def build_reports(
    blocks: Iterable[RowBlock], schema: RowSchema, print_note: Callable[[str], None]
) -> Iterator[NumberedLine]:
    """Yield a report, or an unreadable-row message, for each aircraft and time in `blocks` of `schema`.

    `print_note` receives the number of reports whose phase is a guess.
    """
    guess_counts = Counter[str]()
    for rows in merge_simultaneous_rows(blocks, schema):
        phases, has_engines = schema.get_column(rows, "phase"), rows.has_engine().any(axis=1)
        fill_missing(phases, infer_phases(rows, schema))
        is_guessed = has_engines & np.isnan(phases)
        phases[is_guessed] = guess_phases(rows, schema)[is_guessed]
        guess_counts.update(schema.decode_column("phase", phases[is_guessed]))

        lines = _encode_reports(rows, schema)
        is_known_phase = np.isin(phases, list(map(schema.encode_label, PHASE_SPELLINGS)))
        for index in np.flatnonzero(~(has_engines & is_known_phase)).tolist():
            reason = "The row has no engine values"
            if has_engines[index]:
                phase = schema.labels[int(phases[index])]
                reason = f"The phase is {phase[:40]!r}, not one of {', '.join(PHASE_SPELLINGS)}"
            lines[index] = encode_unreadable_row(reason, lines[index].decode())
        yield from zip(rows.row_numbers.tolist(), lines, strict=True)
    if guess_counts:
        counts = ", ".join(f"{count:,} {phase}" for phase, count in guess_counts.most_common())
        hint = format_mapping_hint('phase = "cruise" or another')
        print_note(f"reports without a phase were taken as: {counts}. To change that, {hint}")


def _encode_reports(rows: RowBlock, schema: RowSchema) -> list[bytes]:
    def decode_columns(fields: list[str], matrix: Floats) -> dict[str, Iterable[Any]]:
        return {
            field: schema.decode_column(field, column)
            for field, column in zip(fields, matrix.T, strict=True)
            if field != NAMED_PHASE_FIELD and not np.isnan(column).all()
        }

    has_engine = rows.has_engine()
    engines = _build_records(decode_columns(schema.engine_fields, rows.engines[has_engine]))
    columns = decode_columns(schema.aircraft_fields, rows.aircraft)
    columns = {"aircraft": columns["aircraft"], "time": decode_times(rows.times_us), **columns}
    return list(map(_encode_json, _build_records(columns | {"engines": split_by_row(engines, has_engine)})))


def _build_records(columns: dict[str, Iterable[Any]]) -> list[msgspec.Struct]:
    """Return a record for each row of `columns`, which is encoded without its values that are None."""
    return list(map(_define_record(tuple(columns)), *columns.values(), strict=True)) if columns else []


@lru_cache
def _define_record(fields: tuple[str, ...]) -> type[msgspec.Struct]:
    return msgspec.defstruct("Record", [(field, Any, None) for field in fields], omit_defaults=True, gc=False)
