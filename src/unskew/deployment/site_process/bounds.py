"""Holding every request to the plan that a site approved."""

from collections.abc import Sequence
from dataclasses import fields

from unskew.core.codec import encode
from unskew.core.errors import Refusal
from unskew.core.tree import leaves_of
from unskew.data.names import matching
from unskew.data.splits.holdout_options import Holdout
from unskew.deployment.messages import RunSetup
from unskew.deployment.plans.plan import OWN, Proposal
from unskew.deployment.plans.scope import Scope
from unskew.deployment.site_process.own_file import NEVER_TAKEN
from unskew.federation.method import Method
from unskew.options.analyses import AnalysisConfig
from unskew.privacy.accountant import Mechanism, epsilon_of
from unskew.privacy.ledger import DELTA
from unskew.privacy.protections import Protections
from unskew.queries.base import Ask, DataSpec
from unskew.queries.describe.counts import TableLayout
from unskew.queries.estimate.model import Model
from unskew.queries.noisy_statistics import NoisyStatistics
from unskew.queries.schema.outline import Outline
from unskew.queries.selection import Flow, Selection
from unskew.queries.setup import Keys, Sizes, Terms

ROUNDING = 1e-3  # of the accountant, as a share of ε
BOUNDED = Selection | Model | TableLayout | Flow | Outline | NoisyStatistics


class PlanBounds:
    """Refuses what goes beyond a plan. The gate does so for its releases, and this for the rest."""

    def __init__(self, proposal: Proposal, scope: Scope) -> None:
        self._scope, self._sites = scope, sorted(proposal.keys)
        self._rules = scope.rules(len(self._sites))

    def check_ask(self, ask: Ask) -> None:
        """Check a request that belongs to no run."""
        query = ask.query
        if not isinstance(query, Terms | Keys):
            self._check_rules(ask.rules or Protections())
        if isinstance(query, Sizes):
            self._check_sizes(query)
            return
        if ask.data is not None:
            self._check_data(ask.data)
        for part in leaves_of(query, BOUNDED):
            self._check_part(part)

    def check_run(self, setup: RunSetup, kind: type[Method] | None) -> None:
        """Check a run of the method `kind`. Its length, rates and seeds are left to the study."""
        scope, options = self._scope, self._scope.options
        self._check_rules(setup.rules)
        self._check_sizes(setup.data)
        _require(sorted(setup.names) == self._sites, "other sites")
        _require(_parts(setup.method) in map(_parts, scope.methods), "another method")
        is_planned = options.model in (None, setup.model) or not (kind and kind.trains_net())
        is_own = setup.model.startswith(OWN)
        _require(is_planned and (options.model == setup.model or not is_own), "another model")
        _require(setup.masked or not scope.masks(kind, len(self._sites)), "a run without masks")
        if options.epsilon is not None:
            for key in ("epsilon", "delta"):
                asked, planned = setup.options.get(key), getattr(options, key)
                is_within = isinstance(asked, float) and asked <= (planned or 0)
                _require(planned is None or is_within, "less noise")
            unit = setup.options.get("privacy_unit")
            _require(unit == (options.privacy_unit or "row"), "another unit of privacy")

    def check_spending(self, planned: Mechanism, spent: Sequence[Mechanism]) -> None:
        """Check that a run's noise, with what the study's other runs have `spent`, keeps to its ε."""
        options = self._scope.options
        if not (spent and options.epsilon):
            return
        total = epsilon_of([*spent, planned], options.delta or DELTA)
        if total > options.epsilon * (1 + ROUNDING):
            raise Refusal(
                f"It approved ε = {options.epsilon:g} for this study, and this would bring that to "
                f"{total:.4g}. Resume the study that was begun, or have a new plan approved."
            )

    def _check_rules(self, asked: Protections) -> None:
        _require(vars(asked | self._rules) == vars(asked), "weaker protections")

    def _check_data(self, spec: DataSpec) -> None:
        planned = self._scope.reading
        names = {field.name for field in fields(planned)} - NEVER_TAKEN
        is_same = type(spec.reading) is type(planned) and all(
            getattr(spec.reading, name) == getattr(planned, name) for name in names
        )
        _require(is_same, "other columns, or another way to read them")
        if isinstance(self._scope.config, AnalysisConfig):
            _require(spec.holdout == Holdout(test_fraction=0), "only some of its rows")
        if spec.codebook is not None or self._rules.noise:
            _require(encode(spec.codebook) == encode(self._scope.schema), "another codebook")

    def _check_sizes(self, query: Sizes) -> None:
        self._check_data(query.data)
        if query.agreement is not None:
            self._check_columns([feature.name for feature in query.agreement.schema.features])

    def _check_part(self, part: object) -> None:
        config = self._scope.config
        if isinstance(part, Outline) and self._scope.schema is not None:
            _require(part.wanted is not None, "the names of all its columns")
            self._check_columns(list(part.wanted or ()))
        elif isinstance(part, NoisyStatistics):
            _require(part.epsilon <= (self._scope.options.epsilon or 0), "less noise")
            self._check_columns([feature.name for feature in part.columns.features])
        elif isinstance(part, Selection | Model | TableLayout | Flow):
            _require(isinstance(config, AnalysisConfig), "an analysis")
            assert isinstance(config, AnalysisConfig)
            selection = part if isinstance(part, Selection) else part.selection
            _require(selection.where == (config.where or ""), "other inclusion criteria")
            if isinstance(part, Model):
                _require(part.formula == config.formula, "another formula")
            elif not isinstance(part, Selection) and part.by is not None:
                _require(_names(config.by, part.by), "other groups")

    def _check_columns(self, names: list[str]) -> None:
        if (planned := self._scope.columns) is not None:
            _require(all(matching(name, planned) for name in names), "other columns")


def _names(option: str | None, column: str) -> bool:
    """Tell whether an option names a column. One given by its number could be any."""
    return option is not None and (option.isdecimal() or bool(matching(option, [column])))


def _parts(method: str) -> set[str]:
    return set(method.lower().split("+"))


def _require(holds: bool, beyond: str) -> None:
    if not holds:
        raise Refusal(
            f"It was asked for {beyond}, which the approved plan does not cover. Start the study "
            "anew, with another --out."
        )
