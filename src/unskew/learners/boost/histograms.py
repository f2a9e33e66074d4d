"""A site's half of boosting. Every reply is whole numbers, whose sum over the sites is exact."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from unskew.core.errors import Refusal
from unskew.core.tree import Tree, record
from unskew.data.schema.schema import Schema
from unskew.learners.boost import cuts
from unskew.learners.boost.coarse import CoarseBins
from unskew.learners.boost.columns import Binning, Columns
from unskew.learners.boost.cuts import CellRequest, GridRequest
from unskew.learners.boost.model import Trees
from unskew.learners.census import Merges, SiteRows
from unskew.learners.objectives import objective_for
from unskew.learners.samples import input_scales

SCALE = 2**20  # what 1 becomes as a whole number
LARGEST = 64  # of a row's gradient or curvature
SCALE_BITS = 24  # that are kept of a label's deviation
CELLS_AT_ONCE = 2**18


@record(tag="unskew:Margins")
class Margins:
    """What a site keeps between rounds: the margins of its training and validation rows.

    As a request it has one row, the margins from which all rows start.
    """

    binning: Binning
    values: np.ndarray
    merges: Merges | None = None


@record(tag="unskew:RootRequest")
class RootRequest:
    """Add the `finished` trees. For the validation loss and, if `grow`, the next roots' sums."""

    finished: Trees | None
    grow: bool


@record(tag="unskew:LevelRequest")
class LevelRequest:
    """For the histograms of some of the deepest nodes of this round's trees."""

    trees: Trees
    nodes: np.ndarray


class BoostSite:
    """All but `kept` is a cache: one built anew from it gives the same replies."""

    def __init__(
        self, schema: Schema, load: Callable[[], SiteRows], kept: Margins | None = None
    ) -> None:
        self.kept = kept
        self._schema, self._load = schema, load
        self._sorted: list[Any] = []  # each column's keys or its spread
        self._grower = None if kept is None else _Grower(load(), kept)

    def answer(self, request: Tree) -> Tree:
        if isinstance(request, CellRequest):
            self._sorted = self._sorted or self._sort(isinstance(request, GridRequest))
            if not isinstance(request, GridRequest):
                return cuts.count_cells(self._sorted, request)
            scales = input_scales(self._schema)[Columns.of(self._schema).first]
            return cuts.weigh_cells(self._sorted, scales, request)
        if not isinstance(request, RootRequest | LevelRequest):
            self._sorted, rows = [], self._load()
            if not isinstance(request, Margins):
                return rows.answer(request)
            values = request.values.repeat(len(rows.train) + len(rows.validation), axis=0)
            self.kept = replace(request, values=values)
            self._grower = _Grower(rows, self.kept)
            return 0
        assert self._grower is not None
        if isinstance(request, LevelRequest):
            return self._grower.histograms(request.trees, request.nodes)
        self.kept = self._grower.begin_round(request.finished)
        roots = Trees.leaves(self.kept.values.shape[1])
        wanted = roots.roots if request.grow else roots.roots[:0]
        return self._grower.validation_loss(), self._grower.histograms(roots, wanted)

    def _sort(self, on_grid: bool) -> list[Any]:
        columns, rows = Columns.of(self._schema), self._load()
        if rows.is_guarded and not on_grid:
            raise Refusal("Under --min-cell, the site counts its values only on a rounded grid.")
        train, pool = rows.train, rows.min_cell if rows.is_guarded else 0
        weights = cuts.person_weights(train.groups, len(train))

        def sort(values: np.ndarray) -> Any:
            return cuts.spread_of(values, weights, pool) if on_grid else cuts.sorted_keys(values)

        return [
            None if levels else sort(columns.numbers(train.flat, column))
            for column, levels in enumerate(columns.levels)
        ]


def _with_rounded_scale(schema: Schema) -> Schema:
    """The last digits of a label's mean and deviation depend on who holds which row."""
    step = math.ldexp(1, math.frexp(schema.label_deviation)[1] - SCALE_BITS)
    mean, deviation = (round(v / step) * step for v in (schema.label_mean, schema.label_deviation))
    return replace(schema, label_mean=mean, label_deviation=deviation)


