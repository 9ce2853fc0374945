"""The terminal summary of a replay's alerts."""

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from enginewatch.agent.presentation import formatting
from enginewatch.agent.presentation.formatting import format_count
from enginewatch.agent.presentation.terminal import build_plain_text
from enginewatch.agent.report.alert_log import AlertHistory
from enginewatch.agent.report.engine_cards import select_worst_alerts
from enginewatch.agent.report.fleet_report import FleetReport

MAX_PRINTED_ALERTS = 6
SEVERITY_STYLES = {"critical": "bold red", "warning": "bold yellow", "info": "bold blue"}
INDENT_WIDTH = 10


def print_alerts(
    report: FleetReport, limit: int = MAX_PRINTED_ALERTS, *, is_one_per_kind: bool = False
) -> None:
    """Print the counts in `report`, and its worst `limit` alerts: one of a kind if `is_one_per_kind`."""
    console = Console()
    counts, open_counts = report.alerts.count_alerts(), report.alerts.count_open_alerts()
    if event_count := report.alerts.maintenance_event_count:
        console.print(Text(f"{format_count(event_count, 'maintenance event')} recorded."))
    if inspection_count := len(report.alerts.due_inspections):
        console.print(
            Text(f"{format_count(inspection_count, 'inspection')} due.", SEVERITY_STYLES["critical"])
        )
    if not counts:
        console.print(Text("No alerts."))
        return
    headline = (
        f"{format_count(counts['critical'], 'critical alert')} ({open_counts['critical']:,} open), "
        f"{format_count(counts['warning'], 'warning')} ({open_counts['warning']:,} open) "
        f"and {counts['info']:,} for the record. "
        f"{'The worst of each kind' if is_one_per_kind else 'Worst first'}:"
    )
    console.print(Text(headline, "bold"))
    histories = select_worst_alerts(
        report.series, report.alerts, counts.total() if is_one_per_kind else limit
    )
    if is_one_per_kind:
        worst_by_kind: dict[str, AlertHistory] = {}
        for history in histories:
            worst_by_kind.setdefault(history.firing_line.kind, history)
        histories = list(worst_by_kind.values())[:limit]
    for history in histories:
        _print_alert(console, history)
    if omitted_count := counts.total() - len(histories):
        console.print(Text(f"\n... and {omitted_count:,} more, in alerts.jsonl."))


def _print_alert(console: Console, history: AlertHistory) -> None:
    line = history.firing_line
    details = f"{formatting.format_kind(line)}, {formatting.format_time(history.lines[0].time)} UTC"
    if history.severity != "info":
        details = f"{details}, {history.status}"
    console.print()
    console.print(
        Text.assemble(
            (history.severity.upper().ljust(INDENT_WIDTH), SEVERITY_STYLES[history.severity]),
            build_plain_text(console, f"{line.aircraft}, {formatting.format_position(line)}", "bold"),
            build_plain_text(console, f": {details}"),
        )
    )
    causes = formatting.format_causes(line)
    occurrences = formatting.format_occurrences(line)
    paragraphs = (
        line.summary,
        occurrences and f"{occurrences}.",
        causes and f"Likely cause: {causes}.",
        line.advice,
    )
    for paragraph in filter(None, paragraphs):
        console.print(Padding(build_plain_text(console, paragraph), (0, 0, 0, INDENT_WIDTH), expand=False))
