"""A temporary file of Python objects, for the parts of a table that may not fit in memory."""

import os
import pickle
import weakref
from tempfile import TemporaryFile
from typing import Any

from enginewatch.agent.readers.temporary_database import build_temporary_file_error


class Spool:
    """Stores objects in an anonymous file, which is deleted when the spool is released."""

    def __init__(self) -> None:
        self._file = TemporaryFile()  # noqa: SIM115 (closed by the finalizer)
        # Closing the raw file discards the buffer, which cannot be flushed if the disk is full.
        weakref.finalize(self, self._file.raw.close)

    def add_item(self, item: object) -> int:
        """Store `item`, and return its offset for `load_item`."""
        offset = self._file.seek(0, os.SEEK_END)
        try:
            pickle.dump(item, self._file)
            self._file.flush()
        except OSError as error:
            raise build_temporary_file_error(error.strerror) from error
        return offset

    def load_item(self, offset: int) -> Any:
        """Return a copy of the item at `offset`."""
        self._file.seek(offset)
        return pickle.load(self._file)
