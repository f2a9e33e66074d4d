"""Each method's test scores and costs, averaged over its seeds."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

import numpy as np
import scipy  # its parts load on first use

from unskew.study.comparison.gains import LEVEL
from unskew.study.summary import CostSummary, Difference, RunSummary, Standing

Seeds = Mapping[int, Sequence[RunSummary]]  # each seed's finished folds


@dataclass(frozen=True)
class _Outcome:
    """One seed, with its folds joined. A site without test rows has NaN."""

    accuracy: float
    sites: np.ndarray


def fill_scores(standing: Standing, seeds: Seeds, alone: Seeds | None) -> None:
    if not seeds:
        return
    outcomes = {seed: _joined(folds) for seed, folds in seeds.items()}
    runs = [run for folds in seeds.values() for run in folds]
    accuracies = [outcome.accuracy for outcome in outcomes.values()]
    sites = [outcome.sites[~np.isnan(outcome.sites)] for outcome in outcomes.values()]
    standing.seeds, standing.personal = list(seeds), runs[0].test.model == "personal"
    standing.accuracy = fmean(accuracies)
    standing.deviation = stdev(accuracies) if len(seeds) > 1 else None
    standing.balanced_accuracy = _mean(run.test.balanced_accuracy for run in runs)
    standing.auc = _mean(run.test.auc for run in runs)
    standing.mean_site_accuracy = fmean(map(np.mean, sites))
    standing.worst_site_accuracy = fmean(map(np.min, sites))
    standing.site_spread = fmean(map(np.std, sites))
    costs = {k: round(fmean(getattr(r.cost, k) for r in runs)) for k in CostSummary.model_fields}
    standing.cost, standing.seconds = CostSummary(**costs), fmean(run.seconds for run in runs)
    if alone:
        leads = [outcomes[s].sites - _joined(alone[s]).sites for s in seeds if s in alone]
        standing.beat_alone = _mean(np.mean(lead[~np.isnan(lead)] > 1e-9) for lead in leads)


def paired_difference(seeds: Seeds, reference: Seeds, name: str) -> Difference | None:
    """In accuracy, seed by seed. One seed gives no interval."""
    both = [seed for seed in seeds if seed in reference]
    gaps = [_joined(seeds[seed]).accuracy - _joined(reference[seed]).accuracy for seed in both]
    if len(gaps) < 2:
        return Difference(to=name, mean=gaps[0]) if gaps else None
    margin = scipy.special.stdtrit(len(gaps) - 1, (1 + LEVEL) / 2) * stdev(gaps) / len(gaps) ** 0.5
    mean = fmean(gaps)
    return Difference(to=name, mean=mean, low=max(mean - margin, -1), high=min(mean + margin, 1))


def _joined(folds: Sequence[RunSummary]) -> _Outcome:
    rows = np.array([[site.n_test for site in run.sites] for run in folds])
    right = rows * np.array([[site.accuracy or 0 for site in run.sites] for run in folds])
    overall = fmean([run.test.accuracy or 0 for run in folds], [run.test.rows for run in folds])
    with np.errstate(invalid="ignore"):
        return _Outcome(overall, right.sum(0) / rows.sum(0))


def _mean(values: Iterable[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return fmean(defined) if defined else None
