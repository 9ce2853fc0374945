"""The rule table: the alert action and text of each event type. No program parses the text."""

import math
from collections.abc import Iterable, Sequence

from enginewatch.models.physics.gas_path import TRENDED_NAMES
from enginewatch.processors.alerts.flight_rules import FLIGHT_SUMMARY_RULES
from enginewatch.processors.alerts.mechanical_rules import (
    CHANNEL_ADVICE,
    MECHANICAL_RULES,
    build_consumption_phrases,
)
from enginewatch.processors.alerts.rules import NO_ACTION, RECOVERED, Action, Rule
from enginewatch.processors.ingest.lateness import ALERT_SPAN_COUNT
from enginewatch.processors.schema import events
from enginewatch.processors.schema.channels import CHANNEL_BY_NAME, Channel
from enginewatch.processors.schema.events import Event, LimitKind
from enginewatch.processors.schema.events import EventType as Type
from enginewatch.processors.schema.messages import MaintenanceEvent
from enginewatch.processors.schema.outputs import INSPECTION_DUE_KIND

REMOVAL_ADVICE = "The finding goes with the engine: see that the shop knows of it before it flies again."
LIMIT_ADVICE = "Carry out the maintenance manual's inspection for this exceedance before the next flight."
SENSOR_ADVICE = "Check the sensor, its wiring and its connectors. Until then this reading is not watched."
RECORDER_ADVICE = "Check the sensor, its wiring and the recorder. Until then this reading is not watched."
AIR_DATA_ADVICE = "Check the air data sources. Until then each engine is compared with its sisters only."
ALL_MARGINS_ADVICE = "One hot take-off could overheat them together. Restore or exchange one engine first."
HEALTH_ADVICE = "Review the trends, and measure the EGT margin. Consider a wash and a borescope inspection."
EXCEEDED = "{d.channel.label} reached {peak}, {side} {limit}."
PEAKED = "{d.channel.label} {peaked} {peak} and was {side} its {limit_name} for {duration} s."
SHIFTED = "Shift {phase}{on_all}: {shift}. {diagnosis}{sister_caveat}{margin_loss}"
INSTALLED = "Newly installed, and unlike its sisters or the engine before it {phase}: {shift}. {diagnosis}"
INSTALLED_ADVICE = (
    "Compare the readings with its test cell report, and check the installation. {cause_advice}"
)
DIVERGED = "Diverged from its {sisters} in flight: {flight_shift}. {diagnosis}{twin_caveat}"
RESTORED = "{on_all}: {egt_drop_c:.0f} °C of EGT recovered{fuel_flow_change}."
RECURRED = "Intermittent {phase}{on_all}: {d.occurrence_count} excursions, the last {shift}. {diagnosis}"
RECURRED_ADVICE = "Look for what comes and goes: a connector, a valve or an actuator. {cause_advice}"
START_READINGS = "{n2}. EGT was {egt} after {d.duration_s:.0f} s."
HEALTH_CHANGED = "on {trends} against the baseline. Basis: {d.basis}."
RAISE, CLEAR, NOTIFY = Action.RAISE, Action.CLEAR, Action.NOTIFY

