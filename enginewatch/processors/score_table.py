"""The scores of reports as columns, so that a reader of a few fields needs no object for each score."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import repeat
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from enginewatch.processors.schema.outputs import Score

FIELD_NAMES = Score.__struct_fields__
REQUIRED_FIELDS = frozenset(FIELD_NAMES[: -len(Score.__struct_defaults__)])


class ScoreTable(Sequence[Score]):
    """A sequence of `Score`, whose objects are built only when they are read.

    `columns` has a float or object array for each required field, and for any optional ones. In an optional
    field, a number that is not finite is None.
    """

    def __init__(self, columns: dict[str, NDArray[Any]]) -> None:
        self.columns = columns

    def __len__(self) -> int:
        return len(self.columns["aircraft"])

    def __iter__(self) -> Iterator[Score]:
        return iter(self._scores)

    @overload
    def __getitem__(self, index: int) -> Score: ...
    @overload
    def __getitem__(self, index: slice | NDArray[np.intp]) -> ScoreTable: ...
    def __getitem__(self, index: int | slice | NDArray[np.intp]) -> Score | ScoreTable:
        if isinstance(index, slice | np.ndarray):
            return ScoreTable({name: column[index] for name, column in self.columns.items()})
        return self[np.array([index])]._scores[0]

    @cached_property
    def _scores(self) -> list[Score]:
        fields = [self._list_values(name) if name in self.columns else repeat(None) for name in FIELD_NAMES]
        return list(map(Score, *fields, strict=False))

    def _list_values(self, name: str) -> list[Any]:
        column = self.columns[name]
        if column.dtype != object and name not in REQUIRED_FIELDS:
            column = np.where(np.isfinite(column), column, None)  # type: ignore[call-overload]
        values: list[Any] = column.tolist()
        return values
