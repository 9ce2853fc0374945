"""One interface to SQLite and PostgreSQL. Every call blocks, so none may run on the event loop."""

import fcntl
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Insert, Table, case, create_engine, event, func, make_url, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DataError, DBAPIError, IntegrityError
lazy from alembic import command, config, migration, script, util

from enginewatch.agent.storage.schema import bookmarks
from enginewatch.errors import UserError

MIGRATIONS_DIRECTORY = Path(__file__).with_name("migrations")
MIGRATION_LOCK_KEY, LEADER_LOCK_KEY = 0x656E_6701, 0x656E_6702  # keys of PostgreSQL advisory locks
SQLITE_BUSY_TIMEOUT_S = 60
CACHED_STATEMENT_COUNT = 64
CORRUPTION_EXIT_STATUS = 3  # the exit status of the desk process if the SQLite file is corrupt
PROGRAM_LIMIT_SQLSTATE_CLASS = "54"  # SQLSTATE class of errors such as a value too long for an index
SQLITE_FILE_SUFFIXES = ("-wal", "-shm", "")
SQLITE_PRAGMAS = (
    "journal_mode=WAL",  # the writer does not block readers
    "synchronous=FULL",  # an acknowledgement, unlike a score, cannot be read again from Kafka
    "cache_size=-65536",
    "wal_autocheckpoint=20000",  # consecutive batches modify the same pages, one per engine
)
POSTGRES_OPTIONS = {"connect_timeout": 10, "keepalives_idle": 20, "tcp_user_timeout": 60_000}
# Starting parallel workers, or compiling, takes longer than any of the desk's queries.
POSTGRES_SETTINGS_SQL = "SET max_parallel_workers_per_gather = 0; SET jit = off"

Rows = Sequence[Mapping[str, Any]]
MergeFunction = Callable[[Any, Any], Mapping[str, Any]]


class DatabaseReplacedError(UserError):
    """The SQLite file was deleted or replaced. Open connections would still write to the unlinked file."""


def get_sqlite_error_code(error: BaseException) -> int | None:
    """Return the primary SQLite result code of `error` or of its cause, or None for any other error."""
    code: int | None = getattr(error, "sqlite_errorcode", None)
    if code is not None:
        return code & 0xFF
    return get_sqlite_error_code(error.__cause__) if error.__cause__ else None


def is_corruption_error(error: BaseException) -> bool:
    """Return whether `error` reports a corrupt SQLite file."""
    return get_sqlite_error_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def is_record_error(error: Exception) -> bool:
    """Return whether the values being stored caused `error`, so that a retry would fail in the same way."""
    if isinstance(error, DBAPIError):
        exceeds_limit = (getattr(error.orig, "sqlstate", None) or "").startswith(PROGRAM_LIMIT_SQLSTATE_CLASS)
        return exceeds_limit or isinstance(error, DataError | IntegrityError)
    return isinstance(error, ArithmeticError | ValueError | TypeError | LookupError)


def build_database_url(configured_url: str | None, sqlite_path: Path) -> URL:
    """Return `configured_url` as a PostgreSQL URL, or the URL of `sqlite_path` if it is None."""
    if configured_url is None:
        try:
            sqlite_path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(
                f"Cannot create {sqlite_path.parent}: {error.strerror}. Choose another --data"
            ) from error
        return URL.create("sqlite", database=str(sqlite_path))
    try:
        url = make_url(configured_url)
    except ArgumentError, ValueError:
        url = None
    if url is None or url.get_backend_name() not in ("postgres", "postgresql"):
        raise UserError("desk.database must be a URL such as postgresql://user:password@host/name")
    if "@" in (url.host or ""):  # part of the password was parsed as the host, which errors would print
        raise UserError("desk.database has an @ in its password: percent-encode it as %40")
    return url.set(drivername="postgresql+psycopg")


def get_driver_message(error: DBAPIError) -> str:
    """Return the first line of the driver's message for `error`, without the statement or its parameters."""
    return str(error.orig).partition("\n")[0]


def describe_error(error: Exception) -> str:
    """Return one line about `error` for a log, without SQL parameters."""
    return get_driver_message(error) if isinstance(error, DBAPIError) else f"{type(error).__name__}: {error}"


