"""Writes output through a staging directory, so that a failed or interrupted run preserves earlier output."""

import ctypes
import fcntl
import os
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

STAGING_NAME = ".enginewatch-staging"
AT_FDCWD, RENAME_EXCHANGE = -100, 2  # from <fcntl.h> and <linux/fs.h>


@contextmanager
def stage_output(output_directory: Path) -> Iterator[Path]:
    """Yield an empty directory, whose entries replace those of `output_directory` if the block succeeds.

    Other entries of `output_directory` are kept. A second writer waits for the first.
    """
    output_directory.mkdir(parents=True, exist_ok=True)
    staging_directory = output_directory / STAGING_NAME
    with ExitStack() as stack:
        descriptor = os.open(output_directory, os.O_RDONLY)
        stack.callback(os.close, descriptor)
        with suppress(OSError):  # NFS cannot lock a directory
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        stack.enter_context(_handle_signals(lambda number: sys.exit(128 + number), signal.SIGTERM))
        stack.callback(shutil.rmtree, staging_directory, ignore_errors=True)
        # Remove any staging directory that remains after a SIGKILL.
        shutil.rmtree(staging_directory, ignore_errors=True)
        staging_directory.mkdir()
        yield staging_directory
        _commit_entries(staging_directory, output_directory)


def _commit_entries(staging_directory: Path, output_directory: Path) -> None:
    for path in staging_directory.rglob("*"):
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as file:
                os.fsync(file)
    deferred_signals: list[int] = []
    with _handle_signals(deferred_signals.append, signal.SIGINT, signal.SIGTERM):
        for staged in sorted(staging_directory.iterdir()):
            target = output_directory / staged.name
            if staged.is_dir() and target.is_dir():
                _exchange_directories(staged, target)
            else:
                staged.replace(target)
    for number in deferred_signals:
        signal.raise_signal(number)


def _exchange_directories(staged: Path, target: Path) -> None:
    """Swap `staged` and `target` atomically or, if `renameat2` is unsupported, with two renames."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    if rename is None or rename(AT_FDCWD, bytes(staged), AT_FDCWD, bytes(target), RENAME_EXCHANGE):
        previous = target.rename(staged.with_name(f"{staged.name}.previous"))
        try:
            staged.rename(target)
        except OSError:
            previous.rename(target)
            raise


@contextmanager
def _handle_signals(handler: Callable[[int], None], *numbers: int) -> Iterator[None]:
    with ExitStack() as stack:
        # Only the main thread can set a signal handler.
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                previous = signal.signal(number, lambda received, _: handler(received))
                stack.callback(signal.signal, number, previous)
        yield
