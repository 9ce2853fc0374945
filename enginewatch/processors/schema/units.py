"""Converts readings to the units of the input messages, whose field names end in the unit."""

import re
from typing import NamedTuple

DAY_S = 86_400.0
KG_PER_LB = 0.45359237
M_PER_FT = 0.3048
NM_PER_FT_LB = 1.3558179483314
PA_PER_PSI = 6894.757293168
# The nominal densities that flight manuals use.
JET_FUEL_LB_PER_GAL, AVGAS_LB_PER_GAL = 6.7, 6.0
L_PER_GAL = 3.785411784


class Unit(NamedTuple):
    factor: float = 1.0
    offset: float = 0.0

    def convert(self, value: float) -> float:
        """Return `value` in the field's unit, rounded to 6 decimals to remove floating-point noise.

        >>> find_unit("egt_c", "°F").convert(1112)
        600.0
        """
        return value if self == IDENTITY else round(value * self.factor + self.offset, 6)


IDENTITY = Unit()
POUNDS_PER_HOUR = Unit(KG_PER_LB)
FAHRENHEIT, KELVIN = "f degf fahrenheit degreesf degsf", "k degk kelvin"
CELSIUS = "c degc deg celsius degreesc degsc degcelsius degreescelsius"

# Keyed by field name suffixes; the first match applies. Spellings are normalized by `normalize_unit_name`.
SPELLINGS: dict[tuple[str, ...], dict[str, Unit]] = {
    ("_deviation_c", "_margin_c"): {CELSIUS: IDENTITY, KELVIN: IDENTITY, FAHRENHEIT: Unit(5 / 9)},
    ("_c",): {CELSIUS: IDENTITY, KELVIN: Unit(1, -273.15), FAHRENHEIT: Unit(5 / 9, -160 / 9)},
    ("_ft",): {
        "ft feet foot ftbaro ftmsl": IDENTITY,
        "m metre metres meter meters": Unit(1 / M_PER_FT),
        "km": Unit(1000 / M_PER_FT),
        "fl": Unit(100),
        "kft": Unit(1000),
    },
    ("_kg_h",): {
        "kgh kghr kgph kph kghour kgperhour kgsh kgshr": IDENTITY,
        "lbh lbhr lbsh lbshr pph lbph lbhour lbperhour lbmh lbmhr": POUNDS_PER_HOUR,
        "kgsec": Unit(3600),
        "kgmin": Unit(60),
        "lbsec pps": Unit(3600 * KG_PER_LB),
        "lbmin": Unit(60 * KG_PER_LB),
        "gph galh galhr galhour usgph usgalh gallonsperhour": Unit(JET_FUEL_LB_PER_GAL * KG_PER_LB),
        "lph lh lhr lhour": Unit(JET_FUEL_LB_PER_GAL * KG_PER_LB / L_PER_GAL),
        "avgasgph": Unit(AVGAS_LB_PER_GAL * KG_PER_LB),
    },
    ("_psi",): {
        "psi psia psig psid poundspersquareinch": IDENTITY,
        "bar bara": Unit(1e5 / PA_PER_PSI),
        "mpa": Unit(1e6 / PA_PER_PSI),
        "pa": Unit(1 / PA_PER_PSI),
        "kpa": Unit(1e3 / PA_PER_PSI),
        "hpa mbar": Unit(1e2 / PA_PER_PSI),
    },
    ("_pct",): {"% pct percent %rpm rpm% percentrpm %n1 %n2": IDENTITY, "fraction": Unit(100)},
    ("_rpm",): {"rpm": IDENTITY},
    ("_ft_lb",): {"ftlb ftlbs ftlbf lbft lbsft lbfft": IDENTITY, "nm": Unit(1 / NM_PER_FT_LB)},
    ("_deg",): {"deg degs degree degrees": IDENTITY},
    ("_kt",): {"kt kts knot knots": IDENTITY, "kmh": Unit(1 / 1.852)},
    ("_qt",): {"qt qts quarts": IDENTITY, "l litres liters": Unit(4 / L_PER_GAL)},
    ("time", "date"): {"utc gmt z zulu s sec secs second seconds": IDENTITY},
    ("hours",): {"h hr hrs hour hours fh": IDENTITY},
    ("mach",): {"mach m": IDENTITY},
    ("epr",): {"ratio": IDENTITY},
    # Each engine type has its own scale.
    ("vibration",): {"units unit scalarunits su au ips insec mils cu": IDENTITY},
}


def normalize_unit_name(spelling: str) -> str:
    """Return `spelling` in lower case without punctuation. "kg/s" becomes "kgsec", distinct from "kgs"."""
    return re.sub(r"[^a-z0-9%]", "", re.sub(r"(kg|lb)[ /_]+s\b", r"\1sec", spelling.lower()))


def find_unit(field: str, spelling: str) -> Unit | None:
    """Return the conversion from the unit `spelling` to that of `field`, or None if it is not recognized."""
    key = normalize_unit_name(spelling)
    units = next((units for suffixes, units in SPELLINGS.items() if field.endswith(suffixes)), {})
    return next((unit for spellings, unit in units.items() if key in spellings.split()), None)
