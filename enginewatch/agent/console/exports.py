"""CSV exports of the fleet's margins and of one engine's record and readings."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from enginewatch.agent.console.engine_views import (
    SUMMARY_FIELDS,
    EngineSummary,
    EngineView,
    serialize_installation,
)
from enginewatch.agent.console.views import JournalEntry, JsonObject
from enginewatch.agent.presentation.channels import ENGINE_READINGS, TREND_FIELDS
from enginewatch.agent.presentation.csv_files import (
    encode_csv,
    encode_csv_columns,
    extract_columns,
    split_columns,
)
from enginewatch.agent.presentation.readings import has_value
from enginewatch.agent.storage.cases import to_utc_datetime
from enginewatch.agent.storage.decoding import READING_FIELDS
from enginewatch.agent.storage.monthly import MONTHLY_FIELDS
from enginewatch.agent.storage.schema import readings
from enginewatch.processors.schema.outputs import PHASES

# The lower-bound and upper-bound columns of each interval field.
BOUND_COLUMNS = {
    "egt_margin_interval_c": ("egt_margin_low_c", "egt_margin_high_c"),
    "margin_out_interval": ("margin_out_earliest", "margin_out_latest"),
    "cycles_left_interval": ("cycles_left_low", "cycles_left_high"),
}
MARGIN_COLUMNS = (
    *("operator", "aircraft", "position", "serial", "last_seen", "health", "health_basis"),
    *("egt_margin_c", *BOUND_COLUMNS["egt_margin_interval_c"], "egt_margin_loss_c", "fuel_margin_pct"),
    *("margin_out_date", *BOUND_COLUMNS["margin_out_interval"]),
    *("cycles_left", *BOUND_COLUMNS["cycles_left_interval"]),
    *("margin_basis", *TREND_FIELDS[:3], "open_alerts"),
    *(
        "status",
        "removed",
        "type",
        "cycles",
        "margin_time",
        "trend_time",
        *TREND_FIELDS[3:],
        "oil_consumption_qt_h",
    ),
)
# The input's readings come first, and then the values of the score.
READING_COLUMNS = tuple(
    dict.fromkeys(("altitude_ft", "mach", "tat_c", "egt_c", *ENGINE_READINGS, *READING_FIELDS))
)
RECORD_COLUMNS = (
    *("serial", "time", "record", "aircraft", "position", "kind", "severity", "alert", "who", "text"),
    *MONTHLY_FIELDS,
    *("component", "quantity_qt"),
)


def encode_margins_csv(engines: Sequence[EngineSummary]) -> bytes:
    """Return a CSV file with one row for each of `engines`."""
    columns = extract_columns(engines, SUMMARY_FIELDS)
    columns["open_alerts"] = list(map(len, columns["open_alerts"]))
    columns["status"] = ["removed" if removed else "on wing" for removed in columns["removed"]]
    for field, names in BOUND_COLUMNS.items():
        columns |= split_columns(columns[field], names)
    return encode_csv_columns({name: columns[name] for name in MARGIN_COLUMNS})


def encode_record_csv(
    engine: EngineView, months: Sequence[JsonObject], journals: Mapping[str, Sequence[JournalEntry]]
) -> bytes:
    """Return the record of `engine` as a CSV file, with its `months` and its alerts' `journals`."""
    rows = _generate_record_rows(engine, months, journals)
    return encode_csv(RECORD_COLUMNS, (row | {"serial": engine.summary.serial} for row in rows))


def encode_readings_csv(rows_by_installation: Iterable[tuple[Any, Sequence[Any]]]) -> bytes:
    """Return a CSV file of the `readings` rows of each installation row, without its unused columns."""
    installations, rows = [], list[Any]()
    for installation, installation_rows in rows_by_installation:
        installations += [installation] * len(installation_rows)
        rows += installation_rows
    stored = dict(zip(readings.c.keys(), zip(*rows, strict=True), strict=False))
    return encode_csv_columns(
        {
            "time": list(map(to_utc_datetime, stored.get("time_s", ()))),
            **{
                name: [getattr(each, name) for each in installations]
                for name in ("aircraft", "position", "serial")
            },
            "type": [each.engine_type for each in installations],
            "phase": [PHASES[index] if index >= 0 else None for index in stored.get("phase", ())],
            **{name: stored[name] for name in READING_COLUMNS if has_value(stored.get(name, ()))},
            "flags": stored.get("flags", ()),
        }
    )


def _generate_record_rows(
    engine: EngineView, months: Sequence[JsonObject], journals: Mapping[str, Sequence[JournalEntry]]
) -> Iterator[JsonObject]:
    locations = {row.id: {"aircraft": row.aircraft, "position": row.position} for row in engine.installations}
    for installation in map(serialize_installation, engine.installations):
        for kind in ("first_seen", "last_seen"):
            location = locations[installation["id"]]
            yield location | {"record": "installation", "kind": kind, "time": installation[kind]}
        if installation["removed"]:
            yield location | {"record": "installation", "kind": "removed", "time": installation["removed"]}
    for month in months:
        yield month | locations[month["installation"]] | {"record": "month", "time": month["month"]}
    for work in engine.work_history:
        row = {"time": work.time, "kind": work.kind, "who": work.who, "text": work.note}
        record = "voided_maintenance" if work.voided else "maintenance"
        yield row | {"record": record, "quantity_qt": work.quantity_qt}
        if work.voided:
            yield row | {
                "record": "void",
                "time": work.voided,
                "who": work.voided_by,
                "text": work.void_reason,
            }
    for alert in reversed(engine.alerts):
        line = alert.line
        alert_fields = {
            "alert": line.id,
            "aircraft": line.aircraft,
            "position": line.position,
            "severity": line.severity,
        }
        yield alert_fields | {
            "record": "alert",
            "time": journals[line.id][0].time,
            "kind": line.kind,
            "text": alert.status,
        }
        for entry in journals[line.id]:
            yield alert_fields | {
                "record": "alert_step",
                "time": entry.time,
                "kind": entry.action,
                "who": entry.who,
                "text": entry.text,
                "component": entry.component,
            }