RULES = {
    Type.ENGINE_REMOVED: Rule(
        "", Action.REMOVE_ENGINE, "info", "Engine {d.old_serial} was removed, not cleared.", REMOVAL_ADVICE,
        "removed",
    ),
    Type.ENGINE_CHANGED: Rule(
        "engine_change", NOTIFY, "info", "Engine {d.old_serial} was replaced by {d.new_serial}.{recovered}",
        "The new engine is compared with its sisters, and then watched from its own level.",
    ),
    Type.ENGINE_INSTALLED: Rule("", Action.INSTALL_ENGINE, "info", "", ""),
    Type.ACARS_ENGINE_EVENT: Rule(
        "engine_event", NOTIFY, "info", "The aircraft sent engine event report {d.report}: {d.text}",
        "Read the report with the aircraft's manual, and check the log book for this flight.",
    ),
    Type.MESSAGES_STAY_LATE: Rule(
        "late_reports", RAISE, "warning",
        f"Its {{e.source}} have been dated before earlier ones {ALERT_SPAN_COUNT} times in a row, most "
        "recently {e.time:%Y-%m-%d}. They are checked against limits, but not trended.",
        "Check the aircraft's clock and the order of the feed. If the earlier dates were wrong, publish a "
        "`clock_correction` maintenance event.",
    ),
    Type.MESSAGES_IN_ORDER: Rule(
        "late_reports", CLEAR, "info", "Its {e.source} are in time order again.", NO_ACTION
    ),
    Type.MESSAGES_REPUBLISHED: Rule(
        "late_reports", CLEAR, "info", "The late {e.source} had been received before.", NO_ACTION
    ),
    Type.MAINTENANCE_RECORDED: Rule("maintenance", NOTIFY, "info", "Recorded: {work}.{note}", NO_ACTION),
    Type.INSPECTION_DONE: Rule(
        "", Action.CLOSE, "info", "Inspected{by_whom}.{note}", "Act on the inspection's finding.", "inspected"
    ),
    Type.INSPECTION_DUE: Rule(INSPECTION_DUE_KIND, Action.MARK_DUE, "critical", "", ""),

    Type.LIMIT_EXCEEDED: Rule("exceedance", RAISE, "critical", EXCEEDED, LIMIT_ADVICE),
    Type.EXCEEDANCE_CONTINUES: Rule("exceedance", Action.CONTINUE, "critical", PEAKED, LIMIT_ADVICE),
    Type.EXCEEDANCE_ENDED: Rule("exceedance", Action.END, "critical", PEAKED, LIMIT_ADVICE),
    Type.HOT_START: Rule("hot_start", RAISE, "critical", f"Hot start: {EXCEEDED}", LIMIT_ADVICE),
    Type.HOT_START_CONTINUES: Rule(
        "hot_start", Action.CONTINUE, "critical", f"Hot start: {PEAKED}", LIMIT_ADVICE
    ),
    Type.HOT_START_ENDED: Rule("hot_start", Action.END, "critical", f"Hot start: {PEAKED}", LIMIT_ADVICE),

    Type.SHIFT_WARNING: Rule("shift", RAISE, "warning", SHIFTED, "{cause_advice}"),
    Type.SHIFT_CRITICAL: Rule("shift", RAISE, "critical", SHIFTED, "{cause_advice}"),
    Type.INSTALLATION_ABNORMAL: Rule("shift", RAISE, "warning", INSTALLED, INSTALLED_ADVICE),
    Type.SHIFT_RECOVERED: Rule(
        "shift", CLEAR, "info", "The readings have recovered: {shift} from before the shift.", NO_ACTION
    ),
    Type.SHIFT_SUPERSEDED: Rule(
        "shift", CLEAR, "info", "Not cleared: a greater shift has taken its place.", "See the new alert.",
        "superseded",
    ),
    Type.SHIFT_WAS_WASH: Rule(
        "shift", CLEAR, "info", "Later reports show a wash, not a fault: {shift}.", NO_ACTION
    ),
    Type.PROBABLE_WASH: Rule(
        "wash", NOTIFY, "info", f"Probable wash{RESTORED}",
        "Record the wash. If there was none, review the trends."
    ),
    Type.RECORDED_WASH: Rule("wash", NOTIFY, "info", f"Recorded wash{RESTORED}", NO_ACTION),
    Type.PROBABLE_SHOP_VISIT: Rule(
        "shop_visit", NOTIFY, "info", f"Probable shop visit{RESTORED}",
        "Record the shop visit or engine change. If there was none, review the trends.",
    ),
    Type.RECORDED_SHOP_VISIT: Rule("shop_visit", NOTIFY, "info", f"Recorded work{RESTORED}", NO_ACTION),
    Type.INTERMITTENT_WARNING: Rule("shift", RAISE, "warning", RECURRED, RECURRED_ADVICE),
    Type.INTERMITTENT_CRITICAL: Rule("shift", RAISE, "critical", RECURRED, RECURRED_ADVICE),
    Type.INTERMITTENT_ENDED: Rule(
        "shift", CLEAR, "info", "No further excursion in {d.occurrence_count} reports.", NO_ACTION
    ),
    Type.MARGIN_DROPPED: Rule(
        "shift", RAISE, "critical", "Sudden loss {phase}, in one report so far.{margin_loss}",
        "{cause_advice}",
    ),
    Type.MARGIN_DROP_ENDED: Rule(
        "shift", CLEAR, "info", "The next report did not confirm the loss of the manufacturer's EGT margin.",
        "Review that flight's data and log book for the cause.",
    ),
    Type.SENSOR_STUCK: Rule(
        "sensor", RAISE, "warning", "{d.channel.label} is stuck at {value} although thrust has changed.",
        SENSOR_ADVICE,
    ),
    Type.SENSOR_LOST: Rule(
        "sensor", RAISE, "warning",
        "{d.channel.label} has been missing or implausible in five reports running.", SENSOR_ADVICE,
    ),
    Type.SENSOR_RECOVERED: Rule("sensor", CLEAR, "info", RECOVERED, NO_ACTION),
    Type.AIR_DATA_STUCK: Rule(
        "sensor", RAISE, "warning", "TAT is stuck although the altitude has changed.", AIR_DATA_ADVICE
    ),
    Type.AIR_DATA_LOST: Rule(
        "sensor", RAISE, "warning",
        "TAT, altitude or Mach has been missing or implausible in five reports running.", AIR_DATA_ADVICE,
    ),
    Type.AIR_DATA_RECOVERED: Rule("sensor", CLEAR, "info", "The air data is back to normal.", NO_ACTION),
    **MECHANICAL_RULES,

    Type.DIVERGENCE_WARNING: Rule("shift", RAISE, "warning", DIVERGED, "{cause_advice}"),
    Type.DIVERGENCE_CRITICAL: Rule("shift", RAISE, "critical", DIVERGED, "{cause_advice}"),
    Type.DIVERGENCE_ENDED: Rule(
        "shift", CLEAR, "info", "It is back with its {sisters}: {flight_shift} from before it diverged.",
        "Review the flight's data for the cause of the divergence.",
    ),
    **FLIGHT_SUMMARY_RULES,
    Type.SENSOR_STUCK_IN_FLIGHT: Rule(
        "sensor", RAISE, "warning",
        "{d.channel.label} has been stuck at {value} for {d.duration_s:.0f} s although thrust has changed.",
        RECORDER_ADVICE,
    ),
    Type.SENSOR_LOST_IN_FLIGHT: Rule(
        "sensor", RAISE, "warning",
        "{d.channel.label} has been missing or implausible for {d.duration_s:.0f} s in flight.",
        RECORDER_ADVICE,
    ),
    Type.SURGE: Rule(
        "surge", RAISE, "critical",
        "Surge or stall: EGT rose {d.egt_c:.0f} °C within seconds, with {shafts}.",
        "Carry out the surge inspection before the next flight: borescope the compressor and turbine.",
    ),
    Type.FLAMEOUT: Rule(
        "flameout", RAISE, "critical",
        "Flameout, or a shutdown in flight: N2 ran down to {n2}, with EGT {egt} and fuel flow {fuel_flow}.",
        "Find the cause before the next flight: check the log book, fuel supply and control, and borescope.",
    ),
    Type.HUNG_START: Rule(
        "hung_start", NOTIFY, "warning", f"Hung start: the engine lit, but N2 stalled at {START_READINGS}",
        "Check starter air pressure, the starter, the fuel schedule and the variable stator vanes.",
    ),
    Type.FAILED_START: Rule(
        "failed_start", NOTIFY, "warning",
        f"Failed start: fuel was on, but N2 got no further than {START_READINGS}",
        "See the log book for why it was abandoned. Check ignition and fuel supply, and dry-motor it.",
    ),
    Type.FAILED_RELIGHT: Rule(
        "failed_relight", NOTIFY, "critical",
        f"Failed relight: an attempt in flight took N2 no further than {START_READINGS}",
        "Check both ignition systems and the fuel supply, and that it was tried within the relight envelope.",
    ),

    Type.MARGIN_LOW: Rule(
        "margin", RAISE, "warning",
        "{margin}{interval}, under the threshold of {d.threshold_c:g} °C.{outlook}",
        "Wash the engine, use derate, keep it off hot and high airfields, and plan its removal.",
    ),
    Type.MARGIN_EXHAUSTED: Rule(
        "margin", RAISE, "warning", "{margin}{interval}, so none is left.{outlook}",
        "A full-thrust take-off on a warm day may exceed the EGT limit. Check the margin by the manual, "
        "restrict the take-off temperature, and wash or remove the engine.",
    ),
    Type.MARGIN_RECOVERED: Rule(
        "margin", CLEAR, "info", "{margin}, clear of the threshold of {d.threshold_c:g} °C again.", NO_ACTION
    ),
    Type.ALL_MARGINS_LOW: Rule(
        "margin", RAISE, "warning", "All engines are low on EGT margin: {margins}.", ALL_MARGINS_ADVICE
    ),
    Type.ALL_MARGINS_EXHAUSTED: Rule(
        "margin", RAISE, "warning", "All engines are out of EGT margin: {margins}.", ALL_MARGINS_ADVICE
    ),
    Type.ALL_MARGINS_RECOVERED: Rule(
        "margin", CLEAR, "info", "Not all of the engines are low on EGT margin any more.", NO_ACTION
    ),
    Type.HEALTH_MIDDLE: Rule(
        "health", RAISE, "info", f"Health is now middle, {HEALTH_CHANGED}", HEALTH_ADVICE
    ),
    Type.HEALTH_UNSAFE: Rule(
        "health", RAISE, "warning", f"Health is now unsafe, {HEALTH_CHANGED}", HEALTH_ADVICE
    ),
    Type.HEALTH_IMPROVED: Rule(
        "health", CLEAR, "info", "The cruise trends give a better health class again.", NO_ACTION
    ),
}  # fmt: skip

