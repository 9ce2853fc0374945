"""The `[console]` table of the settings file."""

from typing import Annotated, Literal

from msgspec import Meta, Struct


class User(Struct, frozen=True, forbid_unknown_fields=True):
    """An account of the console. It requires either `token` or `token_file`."""

    name: Annotated[str, Meta(min_length=1, max_length=64, description="Recorded with the user's actions.")]
    role: Annotated[
        Literal["viewer", "controller"], Meta(description="A viewer can only read and export.")
    ] = "viewer"
    token: Annotated[str | None, Meta(description="The login token, of at least 20 characters.")] = None
    token_file: Annotated[str | None, Meta(description="A file that contains the token.")] = None

    def __post_init__(self) -> None:
        if (self.token is None) == (self.token_file is None):
            raise ValueError("a user needs either token or token_file")

    def __repr__(self) -> str:
        return f"User(name={self.name!r}, role={self.role!r})"


class ConsoleSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """The web console."""

    users: Annotated[
        tuple[User, ...], Meta(description="Without users, the console accepts only loopback requests.")
    ] = ()
    refresh_s: Annotated[float, Meta(ge=0.2, le=3600, description="The interval of page updates.")] = 10.0
    session_lifetime_h: Annotated[
        float, Meta(gt=0, le=8760, description="The time from a login until it expires.")
    ] = 12.0
