"""A fit's covariance when its rows come in groups."""

from dataclasses import replace

import numpy as np

from unskew.analyses.estimate.results import Fitted
from unskew.analyses.estimate.search import Maximum
from unskew.core.errors import InputError, listed
from unskew.core.notes import Note, NoteKind
from unskew.learners.glm.clusters import ClusterSums, sandwich
from unskew.learners.glm.sums import GroupSums
from unskew.queries.estimate.model import Model

FEW_EFFECTIVE_GROUPS = 4.5


def with_clustered_errors(
    fitted: Fitted, model: Model, maximum: Maximum, inverse: np.ndarray, clusters: ClusterSums
) -> Fitted:
    """Give `fitted` Mancl and DeRouen's covariance. `inverse` is that of the Hessian."""
    sums, names = maximum.totals.sums, np.array([f"'{name}'" for name in model.outline().names])
    if sums.groups < 2:
        raise InputError(
            "Standard errors cannot be clustered by a single group. Leave out --group, or give it a "
            "column with more groups."
        )
    if clusters.lone.any():
        raise InputError(
            f"Without one of the groups, {listed(names[clusters.lone > 0])} could not be estimated, "
            "so no standard error can be clustered for it. Take it out of --formula, or give "
            "--group a column with more groups."
        )
    factor = 1.0 if model.family == "cox" else (sums.rows - 1) / max(maximum.residual_freedom, 1)
    usual = sandwich(inverse, GroupSums(sums.groups, clusters.plain), factor)
    covariance = inverse @ clusters.corrected @ inverse
    with np.errstate(invalid="ignore"):  # both are 0 if all the groups agree exactly
        widened = np.sqrt(np.fmax(usual.diagonal() / covariance.diagonal(), 1))
    methods = (
        f"Standard errors were clustered by group ({sums.groups:,} groups), with the bias correction "
        "of Mancl and DeRouen (2001), and were never taken below the usual sandwich estimate. "
        f"Intervals and tests used Student's t with {sums.groups - 1:,} degrees of freedom."
    )
    return replace(
        fitted,
        covariance=covariance * np.outer(widened, widened),
        freedom=np.full(len(names), sums.groups - 1.0),
        clusters=sums.groups,
        methods=(*fitted.methods, methods),
        notes=(*fitted.notes, *_doubts(names, sums.groups, clusters)),
    )


def _doubts(names: np.ndarray, groups: int, clusters: ClusterSums) -> list[Note]:
    doubts = []
    effective = np.square(clusters.shares) / clusters.squared_shares
    if (is_thin := effective < FEW_EFFECTIVE_GROUPS).any():
        doubts.append(
            f"The estimate of {listed(names[is_thin])} rests in effect on fewer than five of the "
            f"{groups:,} groups, so its interval may be too narrow. Only more groups can mend that."
        )
    if groups <= len(names):
        doubts.append(
            f"There are {len(names)} coefficients and only {groups} groups, so a joint test of "
            f"{groups} or more of them is not possible. Use fewer terms in --formula."
        )
    return [Note(doubt, NoteKind.DOUBT) for doubt in doubts]
