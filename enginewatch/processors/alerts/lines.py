"""Builds the alert lines of an event."""

from hashlib import blake2b

import msgspec
from msgspec import structs

from enginewatch.processors.alerts.evidence import build_evidence
from enginewatch.processors.alerts.rules import Action
from enginewatch.processors.alerts.templates import RULES, render_text
from enginewatch.processors.schema.events import AcarsEngineEvent, Event, Exceedance
from enginewatch.processors.schema.outputs import Alert, ComponentProbability


def make_alert_key(position: int | None, kind: str, subject: str) -> str:
    """Return the key, in its aircraft's state, of the alert of `kind` on `position` about `subject`."""
    return f"{position or 0}/{kind}/{subject}"


def get_alert_key(event: Event) -> str:
    """Return the key of the alert that `event` affects."""
    return make_alert_key(event.position, RULES[event.type].kind, event.subject)


def make_firing_line(event: Event) -> Alert:
    """Return the line with which `event` would open an alert. The id is independent of the text."""
    rule = RULES[event.type]
    # ACARS engine events can share a timestamp, so their details are part of the id.
    details = event.details if isinstance(event.details, AcarsEngineEvent) else None
    peak = event.details.peak if isinstance(event.details, Exceedance) else None
    identity = event.aircraft, get_alert_key(event), event.serial, event.time.timestamp(), details, peak
    has_causes = rule.action is not Action.NOTIFY or rule.severity != "info"
    return Alert(
        blake2b(msgspec.json.encode(identity), digest_size=10).hexdigest(),
        event.aircraft, event.position, event.serial, event.time, rule.kind, event.severity or rule.severity,
        "firing", event.causes if has_causes else (), *render_text(event),
        components=tuple(ComponentProbability(f.component, f.probability) for f in event.findings),
        evidence=build_evidence(event),
    )  # fmt: skip


def make_resolved_line(last_line: Alert, event: Event) -> Alert:
    """Return the line with which `event` resolves the alert whose latest line is `last_line`."""
    (summary, advice), resolution = render_text(event), RULES[event.type].resolution
    return structs.replace(
        last_line, state="resolved", time=event.time, summary=summary, advice=advice, resolution=resolution
    )