PHASE_PHRASES = {"cruise": "in cruise", "takeoff": "at take-off", "climb": "in the climb"}
LIMIT_NAMES = {
    LimitKind.CHANNEL: "limit",
    LimitKind.TAKEOFF: "take-off limit",
    LimitKind.CONTINUOUS: "continuous limit",
    LimitKind.START: "start limit",
    LimitKind.HOTTEST_TAKEOFF: "start limit",
    LimitKind.MINIMUM: "minimum",
}
TREND_FORMATS = (
    "EGT {:+.1f} °C",
    "fuel flow {:+.1f}%",
    "N2 {:+.2f}%",
    "T25 {:+.1f} °C",
    "T3 {:+.1f} °C",
    "PS3 {:+.1f}%",
    "N3 {:+.2f}%",
    "EPR {:+.1f}%",
)
HEALTH_TREND_FORMATS = dict(zip(TRENDED_NAMES, TREND_FORMATS, strict=True)) | {
    "oil_pressure_psi": "oil pressure {:+.0f}%",
    "oil_temp_c": "oil temperature {:+.1f} °C",
    "vibration": "vibration {:+.2f} units",
    "core_vibration": "core vibration {:+.2f} units",
}
# A second component is named if it has this fraction of the probability of the first.
MIN_ALTERNATIVE_RATIO = 0.25
SISTER_CAVEAT = " Measured against its sisters alone: the opposite change in them looks the same."
MARGIN_LOSS = " The manufacturer's EGT margin has changed by {:+.0f} °C."
MARGIN_DIAGNOSIS = "EGT alone cannot identify the cause."
MARGIN_ADVICE = "Review the cruise trends and the log book, borescope the gas path, and test the EGT harness."
TWIN_CAVEAT = " A slow fall in the sister's EGT would look the same."


