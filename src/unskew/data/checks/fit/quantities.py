"""Measurements that hospitals record in different units, known by their columns' names."""

import math
import re
from typing import NamedTuple


class Unit(NamedTuple):
    """A value in this unit, less `zero` and times `factor`, is in its quantity's first unit.

    A codebook whose `high` is above `highest` cannot mean this unit.
    """

    name: str
    factor: float = 1
    highest: float = math.inf
    zero: float = 0


class Quantity(NamedTuple):
    """A measurement, and the units in which it is recorded.

    Attributes:
        header: A pattern for a word of its column's name.
        typical: The range of a site's median, in the first of the units.
        units: The commonest comes first.
        has_usual_unit: Whether a study means the first unit unless it says otherwise.
    """

    header: str
    typical: tuple[float, float]
    units: tuple[Unit, ...]
    has_usual_unit: bool = False

    def typical_in(self, unit: Unit) -> tuple[float, float]:
        low, high = (value / unit.factor + unit.zero for value in self.typical)
        return low, high

    def unit_of(self, middle: float) -> Unit | None:
        """Return the unit in which `middle` is a typical median, if there is one."""
        ranges = ((unit, *self.typical_in(unit)) for unit in self.units)
        return next((unit for unit, low, high in ranges if low <= middle <= high), None)


_DERIVED = re.compile(
    r"\b(change|diff\w*|delta|drop|fall|rise|gain|loss|reduction|sd|var\w*|z|log|score|ratio|group"
    r"|count|n|number|time|hours|clearance|urine|gestational|birth)\b"
)
_PRESSURE = Unit("mmHg"), Unit("kPa", 7.50062, highest=120)
_CHOLESTEROL = Unit("mg/dL"), Unit("mmol/L", 38.67, highest=200)
QUANTITIES = (
    Quantity(r"r?sbp|sys ?bp|bp ?sys\w*|systol\w*|t?rest(ing)? ?bps?", (90, 190), _PRESSURE, True),
    Quantity(r"r?dbp|dias? ?bp|bp ?dia\w*|diastol\w*", (55, 110), _PRESSURE, True),
    Quantity(r"bp|map|mean ?bp|(blood|arterial) ?pressure", (55, 190), _PRESSURE),
    Quantity(r"pa?o ?2", (55, 200), _PRESSURE),
    Quantity(r"pa?co ?2", (28, 60), _PRESSURE),
    Quantity(r"[hl]dl", (30, 180), _CHOLESTEROL),
    Quantity(r"(tot)?chol(esterol)?", (120, 300), _CHOLESTEROL),
    Quantity(r"gluc?(ose)?", (70, 220), (Unit("mg/dL"), Unit("mmol/L", 18.016, highest=250))),
    Quantity(r"creat(inine)?", (0.5, 2), (Unit("mg/dL", highest=300), Unit("µmol/L", 1 / 88.42))),
    Quantity(r"bili(rubin)?", (0.3, 3), (Unit("mg/dL", highest=400), Unit("µmol/L", 1 / 17.1))),
    Quantity(r"hg?b|ha?emoglobin", (8, 16), (Unit("g/dL", highest=150), Unit("g/L", 0.1))),
    Quantity(r"height", (145, 190), (Unit("cm"), Unit("m", 100, 30), Unit("inches", 2.54))),
    Quantity(r"(body|admission)?weight", (50, 100), (Unit("kg"), Unit("lb", 0.453592))),
    Quantity(r"temp(erature)?", (35, 39.5), (Unit("°C"), Unit("°F", 5 / 9, zero=32))),
    Quantity(r"age", (15, 90), (Unit("years"), Unit("months", 1 / 12), Unit("days", 1 / 365.25))),
    Quantity(
        r"fi ?o ?2|s[ap] ?o ?2|ha?ematocrit|hct|(lv)?ef",
        (20, 100),
        (Unit("percent"), Unit("fractions of 1", 100, highest=15)),
    ),
)
# For a column whose name says nothing.
WELL_KNOWN_FACTORS = {
    7.5: "between kPa and mmHg",
    18: "between mmol/L and mg/dL of glucose",
    38.67: "between mmol/L and mg/dL of cholesterol",
    88.42: "between mg/dL and µmol/L of creatinine",
    2.205: "between kg and lb",
    2.54: "between inches and cm",
    12: "between years and months",
    24: "between days and hours",
    30.44: "between months and days",
    365.25: "between years and days",
    10: "as between g/dL and g/L",
    100: "as between m and cm",
    1000: "as between kg and g",
}


def quantity_of(name: str) -> Quantity | None:
    words = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])|[\W_]+", " ", name).lower()
    if _DERIVED.search(words):
        return None
    return next((q for q in QUANTITIES if re.search(rf"\b({q.header})\d?\b", words)), None)
