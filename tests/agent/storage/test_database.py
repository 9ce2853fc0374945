from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from enginewatch.agent.storage.database import Database, build_database_url
from enginewatch.agent.storage.schema import metadata
from enginewatch.errors import UserError
from tests.agent.report.builders import make_alert
from tests.support.broker import find_free_port, wait_until


def test_migrate_matches_schema_and_is_idempotent(desk):
    desk.apply_alerts(make_alert())
    desk.database.migrate()

    assert (
        desk.run_query(lambda connection: compare_metadata(MigrationContext.configure(connection), metadata))
        == []
    )
    assert desk.get_case("a").is_open


def test_migrate_rejects_unknown_revision(desk):
    with desk.database.begin_transaction() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))

    with pytest.raises(UserError, match="newer release"):
        desk.database.migrate()


def test_leader_lock_is_exclusive(desk, database_setting, tmp_path):
    with (
        closing(Database(build_database_url(database_setting, tmp_path / "desk.sqlite"))) as other_database,
        other_database.open_leader_lock() as try_acquire_second,
    ):
        with desk.database.open_leader_lock() as try_acquire_first:
            assert (try_acquire_first(), try_acquire_second(), try_acquire_first()) == (True, False, True)
        assert wait_until(try_acquire_second, "the lock to be released")


def test_connection_error_is_one_line_without_password(tmp_path):
    (tmp_path / "desk.sqlite").write_text("not a database" * 100)
    for url in (
        None,
        f"postgresql://me:hunter2@127.0.0.1:{find_free_port()}/desk",
        "postgresql://me:x@hunter2@127.0.0.1/desk",
        "mysql://me:hunter2@127.0.0.1/desk",
    ):
        with pytest.raises(UserError) as raised:
            Database(build_database_url(url, tmp_path / "desk.sqlite")).migrate()
        assert "hunter2" not in str(raised.value)
        assert "\n" not in str(raised.value)