def render_text(event: Event) -> tuple[str, str]:
    """Return the summary and the advice for `event`."""
    rule, phrases = RULES[event.type], _build_phrases(event)
    phrases |= {
        "e": event,
        "d": event.details,
        "phase": PHASE_PHRASES.get(event.source.partition(" ")[0]),
    }
    return rule.summary.format_map(phrases), rule.advice.format_map(phrases)


def render_total(count: int, peak: float | None, details: events.EventDetails | None) -> str:
    """Return the sentence with the `count` and `peak` of an alert whose latest event has `details`."""
    if count == 1:
        return ""
    has_peak = peak is not None and isinstance(details, events.Exceedance)
    peak_clause = f", with a peak of {peak:g}{details.channel.unit}" if has_peak else ""  # type: ignore[union-attr]
    return f" That makes {count} since the last inspection{peak_clause}."


def _build_phrases(event: Event) -> dict[str, object]:
    match details := event.details:
        case events.Shift():
            return _build_shift_phrases(event, details)
        case events.MarginChange():
            return _build_margin_phrases(details)
        case events.OilConsumption():
            return build_consumption_phrases(details)
        case events.ChannelReading(channel, value, reference):
            return {
                "value": _format_value(value, channel),
                "reference": _format_value(reference, channel),
                "channel_advice": CHANNEL_ADVICE.get(channel.name),
            }
        case events.Exceedance(channel, kind, peak, limit, duration_s):
            limit_text = f"the {LIMIT_NAMES[kind]} of {_format_value(limit, channel)}"
            if kind is LimitKind.HOTTEST_TAKEOFF:
                limit_text = (
                    f"{_format_value(limit, channel)}, which is hotter than any take-off of this engine"
                )
            return {
                "peak": f"{peak:g}{channel.unit}",
                "peaked": "fell to" if kind is LimitKind.MINIMUM else "peaked at",
                "side": "under" if kind is LimitKind.MINIMUM else "over",
                "limit": limit_text,
                "limit_name": LIMIT_NAMES[kind],
                "duration": f"{round(duration_s, 1):g}",
            }
        case events.EngineReadings(n1_pct, n2_pct, egt_c, fuel_flow_kg_h):
            return {
                "n2": _format_value(n2_pct, CHANNEL_BY_NAME["n2_pct"]),
                "egt": _format_value(egt_c, CHANNEL_BY_NAME["egt_c"]),
                "fuel_flow": _format_value(fuel_flow_kg_h, CHANNEL_BY_NAME["fuel_flow_kg_h"]),
                "shafts": _join_known(" and ", ("N1 {:+z.1f}%", "N2 {:+z.1f}%"), (n1_pct, n2_pct)),
            }
        case events.EngineChange(egt_recovered_c=drop_c):
            form = " It runs about {:.0f} °C hotter." if drop_c < 0 else " About {:.0f} °C of EGT recovered."
            return {"recovered": _join_known("", [form], [abs(drop_c)])}
        case events.HealthChange(trends):
            return {"trends": ", ".join(HEALTH_TREND_FORMATS[name].format(trend) for name, trend in trends)}
        case MaintenanceEvent(maintenance=kind_name, who=who, note=note):
            quantity = "" if details.quantity_qt is None else f" of {details.quantity_qt:g} qt"
            return {
                "work": kind_name.replace("_", " ") + quantity,
                "by_whom": f" by {who}" if who else "",
                "note": f" {note}" if note else "",
            }
    return {}


