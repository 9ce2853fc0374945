"""Imports the output directory of `replay` or `demo` into a SQLite database."""

import hashlib
from collections.abc import Callable
from pathlib import Path

from sqlalchemy import Connection

from enginewatch.agent.config.replay_files import ALERTS_FILE, PARQUET_SCORES_FILE, SCORES_FILE
from enginewatch.agent.desk.alert_service import AlertService
from enginewatch.agent.desk.event_queue import enqueue_moved_inspections
from enginewatch.agent.desk.renames import rename_aircraft
from enginewatch.agent.desk.watches import run_watches
from enginewatch.agent.storage.database import Database, build_database_url, get_bookmark, set_bookmark
from enginewatch.agent.storage.decoding import SCORE_DECODER, decode_alerts, decode_lines
from enginewatch.agent.storage.history import HistoryWriter
from enginewatch.agent.storage.installations import get_latest_score_s
from enginewatch.errors import UserError

BYTES_PER_TRANSACTION = 16 << 20


def build_replay_database_path(directory: Path, data_directory: Path | None = None) -> Path:
    """Return the SQLite file of the output `directory`, which is in `data_directory` or else in `directory`.

    The file name contains a hash of the input, so that each replay output has a separate database and no
    recorded finding is overwritten.
    """
    if (directory / PARQUET_SCORES_FILE).is_file() and not (directory / SCORES_FILE).is_file():
        raise UserError(f"{directory} has its scores as Parquet: run `replay` with --format jsonl")
    digest = hashlib.sha256()
    for path in (directory / SCORES_FILE, directory / ALERTS_FILE):
        if not path.is_file():
            raise UserError(f"{directory} has no {path.name}: pass the --out directory of `replay` or `demo`")
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return (data_directory or directory) / f"desk-{digest.hexdigest()[:12]}.sqlite"


def import_replay_directory(
    directory: Path, alert_service: AlertService, data_directory: Path | None = None
) -> Database:
    """Load the scores and alerts in `directory` through `alert_service`, into a file in `data_directory`."""
    database = Database(build_database_url(None, build_replay_database_path(directory, data_directory)))
    database.migrate()
    with database.open_leader_lock() as try_acquire_lock:
        if not try_acquire_lock():
            raise UserError(f"Another console is still loading {directory}")
        with database.begin_transaction() as connection:
            rename_aircraft(connection, alert_service, 0.0)
            history = HistoryWriter(connection, alert_service.fleet)

        def write_scores(connection: Connection, lines: list[bytes]) -> None:
            history.add_scores(connection, decode_lines(SCORE_DECODER, lines))

        def write_alerts(connection: Connection, lines: list[bytes]) -> None:
            alert_service.apply_alerts(connection, decode_alerts(lines), 0.0)

        _import_file(database, directory / SCORES_FILE, write_scores)
        _import_file(database, directory / ALERTS_FILE, write_alerts)
        with database.begin_transaction() as connection:
            enqueue_moved_inspections(connection, 0.0)
    run_replay_watches(database, alert_service)
    return database


def run_replay_watches(database: Database, alert_service: AlertService) -> None:
    """Run the fleet watches of `alert_service` at the time of the newest score in `database`."""
    with database.open_connection() as connection:
        newest_s = get_latest_score_s(connection)
    run_watches(database, alert_service, newest_s, last_score_s=None)


def _import_file(database: Database, path: Path, write: Callable[[Connection, list[bytes]], None]) -> None:
    """Pass the lines of `path` to `write` in batches, resuming at the stored byte offset."""
    with database.open_connection() as connection:
        offset_bytes = get_bookmark(connection, path.name) or 0
    with path.open("rb") as file:
        file.seek(offset_bytes)
        while lines := file.readlines(BYTES_PER_TRANSACTION):
            with database.begin_transaction() as connection:
                write(connection, lines)
                set_bookmark(connection, path.name, file.tell())
