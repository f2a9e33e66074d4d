"""Dividing `--epsilon` among the private runs of a comparison at real sites.

Every run gets the same ε. It is the largest at which, at each site, the accountant's composition
of all the runs stays within the total. For k runs that is near ε/√k, where adding would give ε/k.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from unskew.core.errors import InputError
from unskew.core.notes import Note
from unskew.federation.context import RunContext
from unskew.federation.privacy import mechanism_at
from unskew.options.run import RunConfig
from unskew.privacy.accountant import epsilon_of
from unskew.runs.files.summary import ComparisonSummary, PlannedRun
from unskew.runs.prepare import Sites
from unskew.runs.privacy.coverage import DELTA
from unskew.runs.privacy.spending import TOPIC, spending_text

CLOSE = 0.99  # the part of the total that is worth searching for
MOST_TRIES = 4
LEAST_EPSILON = 1e-3  # of one run


def share_budget(summary: ComparisonSummary, begun: Sequence[PlannedRun], sites: Sites) -> None:
    """Lower each private run's ε to its share, and note the total in the summary.

    Runs that have `begun` keep their share, so further ones must fit in what is left.
    """
    total = summary.config["epsilon"]
    prepared = [(run, sites.prepare(RunConfig.of(run.config))) for run in summary.runs]
    private = [(run, own) for run, own in prepared if own.context.guarantee]
    if not private:
        return
    first = private[0][1]
    delta = first.config.delta or DELTA
    spent_at = partial(_spent, [own.context for _, own in private], delta)
    earlier = [r.config["epsilon"] for r in begun if r.role != "alone" and r.config.get("epsilon")]
    share = max(earlier, default=0) or _largest_share(spent_at, total, len(private))
    if (spent := spent_at(share)) > total:
        raise InputError(
            f"This study's runs have begun with ε = {share:g} each, so {len(private)} of them would "
            f"spend {spent:.4g}, beyond its --epsilon {total:g}. Keep to its earlier runs, or raise "
            "--epsilon. Another --out is a new study, which spends as much again."
        )
    alone = next((run.config.get("epsilon") for run in begun if run.role == "alone"), None)
    for run, own in prepared:  # one that trains alone spends nothing, and must stay the same run
        run.config["epsilon"] = share if own.context.guarantee else alone or total
    summary.epsilon, summary.statistics_epsilon = spent, first.info.schema.spent
    text = spending_text(spent, delta, len(private), summary.statistics_epsilon)
    summary.notes.append(Note(text, topic=TOPIC))


def _spent(contexts: Sequence[RunContext], delta: float, share: float) -> float:
    """Compose the runs at the site that spends most, if each is calibrated to `share`."""
    lowered = [
        replace(context, guarantee=replace(context.guarantee, epsilon=share))
        for context in contexts
        if context.guarantee
    ]
    sites = range(len(lowered[0].names))
    by_site = ([mechanism_at(context, site) for context in lowered] for site in sites)
    return max(epsilon_of(own, delta) for own in by_site)


def _largest_share(spent: Callable[[float], float], total: float, runs: int) -> float:
    """Search by proportion, since a try takes about a second for each size of site."""
    if runs == 1:
        return total
    share, best, tries = 0.95 * total / math.sqrt(runs), 0.0, 0
    while not best or tries < MOST_TRIES:
        share, tries = float(f"{share:.3g}"), tries + 1
        if share < LEAST_EPSILON:
            raise InputError(
                f"--epsilon {total:g} is too little for {runs} runs. Compare fewer, or raise it."
            )
        used = spent(share) / total
        best = max(best, share) if used <= 1 else best
        if CLOSE <= used <= 1:
            break
        share *= (0.995 if tries < MOST_TRIES else 0.95) / max(used, 0.5)
    return best
