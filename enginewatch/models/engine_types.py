"""Configured properties of an engine type: limits, fault signatures, thresholds, ratings and components."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from msgspec import Meta, Struct, structs

from enginewatch.models.components import CauseName
from enginewatch.models.type_names import find_families

Text = Annotated[str, Meta(min_length=1, max_length=1000)]
Positive = Annotated[float, Meta(gt=0)]
Signature = tuple[float, float, float]  # EGT °C, fuel flow %, N2 %, all at constant N1

MAX_TABLE_POINTS = 20


class Limits(Struct, frozen=True, forbid_unknown_fields=True):
    """Operating limits. A limit that is None is not checked."""

    egt_takeoff_c: Positive | None = None
    egt_continuous_c: Positive | None = None
    egt_start_c: Positive | None = None
    n1_pct: Positive | None = None
    n2_pct: Positive | None = None
    n3_pct: Positive | None = None
    vibration: Positive | None = None
    oil_temp_c: Positive | None = None
    core_vibration: Positive | None = None
    oil_pressure_psi: Positive | None = None
    min_oil_pressure_psi: Positive | None = None  # This limit applies while the engine is running.
    min_oil_temp_c: float | None = None  # This limit applies at take-off.
    min_oil_quantity_qt: Positive | None = None
    oil_consumption_qt_h: Positive | None = None


class Signatures(Struct, frozen=True, forbid_unknown_fields=True):
    """Signatures that replace the built-in hypotheses of a whole cause. The magnitude is estimated."""

    turbine: Signature | None = None
    compressor: Signature | None = None
    bleed_leak: Signature | None = None
    egt_probe: Signature | None = None
    fuel_meter: Signature | None = None
    n1_indication: Signature | None = None
    wash: Signature | None = None


class ChannelSignature(Struct, frozen=True, forbid_unknown_fields=True):
    """The change in each trended channel, in their order, at constant N1. None is an unknown change."""

    egt_c: float | None = None
    fuel_flow_pct: float | None = None
    n2_pct: float | None = None
    t25_c: float | None = None
    t3_c: float | None = None
    ps3_pct: float | None = None
    n3_pct: float | None = None
    epr_pct: float | None = None

    def __post_init__(self) -> None:
        values = [value for value in structs.astuple(self) if value is not None]
        if not any(values) or not all(map(math.isfinite, values)):
            raise ValueError("A `signature` needs finite numbers, and at least one that is not zero")


class ComponentSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """A component to add to the diagnosis, or changes to a built-in one. None keeps the built-in value."""

    signature: ChannelSignature | None = None
    cause: CauseName | None = None
    description: Text | None = None
    advice: Text | None = None
    reference: Text | None = None  # the task or chapter of the maintenance manual


class Thresholds(Struct, frozen=True, forbid_unknown_fields=True):
    """Alert and health class thresholds. None inherits the value of the engine family."""

    critical_egt_shift_c: Positive | None = None
    oil_pressure_shift_psi: Positive | None = None
    oil_temp_shift_c: Positive | None = None
    vibration_rise: Positive | None = None
    # The health class is `middle` below this margin, and `unsafe` at zero.
    low_egt_margin_c: Positive | None = None
    # A margin expires this many days after the last usable take-off.
    margin_lasts_days: Positive | None = None
    # The allowed fuel flow increase over the baseline, at equal N1 in cruise.
    fuel_allowance_pct: Positive | None = None
    low_fuel_margin_pct: Positive | None = None  # Fuel margin labels are `middle` below this margin.
    # Removal labels are `middle` within this many days before a removal.
    middle_within_days: Positive | None = None
    unsafe_within_days: Positive | None = None


class Rating(Struct, frozen=True, forbid_unknown_fields=True):
    """A thrust rating: flat up to an outside air temperature of `corner_c` at sea level."""

    corner_c: Annotated[float, Meta(ge=0, le=60)]
    aircraft_types: tuple[str, ...] = ()  # aircraft types on which this is the default rating
    egt_redline_c: Positive | None = None  # This value overrides the engine type's take-off limit.
    # Pairs of pressure altitude in ft and corrected full-thrust N1 in %, used for reports without an N1
    # limit.
    full_thrust_n1: tuple[tuple[float, Annotated[float, Meta(ge=50, le=150)]], ...] = ()

    def __post_init__(self) -> None:
        altitudes_ft = [altitude_ft for altitude_ft, _ in self.full_thrust_n1]
        if (
            len(altitudes_ft) == 1
            or len(altitudes_ft) > MAX_TABLE_POINTS
            or altitudes_ft != sorted(set(altitudes_ft))
        ):
            raise ValueError(f"`full_thrust_n1` needs 2 to {MAX_TABLE_POINTS} altitudes, in increasing order")


class EngineType(Struct, frozen=True, forbid_unknown_fields=True):
    """The settings of one engine type or family."""

    limits: Limits = Limits()
    signatures: Signatures = Signatures()
    thresholds: Thresholds = Thresholds()
    ratings: dict[str, Rating] = {}
    components: dict[Annotated[str, Meta(pattern=r"^\w{1,64}$")], ComponentSettings] = {}


# Generic turbofan magnitudes, not manufacturer data. Limits are deliberately unset.
GENERIC_TURBOFAN = EngineType(
    thresholds=Thresholds(
        critical_egt_shift_c=20,
        oil_temp_shift_c=12,
        low_egt_margin_c=15,
        margin_lasts_days=30,
        fuel_allowance_pct=5,
        low_fuel_margin_pct=2,
        middle_within_days=90,
        unsafe_within_days=30,
    ),
)

# docs/reference/engine-types.md gives the source of each value.
BUILT_IN_TYPES = {
    "CFM56-5B": EngineType(
        limits=Limits(egt_takeoff_c=950, egt_continuous_c=915, egt_start_c=725, n1_pct=104, n2_pct=105),
        ratings={
            **dict.fromkeys(("5B1", "5B2", "5B3"), Rating(30, ("A321",))),
            "5B4": Rating(45, ("A320",)),
            **dict.fromkeys(("5B5", "5B7"), Rating(45, ("A319",))),
            "5B6": Rating(45, ("A319", "A320")),
            **dict.fromkeys(("5B8", "5B9"), Rating(45, ("A318",))),
        },
    ),
    "CFM56-7B": EngineType(
        limits=Limits(egt_takeoff_c=950, egt_continuous_c=925, egt_start_c=725, n1_pct=104, n2_pct=105),
        ratings=dict.fromkeys(("7B18", "7B20", "7B22", "7B24", "7B26"), Rating(30)),
    ),
    "LEAP-1A": EngineType(Limits(egt_takeoff_c=1060, egt_continuous_c=1025, n1_pct=101, n2_pct=116.5)),
    "LEAP-1B": EngineType(Limits(egt_takeoff_c=1038, egt_continuous_c=1013, n1_pct=104.3, n2_pct=117.5)),
    # The family has the take-off limit of the V2530 and V2533, which is an exceedance on every model.
    "V2500": EngineType(Limits(egt_takeoff_c=650, egt_continuous_c=610, egt_start_c=635)),
    **dict.fromkeys(("V2500-A1", "V2522", "V2524", "V2527"), EngineType(Limits(egt_takeoff_c=635))),
}


def resolve_type_settings(
    type_name: str, user_types: Mapping[str, EngineType], defaults: EngineType = GENERIC_TURBOFAN
) -> EngineType:
    """Return the merged settings of `type_name`, over `defaults`.

    A more specific entry overrides a less specific one, and `user_types` override the built-in types.
    """
    merged = defaults
    for entries in (BUILT_IN_TYPES, user_types):
        for name in find_families(type_name, entries):
            merged = EngineType(
                *map(_apply_overrides, structs.astuple(merged), structs.astuple(entries[name]), strict=True)
            )
    return merged


def find_rating_name(label: str, ratings: Iterable[str]) -> str | None:
    """Return the longest name in `ratings` that occurs in `label`, ignoring case and punctuation.

    >>> find_rating_name("cfm56-5b4/P", ["5B3", "5B4"]), find_rating_name("7B27", ["7B2"])
    ('5B4', None)
    """
    for name in sorted(ratings, key=len, reverse=True):
        letters = re.findall(r"[^\W_]", name)
        if letters and re.search(r"[\W_]?".join(letters) + r"(?!\d)", label, re.IGNORECASE):
            return name
    return None


def _apply_overrides(base: Any, overrides: Any) -> Any:
    if isinstance(base, dict):
        return base | overrides
    return structs.replace(base, **{k: v for k, v in structs.asdict(overrides).items() if v is not None})
