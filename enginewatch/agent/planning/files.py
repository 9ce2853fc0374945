"""The plan and the reliability report as files. The commands write them, and the console serves them."""

import codecs
from collections.abc import Callable, Mapping, Sequence

from enginewatch.agent.planning.forecasts import EngineForecast, EngineStatus, Wash
from enginewatch.agent.planning.reliability import ReliabilityReport, TypeFigures
from enginewatch.agent.planning.schedule import Plan
from enginewatch.agent.presentation.csv_files import encode_csv_columns, extract_columns, split_columns
from enginewatch.agent.presentation.pages import create_template_environment

TEMPLATE_PACKAGE = "enginewatch.agent.planning"
IDENTITY_COLUMNS = ("serial", "aircraft", "position", "engine_type")
# The columns of each field of `EngineForecast` that is an estimate with an interval.
ESTIMATE_COLUMNS = {
    name: (name, f"{name}_earliest", f"{name}_latest")
    if name.endswith("date")
    else (name, f"{name}_low", f"{name}_high")
    for name in (
        *("removal_date", "cycles_to_zero_margin", "zero_margin_date"),
        *("no_wash_cycles_to_zero_margin", "no_wash_zero_margin_date"),
        *("loss_c_per_1000_cycles", "loss_c_per_year", "recoverable_c"),
    )
}
REMOVAL_COLUMNS = (
    *IDENTITY_COLUMNS,
    *("due_within_months", "removal_cause", "due_with_sister"),
    *(column for columns in ESTIMATE_COLUMNS.values() for column in columns),
    *(
        "recoverable_fuel_flow_pct",
        "wash_rank",
        "wash_interval_days",
        "cycles_to_life_limit",
        "life_limit_date",
    ),
    *(
        "egt_deviation_in_1000_cycles_c",
        "egt_margin_c",
        "cycles_since_new",
        "cycles_per_day",
        "last_report",
        "notes",
    ),
)

templates = create_template_environment(TEMPLATE_PACKAGE)


def render_plan_page(plan: Plan) -> bytes:
    """Return `plan` as a self-contained, printable page."""
    return templates.get_template("plan.html").render(plan=plan).encode(errors="replace")


def encode_removals_csv(plan: Plan) -> bytes:
    """Return a CSV file with a row for each installed engine of `plan`, soonest removal first."""
    return _encode_csv(_list_removal_columns(plan))


def encode_washes_csv(plan: Plan) -> bytes:
    """Return a CSV file with a row for each wash of `plan`, oldest first."""
    washes = sorted(plan.list_washes(), key=lambda item: item[1].date)
    return _encode_csv(
        extract_columns([engine for engine, _ in washes], IDENTITY_COLUMNS)
        | extract_columns([wash for _, wash in washes], Wash.__struct_fields__)
    )


def render_reliability_page(report: ReliabilityReport) -> bytes:
    """Return `report` as a self-contained, printable page."""
    return templates.get_template("reliability_report.html").render(report=report).encode(errors="replace")


def encode_reliability_csv(report: ReliabilityReport) -> bytes:
    """Return a CSV file with a row for each engine type of `report`, and one for all of them."""
    rows = [*report.types, report.total]
    return _encode_csv(
        {"month": [report.month] * len(rows)} | extract_columns(rows, TypeFigures.__struct_fields__)
    )


PLAN_FILES: dict[str, Callable[[Plan], bytes]] = {
    "plan.html": render_plan_page,
    "removals.csv": encode_removals_csv,
    "washes.csv": encode_washes_csv,
}
RELIABILITY_FILES: dict[str, Callable[[ReliabilityReport], bytes]] = {
    "reliability.html": render_reliability_page,
    "reliability.csv": encode_reliability_csv,
}


def _encode_csv(columns: Mapping[str, Sequence[object]]) -> bytes:
    """Omit the byte order mark unless Excel needs it: a program would read it as part of the first column."""
    body = encode_csv_columns(columns)
    return unmarked if (unmarked := body.removeprefix(codecs.BOM_UTF8)).isascii() else body


def _list_removal_columns(plan: Plan) -> dict[str, Sequence[object]]:
    wash_ranks = {each.engine.installation_id: rank for rank, each in enumerate(plan.wash_ranking, 1)}
    paired_ids = {each.engine.installation_id for group in plan.due_together for each in group}
    columns = extract_columns(plan.removals, EngineForecast.__struct_fields__)
    columns |= extract_columns(columns["engine"], EngineStatus.__struct_fields__)
    for name, part_names in ESTIMATE_COLUMNS.items():
        columns |= split_columns(columns[name], part_names)
    columns |= {
        "due_within_months": list(map(plan.get_horizon_months, columns["removal_date"])),
        "due_with_sister": ["yes" if each in paired_ids else "no" for each in columns["installation_id"]],
        "wash_rank": list(map(wash_ranks.get, columns["installation_id"])),
        "notes": list(map("; ".join, columns["notes"])),
    }
    return {name: columns[name] for name in REMOVAL_COLUMNS}