def _build_shift_phrases(event: Event, shift: events.Shift) -> dict[str, object]:
    values = shift.egt_c, shift.fuel_flow_pct, shift.n2_pct
    diagnosis, advice = _describe_findings(event.findings)
    others = shift.other_channels or (math.nan,) * (len(TREND_FORMATS) - len(values))
    if shift.is_oem_margin and all(map(math.isnan, (*values[1:], *others))):
        diagnosis, advice = MARGIN_DIAGNOSIS, MARGIN_ADVICE
    return {
        "shift": _join_known(", ", TREND_FORMATS, (*values, *others)),
        "flight_shift": _join_known(", ", ("EGT {:+z.0f} °C", "fuel flow {:+z.1f}%", "N2 {:+z.1f}%"), values),
        "egt_drop_c": -shift.egt_c,
        "fuel_flow_change": _join_known("", [", fuel flow {:+.1f}%"], [shift.fuel_flow_pct]),
        "margin_loss": MARGIN_LOSS.format(-shift.egt_c) if shift.is_oem_margin else "",
        "on_all": " on all engines" if event.position is None else "",
        "diagnosis": diagnosis,
        "cause_advice": advice,
        "sisters": "sister" if shift.sister_count == 1 else "sisters",
        "sister_caveat": SISTER_CAVEAT if shift.is_sister_relative else "",
        "twin_caveat": TWIN_CAVEAT if shift.sister_count == 1 and shift.egt_c > 0 else "",
    }


def _describe_findings(findings: Sequence[events.Finding]) -> tuple[str, str]:
    """Return the diagnosis sentence and the advice for the ranked `findings`."""
    named = [f for f in findings[:2] if f.probability >= MIN_ALTERNATIVE_RATIO * findings[0].probability]
    advice = " ".join(finding.advice for finding in named)
    if [finding.component for finding in named] == ["unknown"]:
        return "It fits no known fault.", advice
    phrases = [f"{f.description} ({f.size_text})" if f.size_text else f.description for f in named]
    caveat = ": the readings cannot tell them apart" if len(named) > 1 else ""
    return f"Looks like {' or '.join(phrases)}{caveat}.", advice


def _build_margin_phrases(change: events.MarginChange) -> dict[str, object]:
    score, outlook = change.scores[0], ""
    if score.margin_out_interval:
        outlook += " With no further wash, it runs out about {} ({} to {}).".format(
            score.margin_out_date, *score.margin_out_interval
        )
    if score.oat_limit_c is not None:
        outlook += f" Full thrust reaches the limit at {score.oat_limit_c:z.0f} °C outside, at sea level."
    interval_c = score.egt_margin_interval_c
    return {
        "margin": f"EGT margin is {score.egt_margin_c:z.0f} °C",
        "interval": " (90% between {:z.0f} and {:z.0f})".format(*interval_c) if interval_c else "",
        "outlook": f"{outlook} Basis: {score.margin_basis}.",
        "margins": ", ".join(
            f"engine {each.position} {each.egt_margin_c:z.0f} °C"
            for each in change.scores
            if each.margin_basis
        ),
    }


def _format_value(value: float, channel: Channel) -> str:
    return "unknown" if math.isnan(value) else f"{float(f'{value:.4g}'):g}{channel.unit}"


def _join_known(separator: str, formats: Iterable[str], values: Iterable[float]) -> str:
    """Format each of `values` that is not NaN with its item of `formats`."""
    pairs = zip(formats, values, strict=True)
    return separator.join(form.format(value) for form, value in pairs if not math.isnan(value))
