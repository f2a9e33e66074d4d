"""The content of `diagnosis.json`."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from unskew.core.notes import WithNotes
from unskew.outcomes.base import OutcomeKind

FORMAT = 1
LEVEL = 0.01  # of each test
STRONG, MODERATE = 0.5, 0.2  # the least scores of such skews


class SiteFacts(BaseModel):
    """Of a site's training rows."""

    name: str
    n: int
    label_counts: list[int]


class SkewDifference(BaseModel):
    """A class or column that differs beyond chance, and the site that stands out most in it."""

    name: str
    score: float
    site: str
    how: str


class Skew(BaseModel):
    """`score` is 0 for what random splitting gives, and 1 for sites as unlike as they can be."""

    score: float
    skewed: bool
    p_value: float
    differences: list[SkewDifference] = []


class Relabelled(BaseModel):
    """`meanings` maps a label of the site to the one that such rows have elsewhere."""

    site: str
    meanings: dict[str, str]


class Suggestion(BaseModel):
    method: str
    why: str


class Skews(BaseModel):
    """Feature skew is judged within each class, and with `relabelled` sites' labels put right."""

    label_skew: Skew
    feature_skew: Skew
    quantity_skew: Skew
    relabelled: list[Relabelled]
    same_meaning: list[list[str]] = Field([], exclude=True)  # saved among the `groups`


class DiagnosisSummary(Skews, WithNotes):
    """`groups` and `matrices` are by measure. A measure that finds no groups has no entry."""

    format: int = FORMAT
    kind: Literal["diagnosis"] = "diagnosis"
    outcome: OutcomeKind = "classes"
    classes: list[str]  # or the bands that stand in for them
    sites: list[SiteFacts]
    groups: dict[str, list[list[str]]]
    suggested: list[Suggestion]
    cost: dict[str, int] = {}
    config: dict[str, Any] = {}
    matrices: dict[str, list[list[float]]]
