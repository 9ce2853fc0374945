"""Runs the desk in its own process, so that it does not share the GIL with the monitor.

The process reads its settings from standard input and exits at EOF, for example when the worker is killed.
All state is in the database, so a restart recovers from any failure.
"""

import asyncio
import logging
import os
import signal
import sys
import threading

import msgspec
from sqlalchemy.exc import DBAPIError

from enginewatch.agent.config.settings import Settings
from enginewatch.agent.desk.factory import create_alert_service, create_database
from enginewatch.agent.desk.service import run_desk
from enginewatch.agent.runtime.gc_tuning import configure_gc
from enginewatch.agent.runtime.logs import configure_logging
from enginewatch.agent.storage.database import CORRUPTION_EXIT_STATUS, get_driver_message, is_corruption_error
from enginewatch.errors import UserError

log = logging.getLogger("enginewatch.desk")


def _exit_on_stdin_close() -> None:
    while os.read(sys.stdin.fileno(), 1):
        pass
    os._exit(0)


def main() -> None:
    """Run the desk until it fails, then exit with a nonzero status."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the worker handles Ctrl-C
    settings = msgspec.json.decode(sys.stdin.buffer.readline(), type=Settings)
    threading.Thread(target=_exit_on_stdin_close, daemon=True).start()
    configure_logging(settings.worker.log_format)
    configure_gc()
    try:
        asyncio.run(run_desk(create_database(settings), create_alert_service(settings), settings.kafka))
    except (UserError, OSError, DBAPIError) as error:
        log.error(
            "desk: %s",
            f"the database failed: {get_driver_message(error)}" if isinstance(error, DBAPIError) else error,
        )
        if is_corruption_error(error):
            sys.exit(CORRUPTION_EXIT_STATUS)
    sys.exit(1)


if __name__ == "__main__":
    main()
