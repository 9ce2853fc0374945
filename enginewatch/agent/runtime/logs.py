"""Logging for the commands that connect to Kafka."""

import logging
import time
from typing import Literal

lazy from pythonjsonlogger.json import JsonFormatter

LogFormat = Literal["text", "json"]

# These libraries log dozens of lines per second while a broker is unreachable.
VERBOSE_LIBRARIES = ("aiokafka", "asyncio")
TIME_FORMAT = "%Y-%m-%dT%H:%M:%SZ"
JSON_FIELD_NAMES = {"asctime": "time", "levelname": "level", "name": "logger", "process": "pid"}


def configure_logging(log_format: LogFormat, *, verbose: bool = False) -> None:
    """Log to standard error in `log_format`. `verbose` includes the records of VERBOSE_LIBRARIES."""
    formatter = (
        JsonFormatter([*JSON_FIELD_NAMES, "message"], TIME_FORMAT, rename_fields=JSON_FIELD_NAMES)
        if log_format == "json"
        else logging.Formatter("%(asctime)s %(levelname)s %(message)s", TIME_FORMAT)
    )
    formatter.converter = time.gmtime
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("enginewatch").setLevel(logging.INFO)
    for library in VERBOSE_LIBRARIES:
        # At DEBUG, aiokafka logs every request, including the SASL password.
        logging.getLogger(library).setLevel(logging.INFO if verbose else logging.CRITICAL)
