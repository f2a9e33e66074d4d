"""Deciding from counts what is imputed and from which predictors, under the small-cell rule."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from unskew.core.errors import InputError, quoted
from unskew.learners.glm.likelihood import COUNTS
from unskew.learners.rare import is_rare
from unskew.queries.estimate.imputation_counts import LARGEST_COPIED_SHARE, MissingCounts
from unskew.queries.estimate.imputation_inputs import Block, Layout
from unskew.queries.estimate.imputation_plan import NUMBER, Plan, Predictor, Target
from unskew.queries.estimate.imputation_scales import Scale
from unskew.queries.estimate.imputation_weights import people_needed

LARGEST_BORROWED_SHARE = 0.1  # of the rows, imputed from other sites alone, that does no harm
WITHOUT_IT = "Leave it out of the formula, or leave out --impute."


@dataclass(frozen=True)
class Planner:
    """Makes the plan of an imputation from the sites' counts."""

    layout: Layout
    counts: MissingCounts
    min_cell: int
    is_masked: bool

    def plan(self, seed: int) -> Plan:
        """Return the plan, or refuse a variable that cannot be imputed safely."""
        targets = [self._target(place) for place in self._incomplete]
        imputed = tuple(self._with_regression(t) for t in targets if t.place in self._imputed)
        return Plan(
            model=self.layout.model,
            seed=seed,
            scales=tuple(map(self._scale, range(len(self.layout.variables)))),
            imputed=imputed,
            compatible=self._compatible(imputed),
            copied=tuple(target for target in targets if target.place not in self._imputed),
            min_cell=self.min_cell,
            is_masked=self.is_masked,
        )

    def are_indicators(self, target: Target) -> np.ndarray:
        """Mark the predictors of a regression that are 0 or 1."""
        binary = [
            place for place, counts in enumerate(self.counts.columns) if not counts.not_binary
        ]
        marks = [
            all(level != NUMBER or place in binary for place, level in predictor)
            for predictor in target.predictors
        ]
        return np.array(marks, bool)

    @property
    def _enough(self) -> int:
        return max(self.min_cell, 1)

    @property
    def _names(self) -> list[str]:
        return [variable.name for variable in self.layout.variables]

    @cached_property
    def _incomplete(self) -> list[int]:
        """The variables with gaps, from the fewest to the most."""
        columns = self.counts.columns
        places = [place for place, c in enumerate(columns) if c.lacking or c.few_lacking]
        return sorted(places, key=lambda place: columns[place].rows_lacking)

    @cached_property
    def _imputed(self) -> list[int]:
        """Those of them that enough people lack for regressions."""
        return [place for place in self._incomplete if self._lacking(place) >= self._enough]

    def _is_by_group(self, place: int) -> bool:
        column = self.counts.columns[place]
        return column.repeated >= self._enough and not column.varying

    def _lacking(self, place: int) -> int:
        column = self.counts.columns[place]
        return column.groups_lacking if self._is_by_group(place) else column.lacking

    def _scale(self, place: int) -> Scale:
        column, scale = self.counts.columns[place], self.layout.scales[place]
        if self.layout.variables[place].levels or not column.not_binary:
            return Scale()
        is_rounded = not column.not_whole and bool(self.layout.comparisons_of(place))
        return replace(Scale() if column.off_scale else scale, is_rounded=is_rounded)

    def _target(self, place: int) -> Target:
        variable, column = self.layout.variables[place], self.counts.columns[place]
        if column.observed < self._enough:
            few = f"Fewer than {self._enough} people have" if self._enough > 1 else "Nobody has"
            raise InputError(
                f"{few} a value of {variable.name} at any site, so it cannot be imputed. Leave it "
                "out of the formula, or check its name and --missing."
            )
        is_too_many = self.min_cell - 1 > LARGEST_COPIED_SHARE * self.counts.people
        if is_rare(self._lacking(place), self.min_cell) and is_too_many:
            raise InputError(
                f"Fewer than {self.min_cell} people lack {variable.name}, and imputations would show "
                "their rows. Leave out --impute, and the complete cases are analysed."
            )
        levels: tuple[int, ...] = ()
        usual = variable.centre if variable.centre is not None else 1.0
        if variable.levels or not column.not_binary:
            levels = tuple(np.flatnonzero(column.levels).tolist())
            usual = float(column.levels.argmax())
        elif column.summed_rows:
            usual = column.total / column.summed_rows
        return Target(place, levels, float(usual), self._is_by_group(place))

    def _with_regression(self, target: Target) -> Target:
        place, column = target.place, self.counts.columns[target.place]
        observed = self._by_block(column.observed_cells)
        self._check_comparisons(target)
        self._check_cells(target, observed)
        usable = [
            (other,)
            for other, each in enumerate(self.layout.inputs)
            if other != place and not set(each.sources) & set(self._imputed)
        ]
        blocks = [
            *usable,
            *self.layout.products_for(place),
            *self.layout.hazard_products_for(place),
        ]
        by_block = {block: self._predictors(block, observed[block]) for block in blocks}
        predictors = tuple(predictor for own in by_block.values() for predictor in own)
        needed = people_needed(len(predictors))
        if column.observed < needed:
            raise InputError(
                f"Imputing {self._names[place]} from {len(predictors)} predictors needs {needed} "
                f"people with a value, and there are fewer. {WITHOUT_IT}"
            )
        lacking = self._by_block(column.lacking_cells)
        without = [p for p in self._imputed if is_rare(column.lacking_others[p], self.min_cell)]
        is_revealing = (
            bool(without)
            or target.by_group
            or column.lacking < needed
            or any(is_rare(lacking[b], self.min_cell).any() for b in blocks if by_block[b])
        )
        people = column.levels[list(target.levels)]
        return replace(
            target,
            predictors=predictors,
            log_odds=np.log(people[1:] / people[0]) if target.levels else None,
            without=tuple(without),
            is_blurred=self.is_masked and self.min_cell > 1 and is_revealing,
        )

    def _compatible(self, imputed: Sequence[Target]) -> tuple[Target, ...]:
        """Return the regressions for cycles under the analysis model, if it needs them.

        Cox needs them too where a regression would be carried to a site with another baseline hazard.
        A variable of whole groups has none, since that model takes their rows as independent.
        """
        layout, by_row = self.layout, [target for target in imputed if not target.by_group]
        is_curved = any(layout.non_linear_terms(t.place, bool(t.levels)) for t in by_row)
        family, columns = layout.model.family, self.counts.columns
        borrowed = max((columns[target.place].sparse_rows for target in by_row), default=0)
        is_carried = family == "cox" and borrowed > LARGEST_BORROWED_SHARE * self.counts.rows
        if not (is_curved or is_carried or family in COUNTS):
            return ()
        return tuple(
            replace(
                target,
                predictors=tuple(p for p in target.predictors if p[-1][0] not in layout.outcome),
                without=(),
                is_blurred=False,
            )
            for target in by_row
        )

    def _by_block(self, cells: np.ndarray) -> dict[Block, np.ndarray]:
        blocks = self.layout.blocks
        ends = np.cumsum([self.layout.cells_in(block) for block in blocks])
        return dict(zip(blocks, np.split(cells, ends[:-1]), strict=True))

    def _varies(self, place: int) -> bool:
        """Tell whether a variable's observed values differ within any site."""
        return bool(self._by_block(self.counts.columns[place].observed_cells)[place,].any())

    def _check_comparisons(self, target: Target) -> None:
        name = self._names[target.place]
        for call in () if target.levels else self.layout.comparisons_of(target.place):
            if call.function in ("==", "!=", "in", "not in"):
                raise InputError(
                    f"{name} would be imputed as a measurement, for which {call.text} has no "
                    f"meaning. If its values are codes, give --categorical {quoted(name)}. Otherwise "
                    "compare with < or >."
                )

    def _check_cells(self, target: Target, observed: dict[Block, np.ndarray]) -> None:
        name, column = self._names[target.place], self.counts.columns[target.place]
        few = f"fewer than {self._enough} people" if self._enough > 1 else "nobody"
        values = column.levels if target.levels else observed[target.place,]
        if is_rare(values, self.min_cell).any() or len(target.levels) == 1:
            raise InputError(
                f"A value or a level of {name} was observed in {few}, which is too few to impute it "
                "from. Merge levels with --recode, or leave it out of the formula."
            )
        if not self._varies(target.place):
            raise InputError(
                f"{name} varies within sites for {few}. A trait of whole sites cannot be imputed from "
                "their patients: have each site fill it in, or leave it out of the formula."
            )
        for other in self._imputed:
            if observed[other,].max() < self._enough and self._varies(other):
                raise InputError(
                    f"Both {name} and {self._names[other]} were observed, and vary within sites, for "
                    f"{few}. Their effects cannot be told apart, so leave one out of the formula."
                )
        if observed[self.layout.outcome[:1]].min() < self._enough:
            raise InputError(
                f"Where {name} was observed, the outcome varies within sites for {few}, so that "
                f"nothing shows how the two go together. {WITHOUT_IT}"
            )

    def _predictors(self, block: Block, people: np.ndarray) -> list[Predictor]:
        """Return a block's predictors that have enough `people` in their cells.

        A rare level of one variable joins the reference. A product is used whole or not at all.
        """
        is_common, inputs = people >= self._enough, self.layout.inputs
        if len(block) == 1 and inputs[block[0]].levels:
            return [((block[0], level),) for level in np.flatnonzero(is_common)[1:].tolist()]
        parts = [[(p, level) for level in range(1, inputs[p].levels) or [NUMBER]] for p in block]
        return list(product(*parts)) if is_common.all() else []
