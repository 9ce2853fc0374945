"""Error reporting for the HTTP servers of the worker and the console."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from enginewatch.errors import UserError


@contextmanager
def translate_bind_errors(host: str, port: int) -> Iterator[None]:
    """Convert a failure to bind `host` and `port` in the block to a `UserError`."""
    try:
        yield
    except OSError as error:
        if error.filename:
            raise
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise UserError(
            f"Cannot serve on {host}:{port}: {reason}. Choose another --host or --port"
        ) from error
