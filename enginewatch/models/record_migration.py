"""Copies saved records from one layout into another, field by field."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray


class RecordMigration:
    """A byte map from the layout `source` to `target`. A field that only `target` has is zero.

    `renames` maps dotted field paths of `source` to those of `target`, or to None to drop the field.
    """

    def __init__(
        self,
        source: np.dtype[np.void],
        target: np.dtype[np.void],
        renames: Mapping[str, str | None] | None = None,
    ) -> None:
        self.source, self.target = source, target
        target_fields = dict(_index_field_bytes(target))
        pairs = [
            (indexes.ravel(), target_fields[target_path][tuple(map(slice, indexes.shape))].ravel())
            for path, indexes in _index_field_bytes(source)
            if (target_path := (renames or {}).get(path, path))
        ]
        self.source_indexes, self.target_indexes = map(np.concatenate, zip(*pairs, strict=True))

    def convert(self, saved: bytes) -> NDArray[np.uint8]:
        """Return the bytes of one `target` record for each `source` record in `saved`."""
        records = np.frombuffer(saved, np.uint8).reshape(-1, self.source.itemsize)
        converted = np.zeros((len(records), self.target.itemsize), np.uint8)
        converted[:, self.target_indexes] = records[:, self.source_indexes]
        return converted


def _index_field_bytes(
    layout: np.dtype[np.void], prefix: str = "", start: int = 0
) -> Iterator[tuple[str, NDArray[np.intp]]]:
    """Yield each leaf field's dotted path and its byte indexes, with the shape (*field.shape, itemsize)."""
    assert layout.fields is not None
    for name, (field, field_offset, *_) in layout.fields.items():
        offset = start + field_offset
        if field.names:
            yield from _index_field_bytes(field, f"{prefix}{name}.", offset)
        else:
            yield (
                prefix + name,
                (offset + np.arange(field.itemsize)).reshape(*field.shape, field.base.itemsize),
            )