class _Grower:
    """The binned rows, the training rows first, and the nodes that they have reached."""

    def __init__(self, site: SiteRows, kept: Margins) -> None:
        schema, train, validation = site.schema, site.train, site.validation
        if kept.merges is not None:
            train, validation = kept.merges.applied(train), kept.merges.applied(validation)
        self._size, self._kept = len(train), kept
        self._bins = np.concatenate([kept.binning.bins(rows.flat) for rows in (train, validation)])
        self._offsets = kept.binning.offsets.astype(np.int32)
        self._width = int(kept.binning.widths.sum())
        outcome = _with_rounded_scale(schema).outcome
        self._train = objective_for(outcome, train.y)
        self._validation = objective_for(outcome, validation.y)
        self._nodes: np.ndarray | None = None
        self._depth = 0
        weights = cuts.person_weights(train.groups, len(train))
        self._weights = weights if kept.merges and kept.merges.grouped else None
        self._coarse = None
        if site.is_guarded:
            least = cuts.least_weight(site.min_cell)
            self._coarse = CoarseBins(self._bins[: self._size], weights, least)

    def begin_round(self, finished: Trees | None) -> Margins:
        if finished is not None:
            added = finished.value.take(self._descend(finished)).T
            self._kept = replace(self._kept, values=self._kept.values + added)
        self._nodes, self._depth = None, 0
        if self._coarse is not None:
            self._coarse.restart()
        self.__dict__.pop("_terms", None)
        return self._kept

    def validation_loss(self) -> int:
        losses = self._validation.losses(self._kept.values[self._size :])
        return int(np.rint(losses * SCALE).astype(np.int64).sum())

    def histograms(self, trees: Trees, wanted: np.ndarray) -> np.ndarray:
        """By node and bin: the training rows' summed gradient, their curvature and their count.

        Where a person may have several rows, a fourth sum is the weight of their people.
        """
        from scipy.sparse import csc_array  # slow to import

        starts = np.full(len(trees.child), -1, np.int32)
        starts[wanted] = np.arange(len(wanted)) * self._width
        if self._coarse is None:
            nodes, bins = self._descend(trees)[:, : self._size], self._bins[: self._size]
        else:
            nodes, bins = self._coarse.descend(trees)
        start, terms = starts.take(nodes).ravel(), 3 if self._weights is None else 4
        entries, columns = np.flatnonzero(start >= 0), len(self._offsets)
        total = np.zeros((len(wanted) * self._width, terms), np.int64)
        step = max(CELLS_AT_ONCE, len(total)) // columns + 1
        for first in range(0, len(entries), step):
            own = entries[first : first + step]
            cells = bins.take(own % len(bins), axis=0) + self._offsets
            cells += start.take(own)[:, None]
            ends = np.arange(0, cells.size + 1, columns, dtype=np.int32)
            # One product adds up all the terms, in whole numbers.
            marks = np.ones(cells.size, np.int64), cells.ravel(), ends
            total += csc_array(marks, (len(total), len(own))) @ self._terms.take(own, axis=0)
        return total.reshape(len(wanted), self._width, terms)

    @cached_property
    def _terms(self) -> np.ndarray:
        """What each row adds to its bins, for one tree after another."""
        derivatives = self._train.derivatives(self._kept.values[: self._size])
        terms = np.ones((derivatives[0].size, 3), np.int64)
        for place, values in enumerate(derivatives):
            terms[:, place] = np.rint(values.T.clip(-LARGEST, LARGEST) * SCALE).ravel()
        if self._weights is not None:
            return np.column_stack([terms, np.resize(self._weights, len(terms))])
        return terms

    def _descend(self, trees: Trees) -> np.ndarray:
        self._nodes = trees.descend(self._bins, self._nodes, trees.depth - self._depth)
        self._depth = trees.depth
        return self._nodes
