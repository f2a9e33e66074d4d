"""What a plan expects of each column of a site's table."""

from collections.abc import Sequence
from dataclasses import replace

from unskew.analyses.plan import columns_wanted
from unskew.analyses.variables import listed_variables
from unskew.core.errors import InputError, Refusal
from unskew.data.checks.fit.column import conditions_on, expected_columns
from unskew.data.checks.fit.expected import Expected, Role
from unskew.data.names import matching
from unskew.data.read_options import ReadOptions, Unlabelled
from unskew.data.schema.codebook import Codebook, ColumnEntry
from unskew.data.schema.schema import Feature
from unskew.deployment.plans.scope import Scope
from unskew.options.analyses import AnalysisConfig


class FaultyPlan(Refusal):
    """A plan that no file could fit."""


def expectations_of(scope: Scope, reading: ReadOptions, headers: Sequence[str]) -> list[Expected]:
    """List the columns that a plan uses of a table with these `headers`.

    `reading` has the site's own options too, which may name other columns for the outcome.
    """
    if isinstance(scope.config, AnalysisConfig):
        columns = _of_analyses(scope, scope.config, reading)
    else:
        columns = _of_training(scope, reading)
    if reading.group is not None:
        columns = _with_role(columns, Expected(reading.group, role="group"))
    if scope.columns is not None:
        return columns
    named = [*(expected.name for expected in columns), *reading.drop]
    taken = {header for name in named for header in matching(name, headers)}
    is_analysed, where = isinstance(reading, Unlabelled), getattr(scope.config, "where", "") or ""
    return columns + [
        Expected(
            name, conditions=conditions_on(name, where), is_analysed=is_analysed, is_named=False
        )
        for name in headers
        if name not in taken
    ]


def _of_training(scope: Scope, reading: ReadOptions) -> list[Expected]:
    codebook, schema = scope.codebook or Codebook.model_construct(), scope.schema
    entries = codebook.columns
    if scope.codebook is None and schema is not None:  # a run's summary
        entries = {feature.name: _entry_of(feature) for feature in schema.features}
    columns = expected_columns(entries, where="", is_analysed=False)
    if reading.label is not None:
        label = Expected(reading.label, "number", codebook.label or ColumnEntry.model_construct())
        if reading.has_class_label:
            classes = ColumnEntry.model_construct(categories=schema.classes if schema else ())
            label = Expected(reading.label, "category" if classes.categories else None, classes)
        columns = _with_role(columns, replace(label, role="label"))
    return _with_survival(columns, reading, is_analysed=False)


def _entry_of(feature: Feature) -> ColumnEntry:
    if feature.kind == "category":
        return ColumnEntry.model_construct(categories=feature.categories, other=feature.marks_other)
    is_date = feature.kind == "date"
    return ColumnEntry.model_construct(mean=feature.mean, deviation=feature.deviation, date=is_date)


def _of_analyses(scope: Scope, config: AnalysisConfig, reading: ReadOptions) -> list[Expected]:
    assert isinstance(scope.reading, Unlabelled)
    wanted, codebook, where = columns_wanted(config), scope.codebook, config.where or ""
    columns: list[Expected] = []
    if codebook is None:
        for name in wanted.columns:
            if not matching(name, [expected.name for expected in columns]):
                columns.append(
                    Expected(name, conditions=conditions_on(name, where), is_analysed=True)
                )
    else:
        try:
            variables = listed_variables(codebook, wanted, scope.reading)
        except InputError as error:  # which quotes only the plan
            raise FaultyPlan(
                f"The plan has a mistake for its coordinator to mend. {error}"
            ) from None
        entries = {
            name: codebook.columns.get(name)
            or ColumnEntry.model_construct(categories=variable.levels)
            for name, variable in variables.items()
        }
        for name in matching(config.label or "", list(entries)):
            entries[name] = codebook.columns.get(name) or codebook.label or entries[name]
        columns = expected_columns(entries, where, is_analysed=True)
    names = [expected.name for expected in columns]
    outcomes = {name for written in wanted.outcomes for name in matching(written, names)}
    columns = [
        replace(expected, role="label")
        if expected.name in outcomes
        else replace(expected, is_imputed=bool(config.impute))
        for expected in columns
    ]
    for planned, own in ((config.time, reading.time), (config.event, reading.event)):
        if planned and own and planned != own:
            replaced = matching(planned, names)
            columns = [replace(c, name=own) if c.name in replaced else c for c in columns]
    return _with_survival(columns, reading, is_analysed=True)


def _with_survival(
    columns: list[Expected], reading: ReadOptions, is_analysed: bool
) -> list[Expected]:
    roles: dict[Role, str | None] = {"time": reading.time, "event": reading.event}
    for role, name in roles.items():
        if name is not None:
            columns = _with_role(
                columns, Expected(name, "number", role=role, is_analysed=is_analysed)
            )
    return columns


def _with_role(columns: list[Expected], new: Expected) -> list[Expected]:
    """Add a column with a role. If it is among the `columns` already, it keeps its entry."""
    if not (same := matching(new.name, [expected.name for expected in columns])):
        return [*columns, new]
    is_numeric = new.role in ("time", "event")
    return [
        replace(old, role=new.role, kind="number" if is_numeric else old.kind)
        if old.name in same
        else old
        for old in columns
    ]