class Database:
    """A connection pool for the SQLite or PostgreSQL database at `url`."""

    def __init__(self, url: URL) -> None:
        self.name = url.database if url.drivername == "sqlite" else f"{url.host or 'local'}/{url.database}"
        self._sqlite_path = url.database if url.drivername == "sqlite" else None
        self._write_lock = threading.Lock()
        self._inode: int | None = None  # the inode of the SQLite file at the time of `migrate`
        if self._sqlite_path:
            self._engine = create_engine(
                url, connect_args={"timeout": SQLITE_BUSY_TIMEOUT_S}, max_overflow=-1
            )
            event.listen(self._engine, "connect", _configure_sqlite)
            event.listen(self._engine, "begin", _begin_sqlite_transaction)
        else:
            options = {name: value for name, value in POSTGRES_OPTIONS.items() if name not in url.query}
            self._engine = create_engine(url, connect_args=options, pool_pre_ping=True)
            event.listen(self._engine, "connect", _configure_postgres)

    def open_connection(self) -> Connection:
        """Return a connection for queries."""
        self._check_file()
        return self._engine.connect()

    @contextmanager
    def begin_transaction(self) -> Iterator[Connection]:
        """Yield a connection in a write transaction, which commits unless the block raises.

        A lock serializes this process's writers: otherwise they would poll on SQLite and could deadlock on
        PostgreSQL.
        """
        self._check_file()
        with self._write_lock, self._engine.execution_options(writes=True).begin() as connection:
            yield connection

    def is_replaced(self) -> bool:
        """Return whether the SQLite file has been deleted or replaced since `migrate`."""
        return self._inode is not None and self._inode != self._get_inode()

    def _get_inode(self) -> int | None:
        with suppress(OSError):
            return Path(self._sqlite_path).stat().st_ino if self._sqlite_path else None
        return None

    def _check_file(self) -> None:
        if self.is_replaced():
            raise DatabaseReplacedError(f"The database {self.name} was deleted or replaced")

    def reset_file(self, *, is_corrupt: bool) -> Path | None:
        """Close the SQLite file, so that `migrate` opens or creates the file at the same path.

        If `is_corrupt`, rename the file and return its new path.
        """
        assert self._sqlite_path
        path = Path(self._sqlite_path)
        backup_path = Path(f"{path}.corrupt-{time.time_ns()}") if is_corrupt else None
        with self._write_lock:
            path.parent.mkdir(parents=True, exist_ok=True)
            for suffix in SQLITE_FILE_SUFFIXES:
                with suppress(FileNotFoundError):
                    if backup_path:
                        Path(f"{path}{suffix}").rename(f"{backup_path}{suffix}")
                    elif not path.exists():  # the old write-ahead log must not be applied to a new file
                        Path(f"{path}{suffix}").unlink()
            self._engine.dispose()
            self._inode = None
        return backup_path

    def close(self) -> None:
        """Close all pooled connections."""
        self._engine.dispose()

    def migrate(self) -> None:
        """Upgrade the schema to the latest revision. Raise `UserError` if that fails."""
        try:
            with self.begin_transaction() as connection:
                if not self._sqlite_path:
                    connection.execute(select(func.pg_advisory_xact_lock(MIGRATION_LOCK_KEY)))
                alembic_config = config.Config(attributes={"connection": connection})
                alembic_config.set_main_option(
                    "script_location", str(MIGRATIONS_DIRECTORY).replace("%", "%%")
                )
                command.upgrade(alembic_config, "head")
            self._inode = self._get_inode()
        except util.CommandError as error:
            raise UserError(
                f"The database {self.name} is from a newer release: upgrade enginewatch"
            ) from error
        except DBAPIError as error:
            raise UserError(f"Cannot open the database {self.name}: {get_driver_message(error)}") from error

    def require_current_schema(self) -> None:
        """Raise `UserError` unless the schema has the latest revision. Unlike `migrate`, this only reads."""
        with self.open_connection() as connection:
            revision = migration.MigrationContext.configure(connection).get_current_revision()
        if revision != script.ScriptDirectory(MIGRATIONS_DIRECTORY).get_current_head():
            raise UserError(f"The database {self.name} is empty or of another release: start a worker on it")

    @contextmanager
    def open_leader_lock(self) -> Iterator[Callable[[], bool]]:
        """Yield `try_acquire()`, which returns True if this process holds the leader lock.

        The lock is released when the block or the process exits.
        """
        if self._sqlite_path:
            with Path(f"{self._sqlite_path}.lock").open("w") as file:
                yield lambda: _try_lock_file(file.fileno())
            return
        with self._engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            # Keepalives make the server release the lock soon after this host becomes unreachable.
            connection.exec_driver_sql("SET tcp_keepalives_idle = 20; SET tcp_keepalives_interval = 5")
            try:
                yield lambda: bool(connection.scalar(select(func.pg_try_advisory_lock(LEADER_LOCK_KEY))))
            finally:
                connection.invalidate()  # a pooled connection would keep the lock


