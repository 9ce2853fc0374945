"""A temporary SQLite database for data that may not fit in memory."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from enginewatch.errors import UserError


@contextmanager
def open_temporary_database() -> Iterator[sqlite3.Connection]:
    """Yield a connection to a new database that is deleted on exit."""
    # An empty name makes a private temporary file. A reader's generator may be resumed in any thread.
    with closing(sqlite3.connect("", check_same_thread=False)) as database, translate_database_errors():
        yield database


@contextmanager
def translate_database_errors() -> Iterator[None]:
    """Convert the failure of a temporary database in the block to a `UserError`."""
    try:
        yield
    except sqlite3.OperationalError as error:
        raise build_temporary_file_error(error) from error


def build_temporary_file_error(cause: object) -> UserError:
    """Return the error for a temporary file that cannot be written because of `cause`."""
    return UserError(f"cannot use a temporary file: {cause}. Set TMPDIR to a directory with free space")
