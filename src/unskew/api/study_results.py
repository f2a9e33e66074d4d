"""What `describe` and `estimate` return. Results print as tables, in a notebook too."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from unskew.analyses.describe.results import Description
from unskew.analyses.estimate import inference
from unskew.analyses.estimate.hypotheses import hypothesis_of
from unskew.analyses.estimate.results import Estimates, MetaAnalysis, Test
from unskew.federation.cost import Cost
from unskew.report.contents import Block
from unskew.report.pages import render
from unskew.report.studies.data_files import DataTable, description_data, estimates_data
from unskew.report.studies.methods import methods_paragraph
from unskew.report.studies.publish import publish_study, study_blocks
from unskew.report.studies.study import Provenance, Study
from unskew.runs.files.names import REPORT

TEXT_COLUMNS = ("column", "level", "group", "kind", "site", "term")


@dataclass(frozen=True, repr=False)
class Printout:
    """Tables and sentences that show as text in a terminal, and as HTML in a notebook."""

    blocks: Sequence[Block]

    def as_text(self) -> str:
        return "\n\n".join(map(str, self.blocks))

    def as_html(self) -> str:
        return render("blocks.html", blocks=self.blocks)

    __repr__, _repr_html_ = as_text, as_html


@dataclass(frozen=True, repr=False, eq=False)
class _StudyResult:
    folder: Path
    study: Study

    @property
    def report(self) -> Path:
        return self.folder / REPORT

    @property
    def nobs(self) -> int:
        """The number of rows that were analysed."""
        return self.study.flow.analysed

    @property
    def notes(self) -> list[str]:
        return self.study.notes

    @property
    def methods(self) -> str:
        """The paragraph for a paper's methods."""
        return methods_paragraph(self.study)

    @property
    def cost(self) -> Cost:
        return self.study.record.cost

    def summary(self) -> Printout:
        """Return the tables and the main notes, to be printed."""
        return Printout(study_blocks(self.study, self.folder))

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()


class DescribeResult(_StudyResult):
    """What `describe` found. It prints as tables.

    Attributes:
        folder: Where its files are.

    Example:
        >>> unskew.describe(data="trial.csv", site="hospital", by="arm").table1
    """

    @property
    def table1(self) -> pd.DataFrame:
        """The rows of `table1.csv`. A withheld figure is NaN."""
        return _frame(self._data["table1"])

    @property
    def survival(self) -> pd.DataFrame | None:
        """The rows of `survival.csv`, or None without `time` and `event`."""
        return _frame(self._data["survival"]) if "survival" in self._data else None

    @property
    def _data(self) -> dict[str, DataTable]:
        assert self.study.description
        return description_data(self.study.description)


@dataclass(frozen=True)
class WaldTest:
    """A χ² test or, where `df_denom` is not None, an F test."""

    statistic: float
    pvalue: float
    df_num: int
    df_denom: float | None

    @property
    def distribution(self) -> str:
        return "chi2" if self.df_denom is None else "F"


@dataclass(frozen=True, repr=False, eq=False)
class TermTests:
    """Wald tests in a `table`, with a row for each term."""

    table: pd.DataFrame

    def summary_frame(self) -> pd.DataFrame:
        return self.table

    def __repr__(self) -> str:
        return self.table.to_string()


