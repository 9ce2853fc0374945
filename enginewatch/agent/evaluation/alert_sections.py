"""The tables and plots of `evaluate alerts`."""

from collections.abc import Mapping
from dataclasses import astuple
from datetime import datetime

from matplotlib.figure import Figure

from enginewatch.agent.evaluation.results import Column, Plot, Table
from enginewatch.agent.evaluation.scoring import Scorecard
from enginewatch.processors.schema.finding_codes import NO_FAULT_FOUND

Scorecards = Mapping[float, Scorecard]  # keyed by false_alerts_per_1000, in increasing order

SETTING_COLUMN = Column("setting", "Setting", "g")
FAULT_METRIC_COLUMNS = (
    Column("faults", "Faults", ",d"),
    Column("missed_pct", "Missed %", ".1f"),
    Column("median_delay_reports", "Median delay, reports", "g"),
    Column("right_cause_pct", "Right cause %", ".1f"),
    Column("alerts_per_fault", "Alerts per fault", ".2f"),
    Column("right_component_pct", "Right component %", ".1f"),
)
ENGINE_COLUMNS = (Column("aircraft", "Aircraft"), Column("position", "Engine", "d"))


def build_alert_sections(scorecards: Scorecards) -> list[Table | Plot]:
    """Return the tables and plots for `scorecards`, with the summary first."""
    causes = sorted(
        {outcome.fault.event for scorecard in scorecards.values() for outcome in scorecard.outcomes}
    )
    return [
        Table(
            "summary",
            "At each setting of false_alerts_per_1000",
            [
                SETTING_COLUMN,
                Column("false_per_1000", "False per 1,000", ".2f"),
                *FAULT_METRIC_COLUMNS,
                Column("washes_alerted_pct", "Washes alerted %", ".1f"),
                Column("no_fault_found_pct", "No fault found %", ".1f"),
            ],
            [
                [
                    setting,
                    scorecard.false_per_1000,
                    *astuple(scorecard.compute_metrics()),
                    scorecard.washes_alerted_pct,
                    scorecard.no_fault_found_pct,
                ]
                for setting, scorecard in scorecards.items()
            ],
            "False alerts are per 1,000 healthy engine reports. A delay of 1 is the fault's first report.",
        ),
        Plot(
            "trade_off",
            "Sensitivity trade-off",
            _plot_trade_off(scorecards),
            "Each point is labelled with its setting.",
        ),
        Table(
            "causes",
            "By cause",
            [Column("cause", "Cause"), SETTING_COLUMN, *FAULT_METRIC_COLUMNS],
            [
                [cause, setting, *astuple(scorecard.compute_metrics(cause))]
                for cause in causes
                for setting, scorecard in scorecards.items()
            ],
        ),
        _build_fault_table(scorecards),
        _build_false_alert_table(scorecards),
    ]


def _format_time(time: datetime | None) -> str | None:
    return time.isoformat().replace("+00:00", "Z") if time else None


def _build_fault_table(scorecards: Scorecards) -> Table:
    columns = [
        SETTING_COLUMN,
        *ENGINE_COLUMNS,
        Column("event", "Fault"),
        Column("start", "Start"),
        Column("first_alert", "First alert"),
        Column("delay_reports", "Delay, reports", "d"),
        Column("cause_named", "Cause named"),
        Column("component_named", "Component named"),
    ]
    rows = [
        [
            setting,
            outcome.fault.aircraft,
            outcome.fault.position,
            outcome.fault.event,
            _format_time(outcome.fault.start),
            _format_time(outcome.first_alert),
            outcome.delay_reports,
            outcome.reported_cause,
            outcome.reported_component,
        ]
        for setting, scorecard in scorecards.items()
        for outcome in sorted(scorecard.outcomes, key=lambda outcome: outcome.first_alert is not None)
    ]
    return Table("faults", "Each fault, the missed ones first", columns, rows)


def _build_false_alert_table(scorecards: Scorecards) -> Table:
    columns = [
        SETTING_COLUMN,
        *ENGINE_COLUMNS,
        Column("time", "Time"),
        Column("kind", "Kind"),
        Column("summary", "Summary"),
        Column("finding", "Finding"),
    ]
    rows = [
        [
            setting,
            alert.aircraft,
            alert.position,
            _format_time(alert.time),
            alert.kind,
            alert.summary,
            NO_FAULT_FOUND if alert in scorecard.no_fault_alerts else None,
        ]
        for setting, scorecard in scorecards.items()
        for alert in scorecard.false_alerts
    ]
    note = "Review these: one may be a real fault that is missing from the events file."
    return Table("false_alerts", "Each false alert", columns, rows, note)


def _plot_trade_off(scorecards: Scorecards) -> Figure:
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    false_rates = [scorecard.false_per_1000 for scorecard in scorecards.values()]
    metrics = [scorecard.compute_metrics() for scorecard in scorecards.values()]
    curves = {
        "Faults missed, %": [entry.missed_pct for entry in metrics],
        "Median delay, reports": [entry.median_delay_reports for entry in metrics],
    }
    for axes, (label, values) in zip(figure.subplots(1, 2), curves.items(), strict=True):
        axes.plot(false_rates, values, "o-", color="#1660b8", clip_on=False)
        for setting, false_rate, value in zip(scorecards, false_rates, values, strict=True):
            axes.annotate(f"{setting:g}", (false_rate, value), xytext=(5, 6), textcoords="offset points")
        axes.update_datalim([(0, 0), (0.1, 1)])
        axes.margins(0.12)
        axes.set(xlabel="False alerts per 1,000 healthy engine reports", ylabel=label)
        axes.set(xlim=(0, None), ylim=(0, None))
        axes.grid(alpha=0.3)
    return figure
