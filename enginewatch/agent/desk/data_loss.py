"""Raises `data_lost` alerts, for records that Kafka deleted before they were read and for a lost database."""

import logging

from sqlalchemy import Connection

from enginewatch.agent.desk.alert_service import AlertService
from enginewatch.agent.desk.consumer import LostOffsets
from enginewatch.agent.notifications.notification import WHOLE_FLEET
from enginewatch.agent.storage.cases import to_utc_datetime
from enginewatch.agent.storage.decoding import compute_fingerprint
from enginewatch.processors.schema.outputs import Alert, Severity

log = logging.getLogger(__name__)

TOPIC_ADVICE = (
    "Run `enginewatch replay` over that period's data to see what was missed, and close this with the "
    "result. Give the topic a retention longer than the desk is ever stopped."
)
DATABASE_ADVICE = (
    "Stop the worker and restore a backup. Otherwise review the open alerts, and the engines that are "
    "unsafe without one: their inspections may still be due."
)


def report_topic_loss(
    connection: Connection, alert_service: AlertService, topic: str, lost_offsets: LostOffsets, now_s: float
) -> None:
    """Open a `data_lost` alert at `now_s` for `lost_offsets` of `topic`. Only a user can close the alert."""
    severity: Severity = "critical" if topic.endswith(".alerts") else "warning"
    impact = (
        "Alerts, even exceedances, may have reached nobody."
        if severity == "critical"
        else "The engines' histories have a gap."
    )
    offset_ranges = ", ".join(
        f"{each[0]} to {each[-1]} of partition {n}" for n, each in sorted(lost_offsets.items())
    )
    summary = f"Kafka deleted part of {topic} before the desk read it: offsets {offset_ranges}. {impact}"
    log.error("desk: OUTPUT WAS LOST. %s", summary)
    _open_alert(connection, alert_service, severity, summary, TOPIC_ADVICE, now_s)


def report_database_loss(
    connection: Connection, alert_service: AlertService, cause: str, now_s: float
) -> None:
    """Open a `data_lost` alert at `now_s` in a new database. `cause` describes the loss of the old one."""
    summary = (
        f"{cause} Acknowledgements, findings, recorded work and history that Kafka no longer holds are lost."
    )
    _open_alert(connection, alert_service, "critical", summary, DATABASE_ADVICE, now_s)


def _open_alert(
    connection: Connection,
    alert_service: AlertService,
    severity: Severity,
    summary: str,
    advice: str,
    now_s: float,
) -> None:
    alert_id, now = compute_fingerprint(summary, now_s), to_utc_datetime(int(now_s))
    line = Alert(alert_id, WHOLE_FLEET, None, None, now, "data_lost", severity, "firing", (), summary, advice)
    alert_service.apply_alerts(connection, [line], now_s)