class EstimateResult(_StudyResult):
    """What `estimate` found, under the names that statsmodels uses. It prints as tables.

    All figures are on the scale of the coefficients, so `numpy.exp` gives the ratios.

    Attributes:
        folder: Where its files are.

    Example:
        >>> fit = unskew.estimate(data="trial.csv", site="hospital", formula="died ~ age + arm")
        >>> fit.conf_int(), fit.wald_test("arm").pvalue
    """

    @property
    def params(self) -> pd.Series:
        return self._by_term(self._estimates.fitted.beta)

    @property
    def bse(self) -> pd.Series:
        return self._by_term(inference.standard_errors(self._estimates.fitted))

    @property
    def tvalues(self) -> pd.Series:
        return self._by_term(inference.t_values(self._estimates.fitted))

    @property
    def pvalues(self) -> pd.Series:
        return self._by_term(inference.p_values(self._estimates.fitted))

    @property
    def llf(self) -> float | None:
        """The log likelihood: partial for Cox, restricted for REML, and None if there is none."""
        return self._estimates.fitted.log_likelihood

    @property
    def site_sd(self) -> float | None:
        """The standard deviation of random intercepts."""
        return self._estimates.fitted.site_sd

    @property
    def heterogeneity(self) -> Mapping[str, MetaAnalysis]:
        """With `by_site`: the meta-analysis of each coefficient, by its name."""
        return self._estimates.by_site.heterogeneity if self._estimates.by_site else {}

    @property
    def by_site(self) -> pd.DataFrame | None:
        """With `by_site`: the rows of `by_site.csv`."""
        return (
            _frame(estimates_data(self._estimates)["by_site"]) if self._estimates.by_site else None
        )

    @property
    def description(self) -> DescribeResult | None:
        """What `describe` found, if the plan asked for that too."""
        described = replace(self.study, estimates=None)
        return DescribeResult(self.folder, described) if described.description else None

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the ends of the 1 − `alpha` confidence intervals, in columns 0 and 1."""
        return pd.DataFrame(inference.intervals(self._estimates.fitted, alpha), self._names)

    def cov_params(self) -> pd.DataFrame:
        return pd.DataFrame(self._estimates.fitted.covariance, self._names, self._names, copy=True)

    def wald_test(
        self, r_matrix: Any, q: Any = None, *, use_f: bool | None = None, scalar: bool | None = True
    ) -> WaldTest:
        """Test a linear hypothesis about the coefficients.

        Args:
            r_matrix: A term or a coefficient that is to be 0, constraints such as "a = b, c = 0", a
                list of any of these, a matrix R with a column for each coefficient, or (R, q).
            q: With a matrix: what R times the coefficients is to equal. By default, 0.
            use_f: Whether to give F in place of χ². By default, where the intervals use Student's t.
            scalar: Accepted as in statsmodels. The statistic is always a plain number.
        """
        given, design = r_matrix if q is None else (r_matrix, q), self._estimates.design
        matrix, values = hypothesis_of(given, design.names, design.terms)
        return _wald(inference.wald_test(self._estimates.fitted, matrix, values, use_f))

    def wald_test_terms(
        self, skip_single: bool = False, *, scalar: bool | None = True
    ) -> TermTests:
        """Test for each term that its coefficients are all 0.

        Args:
            skip_single: Leave out the terms that have one coefficient.
            scalar: Accepted as in statsmodels.
        """
        terms = self._estimates.design.terms.items()
        wanted = {name: places for name, places in terms if len(places) > skip_single}
        tests = inference.term_tests(self._estimates.fitted, wanted)
        rows = [(t.statistic, t.p, t.freedom, t.denominator_freedom) for t in tests.values()]
        columns = ["statistic", "pvalue", "df_constraint", "df_denom"]
        return TermTests(pd.DataFrame(rows, list(tests), columns).astype({"df_denom": float}))

    @property
    def _estimates(self) -> Estimates:
        assert self.study.estimates
        return self.study.estimates

    @property
    def _names(self) -> list[str]:
        return list(self._estimates.design.names)

    def _by_term(self, values: np.ndarray) -> pd.Series:
        return pd.Series(values, self._names, copy=True)


def write_analyses(
    out: Path, description: Description | None, estimates: Estimates | None, record: Provenance
) -> DescribeResult | EstimateResult:
    """Write the files of a description, a regression or both, and return their result."""
    study = Study(description, estimates, record)
    publish_study(out, study)
    return (EstimateResult if estimates else DescribeResult)(out, study)


def _wald(test: Test) -> WaldTest:
    return WaldTest(test.statistic, test.p, int(test.freedom), test.denominator_freedom)


def _frame(table: DataTable) -> pd.DataFrame:
    frame = pd.DataFrame(table.rows, columns=table.columns)
    figures = [name for name in table.columns if name not in TEXT_COLUMNS]
    return frame.assign(**{name: pd.to_numeric(frame[name]) for name in figures})
