"""The reasons for which a reading that arrives is not trended, as `Score.unwatched` gives them."""

from collections.abc import Iterator, Mapping

from enginewatch.processors.schema.channels import CHANNEL_BY_NAME

REASON_TEXT = {
    "phase": "only cruise, take-off and climb are trended, but limits apply",
    "low_power": "the engine was near idle, but limits apply",
    "no_power_setting": "the report has no usable N1, EPR or torque",
    "no_reference": "it needs TAT or OAT, altitude, and Mach or IAS (on a turboprop also NP), or a sister",
    "outside_model": "the conditions lie outside the model's range, and there is no sister to compare with",
    "other_readings": "the gas path of this aircraft is trended from other readings",
    "stuck": "it has not moved with thrust, or reads zero",
    "not_monitored": "there is no trend for this reading",
    "not_in_model": "the type's model was trained without it",  # only in stored scores
}


def get_reading_label(name: str) -> str:
    """Return the mid-sentence label of the message field `name`.

    >>> [get_reading_label(name) for name in ("egt_c", "fuel_flow_kg_h", "throttle_deg")]
    ['EGT', 'fuel flow', 'throttle_deg']
    """
    if name not in CHANNEL_BY_NAME:
        return name
    label = CHANNEL_BY_NAME[name].label
    return label if label.isupper() or name == "mach" else label[0].lower() + label[1:]


def describe_unwatched(unwatched: Mapping[str, str]) -> Iterator[str]:
    """Yield a line for each reason in `unwatched`, which has the form of `Score.unwatched`.

    >>> list(describe_unwatched({"egt_c": "stuck", "n2_pct": "stuck"}))
    ['EGT, N2: it has not moved with thrust, or reads zero']
    """
    for reason in dict.fromkeys(unwatched.values()):
        labels = (get_reading_label(name) for name in unwatched if unwatched[name] == reason)
        yield f"{', '.join(labels)}: {REASON_TEXT.get(reason, reason)}"