def _try_lock_file(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _configure_sqlite(driver_connection: Any, _: object) -> None:
    driver_connection.isolation_level = None  # `_begin_sqlite_transaction` begins transactions instead
    for pragma in SQLITE_PRAGMAS:
        driver_connection.execute(f"PRAGMA {pragma}")


def _configure_postgres(driver_connection: Any, _: object) -> None:
    driver_connection.execute(POSTGRES_SETTINGS_SQL)
    driver_connection.commit()  # a rollback would undo the settings


def _begin_sqlite_transaction(connection: Connection) -> None:
    """Take the write lock at BEGIN: upgrading a read lock fails immediately after a concurrent write."""
    connection.exec_driver_sql(
        "BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN"
    )


@lru_cache(maxsize=CACHED_STATEMENT_COUNT)  # building a statement takes longer than executing it
def _build_upsert(dialect_name: str, table: Table, merge: MergeFunction | None) -> Insert:
    insert = sqlite.insert(table) if dialect_name == "sqlite" else postgresql.insert(table)
    if merge is None:
        return insert.on_conflict_do_nothing()
    return insert.on_conflict_do_update(
        index_elements=table.primary_key, set_=merge(table.c, insert.excluded)
    )


@lru_cache(maxsize=CACHED_STATEMENT_COUNT)
def _compile_upsert(dialect_name: str, table: Table, merge: MergeFunction | None) -> str:
    dialect_type: Any = sqlite.dialect if dialect_name == "sqlite" else postgresql.psycopg.dialect
    dialect = dialect_type(paramstyle="qmark" if dialect_name == "sqlite" else "format")
    return str(_build_upsert(dialect_name, table, merge).compile(dialect=dialect))


def replace_columns(old: Any, new: Any) -> dict[str, Any]:
    """Return the columns that replace the row `old` with the row `new`. This is a `MergeFunction`."""
    return {each.name: new[each.name] for each in old if not each.primary_key}


def upsert(connection: Connection, table: Table, rows: Rows, merge: MergeFunction | None = None) -> None:
    """Insert `rows` into `table`. On a key conflict, set `merge(old, new)`, or keep the old row if None."""
    if rows:
        connection.execute(_build_upsert(connection.dialect.name, table, merge), rows)


def insert_if_absent(connection: Connection, table: Table, row: Mapping[str, Any]) -> bool:
    """Insert `row` into `table`, and return True, unless its key exists."""
    statement = _build_upsert(connection.dialect.name, table, None).returning(*table.primary_key)
    return connection.execute(statement, row).first() is not None


def upsert_many(
    connection: Connection, table: Table, rows: list[tuple[Any, ...]], merge: MergeFunction | None = None
) -> None:
    """Upsert `rows` into `table` with `merge`, twice as fast as `upsert`.

    The driver receives `rows` unconverted, so each row must have every column in order, with JSON as text.
    """
    if rows:
        connection.exec_driver_sql(_compile_upsert(connection.dialect.name, table, merge), rows)


def build_column_sums(old: Any, new: Any, *column_names: str) -> dict[str, Any]:
    """Return the SQL sum of rows `old` and `new` for each of `column_names`."""
    return {name: old[name] + new[name] for name in column_names}


def build_nullable_max(old: Any, new: Any) -> Any:
    """Return the SQL maximum of the nullable `old` and `new`. The two dialects share no such function."""
    return case((old.is_(None) | (new > old), new), else_=old)


def get_bookmark(connection: Connection, key: str) -> Any:
    """Return the value stored under `key` in the key-value table `bookmarks`, or None."""
    return connection.scalar(select(bookmarks.c.value).where(bookmarks.c.name == key))


def set_bookmark(connection: Connection, key: str, value: object) -> None:
    """Store the JSON-encodable `value` under `key`."""
    upsert(connection, bookmarks, [{"name": key, "value": value}], replace_columns)
