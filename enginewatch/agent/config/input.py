"""The `[input]` table of the settings file."""

from typing import Annotated

from msgspec import Meta, Struct


class InputSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """Files that describe the input. Each setting is also an option, such as `--fleet`."""

    fleet: Annotated[
        str | None, Meta(description="The fleet file: aliases, engine types, ratings and maintenance.")
    ] = None
    mapping: Annotated[
        str | None, Meta(description="The mapping file: a table's column names, units and date order.")
    ] = None
    layouts: Annotated[
        str | None, Meta(description="A directory of ACARS layouts, which precede the built-in layouts.")
    ] = None
