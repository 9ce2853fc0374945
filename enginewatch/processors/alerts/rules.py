"""The types of the rule table."""

from enum import Enum, auto
from typing import NamedTuple

from enginewatch.processors.schema.outputs import AlertKind, Resolution, Severity

NO_ACTION = "No action is needed."
RECOVERED = "{d.channel.label} is back to normal, at {value}."


class Action(Enum):
    RAISE = auto()  # open or update the alert; where an inspection is required, count a new occurrence
    CLEAR = auto()  # resolve the alert once all of its sources have cleared
    NOTIFY = auto()  # open the alert and resolve it immediately
    REMOVE_ENGINE = auto()
    # The remaining actions apply only to alerts that require an inspection.
    CONTINUE = auto()
    END = auto()
    INSTALL_ENGINE = auto()
    MARK_DUE = auto()
    CLOSE = auto()


class Rule(NamedTuple):
    """`summary` and `advice` are format strings over the event `e`, its details `d` and its phrases."""

    kind: AlertKind | str
    action: Action
    severity: Severity
    summary: str
    advice: str
    resolution: Resolution = "cleared"
