"""The fields of the forms and of the API's request bodies. A `description` is the field's error message."""

import datetime
from collections.abc import Mapping
from typing import Annotated, Any, get_args

import msgspec
from msgspec import Meta, Struct

from enginewatch.agent.desk.alert_service import Action
from enginewatch.agent.desk.field_errors import InvalidFieldsError
from enginewatch.agent.desk.maintenance import RecordableKind
from enginewatch.errors import UserError

MAX_TEXT_LENGTH, MAX_NAME_LENGTH = 4000, 64
RECORDABLE_KINDS = get_args(RecordableKind)

ShortText = Annotated[
    str,
    Meta(
        max_length=MAX_NAME_LENGTH,
        pattern=r"^[^\x00-\x1f]*\Z",
        description=f"Enter one line of at most {MAX_NAME_LENGTH} characters.",
    ),
]
FreeText = Annotated[
    str,
    Meta(
        max_length=MAX_TEXT_LENGTH,
        pattern=r"^[^\x00]*\Z",
        description=f"Enter text of at most {MAX_TEXT_LENGTH:,} characters.",
    ),
]
Flag = Annotated[bool, Meta(description="Enter true or false.")]
Reading = Annotated[float | None, Meta(description="Enter a number.")]


class WriteRequest(Struct, kw_only=True):
    """The fields of every write request."""

    who: ShortText = ""  # used only if no tokens are configured
    request_id: ShortText = ""  # the idempotency key


class AlertActionRequest(WriteRequest):
    action: Annotated[Action, Meta(description=f"Choose one of {', '.join(get_args(Action))}.")]
    text: FreeText = ""
    component: Annotated[str | None, Meta(description="Enter the code of a component.")] = None
    is_confirmed: Flag = False  # a form must set it to close an alert that requires an inspection
    # The values that the client last read. A worse current value rejects the action.
    peak: Reading = None
    lowest: Reading = None
    count: Annotated[int | None, Meta(description="Enter a whole number.")] = None


class WorkRequest(WriteRequest):
    kind: Annotated[RecordableKind, Meta(description="Choose the work that was done.")]
    date: Annotated[datetime.date, Meta(description="Enter the date of the work, such as 2025-06-30.")]
    time: Annotated[
        str, Meta(pattern=r"^([01][0-9]|2[0-3]):[0-5][0-9]\Z", description="Enter a UTC time, such as 14:30.")
    ] = "00:00"
    note: FreeText = ""
    quantity_qt: Annotated[
        Annotated[float, Meta(ge=0, le=200)] | None,
        Meta(description="Enter the oil added, from 0 to 200 US quarts."),
    ] = None
    flight_hours: Annotated[
        Annotated[float, Meta(gt=0, le=10_000)] | None,
        Meta(description="Enter the hours flown since the last uplift, above 0 and up to 10,000."),
    ] = None
    all_engines: Flag = False  # also record the work for the sister engines of `date`


class CorrectionRequest(WorkRequest):
    reason: FreeText = ""


class VoidRequest(WriteRequest):
    reason: FreeText = ""
    all_engines: Flag = False  # also void the work that was recorded with it for the sister engines


def parse_fields[T: Struct](values: Mapping[str, Any], request_type: type[T]) -> T:
    """Convert `values` to `request_type`, or raise `InvalidFieldsError` for all the invalid ones."""
    fields = {field.name: field for field in msgspec.structs.fields(request_type)}
    messages = dict.fromkeys(values.keys() - fields.keys(), "There is no such field.")
    parsed = {}
    for name, field in fields.items():
        value = values.get(name)
        if isinstance(value, str):  # a browser sends each line break as two characters
            value = value.replace("\r\n", "\n").strip()
        if value in (None, "") and not field.required:
            continue
        try:
            parsed[name] = msgspec.convert(value, field.type, strict=False)
        except msgspec.ValidationError, UnicodeError:
            messages[name] = field.type.__metadata__[-1].description
    if messages:
        raise InvalidFieldsError(**messages)
    return request_type(**parsed)


def parse_query[T](values: Mapping[str, Any], query_type: type[T]) -> T:
    """Convert the URL's `values` to `query_type`, or raise `UserError`. An empty value is an unset filter."""
    parsed = {}
    for field in msgspec.structs.fields(query_type):  # type: ignore[arg-type]
        if value := values.get(field.name):
            try:
                parsed[field.name] = msgspec.convert(value, field.type, strict=False)
            except msgspec.ValidationError as error:
                expected = _describe_type(msgspec.inspect.type_info(field.type))
                raise UserError(f"`{field.name}` in the address must be {expected}.") from error
    return query_type(**parsed)


def _describe_type(info: msgspec.inspect.Type) -> str:
    match info:
        case msgspec.inspect.Metadata(type=inner) | msgspec.inspect.UnionType(types=(inner, *_)):
            return _describe_type(inner)
        case msgspec.inspect.LiteralType(values=choices):
            return f"one of {', '.join(map(str, choices))}"
        case msgspec.inspect.IntType(ge=minimum, le=maximum):
            return f"a whole number from {minimum:,} to {maximum:,}"
        case msgspec.inspect.StrType(max_length=max_length):
            return f"one line of at most {max_length} characters"
    return "true or false"
