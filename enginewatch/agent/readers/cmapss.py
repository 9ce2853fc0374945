"""Reads NASA's C-MAPSS data sets: space-separated rows of unit, cycle, three settings and 21 sensors."""

import gzip
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from enginewatch.agent.presentation.formatting import replace_unprintable
from enginewatch.agent.readers.files import GZIP_ERRORS
from enginewatch.errors import UserError
from enginewatch.models.compiled import Floats
from enginewatch.models.health.run_to_failure import Runs

SUBSETS = ("FD001", "FD002", "FD003", "FD004")
VALUE_COLUMN_NAMES = (
    "altitude", "Mach", "throttle", "T2", "T24", "T30", "T50", "P2", "P15", "P30", "Nf", "Nc", "epr", "Ps30",
    "phi", "NRf", "NRc", "BPR", "farB", "htBleed", "Nf_dmd", "PCNfR_dmd", "W31", "W32",
)  # fmt: skip
MAX_ROW_MAGNITUDE = 1e9


def find_file(directory: Path, part: str, subset: str) -> Path | None:
    """Return the file of `subset` in `directory`, or None. `part` is train, test or RUL."""
    paths = (directory / f"{part}_{subset}.txt{suffix}" for suffix in ("", ".gz"))
    return next((path for path in paths if path.is_file()), None)


def find_subsets(directory: Path) -> dict[str, tuple[Path, Path]]:
    """Return the training and test files of each subset in `directory`."""
    paths_by_subset = {}
    for subset in SUBSETS:
        training, test = find_file(directory, "train", subset), find_file(directory, "test", subset)
        if training and test:
            paths_by_subset[subset] = training, test
        elif training or test:
            missing_part = "test" if training else "train"
            raise UserError(f"{training or test} has no {missing_part}_{subset}.txt in the same directory")
    if not paths_by_subset:
        raise UserError(f"{directory} contains no C-MAPSS set, such as train_FD001.txt with test_FD001.txt")
    return paths_by_subset


def read_runs(path: Path) -> Runs:
    """Return the rows of the training or test file at `path`, sorted by unit and cycle."""
    table = _read_numbers(path, 2 + len(VALUE_COLUMN_NAMES))
    table = table[np.lexsort((table[:, 1], table[:, 0]))]
    counters = table[:, :2].astype(np.intp)
    if (counters != table[:, :2]).any() or counters[:, 1].min() < 1:
        raise UserError(f"{path}: the first two columns must be the unit number and the 1-based cycle")
    if len(duplicates := counters[1:][(np.diff(counters, axis=0) == 0).all(axis=1)]):
        raise UserError(f"{path}: unit {duplicates[0, 0]} has cycle {duplicates[0, 1]} twice")
    return Runs(counters[:, 0], counters[:, 1], table[:, 2:5], table[:, 5:])


def read_remaining_cycles(path: Path, unit_count: int) -> Floats:
    """Return the remaining useful life of each of `unit_count` test units from the RUL file at `path`."""
    remaining_cycles = _read_numbers(path, 1)[:, 0]
    if len(remaining_cycles) != unit_count:
        raise UserError(f"{path} has {len(remaining_cycles):,} lines, for {unit_count:,} test units")
    return remaining_cycles


def _read_numbers(path: Path, column_count: int) -> Floats:
    try:
        rows = list(_parse_rows(path, column_count))
    except (*GZIP_ERRORS, UnicodeError) as error:
        raise UserError(f"{path} is corrupt, or is not UTF-8 text: {error}") from error
    if not rows:
        raise UserError(f"{path} is empty")
    return np.array(rows)


def _parse_rows(path: Path, column_count: int) -> Iterator[list[float]]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
        for line_number, line in enumerate(file, 1):
            try:
                row = list(map(float, line.split()))
            except ValueError:
                row = [math.nan]
            if len(row) == column_count and sum(map(abs, row)) < MAX_ROW_MAGNITUDE:
                yield row
            elif row:
                expected = f"{column_count} space-separated numbers" if column_count > 1 else "one number"
                raise UserError(
                    replace_unprintable(
                        f"{path}:{line_number}: expected {expected}, not {line.strip()[:40]!r}"
                    )
                )
