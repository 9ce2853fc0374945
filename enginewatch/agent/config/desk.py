"""The `[desk]` table of the settings file."""

from typing import Annotated

from msgspec import Meta, Struct

from enginewatch.agent.notifications.routes import validate_url

Duration = Annotated[float, Meta(gt=0, le=1e6)]


class DeskSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """The desk, which stores history, tracks alerts and sends notifications."""

    enabled: Annotated[bool, Meta(description="`false` is equivalent to `run --no-desk`.")] = True
    database: Annotated[
        str | None, Meta(description="A PostgreSQL URL. If unset, the desk uses SQLite in `worker.data`.")
    ] = None
    console_url: Annotated[
        str | None, Meta(description="The console's public URL, for links in notifications.")
    ] = None
    keep_days: Annotated[
        int, Meta(ge=31, description="The retention of readings, counted back from the newest report.")
    ] = 1100
    escalate_after_min: Annotated[
        Duration, Meta(description="The time after which an unacknowledged critical alert is sent again.")
    ] = 30.0
    backlog_age_h: Annotated[
        Duration, Meta(description="An alert that opens with data older than this is part of a backlog.")
    ] = 24.0
    backlog_settle_s: Annotated[
        Duration, Meta(description="A backlog's alerts are sent after this long without old data.")
    ] = 15.0
    watch_interval_s: Annotated[
        Duration, Meta(description="The interval of the checks for silence and baseline drift.")
    ] = 30.0
    aircraft_silent_days: Annotated[
        int, Meta(ge=0, description="Whole UTC days without data until `aircraft_silent`. 0 disables it.")
    ] = 3
    feed_silent_h: Annotated[
        float, Meta(ge=0, description="The time without any score until `feed_silent`. 0 disables it.")
    ] = 6.0
    baseline_drift_c: Annotated[
        float,
        Meta(
            ge=0, description="The change in mean cruise EGT deviation for `baseline_stale`. 0 disables it."
        ),
    ] = 5.0

    def __post_init__(self) -> None:
        if self.console_url:
            validate_url(self.console_url)

    def __repr__(self) -> str:
        return "DeskSettings(...)"  # `database` can contain a password
