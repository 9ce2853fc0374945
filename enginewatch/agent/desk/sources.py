"""Opens stored history for a command that only reads it: a replay's output, or a desk's database."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy.exc import DBAPIError

from enginewatch.agent.config.replay_files import PARQUET_SCORES_FILE, SCORES_FILE
from enginewatch.agent.config.settings import Settings
from enginewatch.agent.desk.factory import SQLITE_FILE, create_alert_service, get_sqlite_path
from enginewatch.agent.desk.replay_import import build_replay_database_path, import_replay_directory
from enginewatch.agent.storage.database import Database, build_database_url, get_driver_message
from enginewatch.errors import UserError


@contextmanager
def open_source(source: str | None, settings: Settings) -> Iterator[Database]:
    """Yield a database with the history in `source`, which is not modified.

    `source` is a replay's output directory, a SQLite file or its directory, or a PostgreSQL URL. If it is
    None, the desk's database in `settings` is used.
    """
    source = source or settings.desk.database or str(get_sqlite_path(settings))
    with TemporaryDirectory() as scratch_name:
        path, scratch_directory = Path(source), Path(scratch_name)
        if "://" in source:
            database = Database(build_database_url(source, scratch_directory))
        elif (path / SCORES_FILE).exists() or (path / PARQUET_SCORES_FILE).exists():
            data_directory = Path(settings.worker.data) if settings.worker.data else None
            # The console's database of this output has the work and findings that users recorded there.
            if (console_path := build_replay_database_path(path, data_directory)).exists():
                _copy_sqlite_file(console_path, scratch_directory / console_path.name)
            database = import_replay_directory(
                path, create_alert_service(settings, has_routes=False), scratch_directory
            )
        else:
            _copy_sqlite_file(path / SQLITE_FILE if path.is_dir() else path, scratch_directory / SQLITE_FILE)
            database = Database(build_database_url(None, scratch_directory / SQLITE_FILE))
            database.migrate()
        try:
            database.require_current_schema()
            yield database
        except DBAPIError as error:
            raise UserError(
                f"Cannot read the database {database.name}: {get_driver_message(error)}"
            ) from error
        finally:
            database.close()


def _copy_sqlite_file(path: Path, copy_path: Path) -> None:
    """Copy the desk's database at `path`, which may be in use or need a migration, to `copy_path`."""
    if not path.is_file():
        raise UserError(f"There is no {path}: pass the --out directory of `replay`, or a desk's database")
    try:
        with closing(sqlite3.connect(path)) as original, closing(sqlite3.connect(copy_path)) as copy:
            original.execute("SELECT count(*) FROM installations")
            original.backup(copy)
    except sqlite3.Error as error:
        raise UserError(
            f"{path} is neither the --out directory of `replay` nor a desk's database: {error}"
        ) from error
