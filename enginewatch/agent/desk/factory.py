"""Creates the database and the alert service from the settings."""

from pathlib import Path

from platformdirs import user_data_path

from enginewatch.agent.config.settings import Settings
from enginewatch.agent.desk.alert_service import AlertService
from enginewatch.agent.notifications.routes import index_routes_by_name
from enginewatch.agent.readers.config_files import open_fleet
from enginewatch.agent.storage.database import Database, build_database_url

SQLITE_FILE = "desk.sqlite"


def get_sqlite_path(settings: Settings) -> Path:
    """Return the path of the desk's database, if `settings` name no PostgreSQL URL."""
    return Path(settings.worker.data or user_data_path("enginewatch") / settings.kafka.prefix) / SQLITE_FILE


def create_database(settings: Settings) -> Database:
    """Return the database that `settings` configure, without connecting to it."""
    return Database(build_database_url(settings.desk.database, get_sqlite_path(settings)))


def create_alert_service(settings: Settings, *, has_routes: bool = True) -> AlertService:
    """Return the alert service for `settings`. Unless `has_routes`, it sends no notifications."""
    routes = index_routes_by_name(settings.routes) if has_routes else {}
    return AlertService(settings.desk, routes, open_fleet(settings.input), settings.monitor.types)
