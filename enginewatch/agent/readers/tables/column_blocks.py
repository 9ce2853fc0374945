"""Splits a block of CSV text into columns with Arrow, without a Python object for each cell."""

from collections.abc import Collection, Sequence
from functools import cached_property
from io import StringIO
from itertools import repeat
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
lazy import pyarrow
lazy from pyarrow import csv


class ColumnBlock(Sequence[list[str]]):
    """The rows of `text`, each of `column_count` cells that `delimiter` separates.

    `table` has only some of the columns, each dictionary-encoded and named by its index.
    """

    def __init__(self, text: str, delimiter: str, column_count: int, table: pyarrow.Table) -> None:
        self.column_count = column_count
        self._text, self._delimiter, self._table = text, delimiter, table

    @classmethod
    def parse_text(
        cls, text: str, delimiter: str, column_count: int, indexes: Collection[int]
    ) -> Self | None:
        """Return `text` with its columns at `indexes`, or None unless each line has `column_count` cells.

        Text with a quotation mark or a byte order mark is refused too, since Arrow treats those differently.
        """
        if '"' in text or "\ufeff" in text or not text.endswith(("\n", "\r")):
            return None
        content, names = text.encode(errors="surrogatepass"), list(map(str, indexes))
        cell_type = pyarrow.dictionary(pyarrow.int32(), pyarrow.string())
        try:
            table = csv.read_csv(
                pyarrow.BufferReader(content),
                csv.ReadOptions(
                    column_names=list(map(str, range(column_count))),
                    block_size=len(content),
                    use_threads=False,
                ),
                csv.ParseOptions(delimiter=delimiter, quote_char=False, ignore_empty_lines=False),
                csv.ConvertOptions(column_types=dict.fromkeys(names, cell_type), include_columns=names),
            )
        except pyarrow.ArrowInvalid:
            return None
        return cls(text, delimiter, column_count, table)

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, index: Any) -> Any:
        cells = self._lines[index].rstrip("\r\n").split(self._delimiter)
        return [cell.lstrip(" ") for cell in cells] + [""] * (self.column_count - len(cells))  # a blank line

    @cached_property
    def _lines(self) -> list[str]:
        return StringIO(self._text, newline="").readlines()

    def get_column(self, index: int) -> tuple[list[str], NDArray[np.int32]]:
        """Return the distinct cells of the column at `index`, and each row's index into them."""
        column = self._table[str(index)].combine_chunks()
        cells = list(map(str.lstrip, column.dictionary.to_pylist(), repeat(" ")))
        indexes: Any = np.from_dlpack(column.indices)  # `to_numpy` would import pandas
        return cells, indexes
