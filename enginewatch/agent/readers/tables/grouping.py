"""Merges the rows that describe one aircraft at one time. An engine's index must be its position - 1."""

from collections.abc import Iterable, Iterator

import numpy as np

from enginewatch.agent.readers.tables.column_names import ENGINE_IDENTITY_FIELDS
from enginewatch.agent.readers.tables.row_blocks import (
    AIRCRAFT,
    NAMED_PHASE_FIELD,
    Floats,
    Integers,
    Mask,
    RowBlock,
    RowSchema,
    align_blocks,
    find_run_starts,
)

# Merging takes quadratic time in the rows of a group, so a longer run is split. Any engine count divides it.
MAX_GROUP_ROW_COUNT = 240
REPORT_IDENTITY_FIELDS = ("phase", "report", "flight", NAMED_PHASE_FIELD)
# Fields that have one value per frame. A change in any of them starts a new frame.
CONSTANT_FIELDS = {
    "aircraft",
    "phase",
    "flight",
    "destination",
    "aircraft_type",
    "position",
    *ENGINE_IDENTITY_FIELDS,
}
LABEL_FIELDS = CONSTANT_FIELDS.union(REPORT_IDENTITY_FIELDS)


def merge_simultaneous_rows(blocks: Iterable[RowBlock], schema: RowSchema) -> Iterator[RowBlock]:
    """Yield the sorted `blocks`, with the rows of an aircraft and time merged if they complement each other.

    A row is merged into the first earlier one that has other engines or other readings.
    """
    for rows, starts in align_blocks(blocks, _find_group_starts):
        group_ids = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(rows)))
        is_kept, is_pending = np.zeros(len(rows), bool), np.ones(len(rows), bool)
        target_by_group = starts.copy()
        # All groups advance together: the first pending row of each absorbs every row that it can.
        while len(pending := np.flatnonzero(is_pending)):
            first_indexes = find_run_starts(group_ids[pending])
            targets, candidates = pending[first_indexes], np.delete(pending, first_indexes)
            is_kept[targets], is_pending[targets], target_by_group[group_ids[targets]] = True, False, targets
            while len(candidates):
                targets = target_by_group[group_ids[candidates]]
                is_match = _can_merge_rows(rows[candidates], rows[targets], schema)
                matches = candidates[is_match][find_run_starts(targets[is_match])]  # each group's first
                merge_rows(rows, matches, target_by_group[group_ids[matches]])
                is_pending[matches] = False
                match_by_group = np.full(len(starts), len(rows))
                match_by_group[group_ids[matches]] = matches
                candidates = candidates[candidates > match_by_group[group_ids[candidates]]]
        yield rows[is_kept]


def _find_group_starts(rows: RowBlock) -> Integers:
    starts = find_run_starts(rows.times_us, rows.aircraft[:, AIRCRAFT])
    offsets = np.arange(len(rows)) - np.repeat(starts, np.diff(starts, append=len(rows)))
    return np.flatnonzero(offsets % MAX_GROUP_ROW_COUNT == 0)


def merge_rows(rows: RowBlock, sources: Integers, targets: Integers) -> None:
    """Add to each of `rows` at `targets` the values that it lacks, from its row at `sources`.

    For aircraft values, the row with the lowest position has priority.
    """
    source, target = rows[sources], rows[targets]
    source_engines = source.has_engine()
    has_priority = source_engines.any(axis=1) & (
        source_engines.argmax(axis=1) < target.has_engine().argmax(axis=1)
    )
    rows.aircraft[targets] = _combine_values(source.aircraft, target.aircraft, has_priority[:, None])
    rows.engines[targets] = _combine_values(source.engines, target.engines, np.False_)


def _combine_values(source: Floats, target: Floats, has_priority: Mask | np.bool_) -> Floats:
    return np.where(~np.isnan(source) & (has_priority | ~np.isfinite(target)), source, target)


def _can_merge_rows(rows: RowBlock, others: RowBlock, schema: RowSchema) -> Mask:
    """Return whether each of `rows` can be merged into its row of `others`."""
    is_aircraft_label, is_engine_label = schema.select_fields(LABEL_FIELDS)

    def compare_values(first: Floats, second: Floats, is_label: Mask) -> tuple[Mask, Mask, Mask]:
        """Return which values differ, whether rows have more than equal labels in common, and readings."""
        in_first, in_second, axes = ~np.isnan(first), ~np.isnan(second), tuple(range(1, first.ndim))
        in_both = in_first & in_second
        differs = in_both & (first != second)
        has_readings = [(is_present & ~is_label).any(axis=axes) for is_present in (in_first, in_second)]
        return differs, (differs | (in_both & ~is_label)).any(axis=axes), np.array(has_readings)

    differs, aircraft_overlaps, has_air_data = compare_values(
        rows.aircraft, others.aircraft, is_aircraft_label
    )
    _, engines_overlap, has_engine_data = compare_values(rows.engines, others.engines, is_engine_label)
    engines, other_engines = rows.has_engine(), others.has_engine()
    has_engines, other_has_engines = engines.any(axis=1), other_engines.any(axis=1)
    is_split_by_engine = has_engines & other_has_engines & ~(engines & other_engines).any(axis=1)
    is_same_report = ~(differs & schema.select_fields(REPORT_IDENTITY_FIELDS)[0]).any(axis=1)
    # Rows of one engine, or of none, are parts of a report or sample only if they have different readings.
    is_split_by_reading = (
        ~np.where(has_engines | other_has_engines, engines_overlap, aircraft_overlaps)
        & ~differs.any(axis=1)
        & (has_air_data | has_engine_data).all(axis=0)
    )
    return np.where(is_split_by_engine, is_same_report, is_split_by_reading)
