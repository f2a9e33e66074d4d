"""Each method's test scores and costs, averaged over its seeds."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, pstdev, stdev

import numpy as np
import scipy  # its parts load on first use

from unskew.outcomes.base import Metric
from unskew.outcomes.catalogue import metric_named
from unskew.outcomes.gains import LEVEL
from unskew.runs.files.summary import CostSummary, Difference, MethodRank, RunSummary, ScoreFields

Seeds = Mapping[int, Sequence[RunSummary]]  # each seed's finished folds


@dataclass(frozen=True)
class _SeedScores:
    """One seed, with its folds joined. A score that is undefined is NaN."""

    overall: float
    sites: np.ndarray


def fill_scores(method_rank: MethodRank, seeds: Seeds, alone: Seeds | None) -> None:
    if not seeds:
        return
    runs = [run for folds in seeds.values() for run in folds]
    lead = metric_named(method_rank.lead)
    scores = {seed: _joined(folds, lead) for seed, folds in seeds.items()}
    method_rank.seeds, method_rank.personal = list(seeds), runs[0].test.model == "personal"
    method_rank.scores = {
        name: _mean(_joined(folds, metric).overall for folds in seeds.values())
        for name, metric in runs[0].outcome.metrics.items()
        if name in ScoreFields.model_fields
    }
    own = [run.ranked("test").own_metrics for run in runs]
    method_rank.own_metrics = {
        name: _mean(value for run in own if (value := run[name]) is not None) for name in own[0]
    }
    overall = _defined(seed.overall for seed in scores.values())
    method_rank.score = _mean(overall)
    method_rank.deviation = stdev(overall) if len(overall) > 1 else None
    sites = _by_site(scores.values())
    method_rank.mean_site_score = _mean(map(fmean, sites))
    method_rank.worst_site_score = _mean(min(own, key=lead.merit) for own in sites)
    method_rank.site_spread = _mean(map(pstdev, sites))
    if runs[0].classes:
        _fill_class_scores(method_rank, seeds)
    costs = {k: round(fmean(getattr(r.cost, k) for r in runs)) for k in CostSummary.model_fields}
    method_rank.cost, method_rank.seconds = CostSummary(**costs), fmean(run.seconds for run in runs)
    if alone:
        gaps = [scores[s].sites - _joined(alone[s], lead).sites for s in seeds if s in alone]
        wins = ([lead.merit(gap) > 1e-9 for gap in _defined(own)] for own in gaps)
        method_rank.beat_alone = _mean(map(fmean, filter(None, wins)))


def paired_difference(seeds: Seeds, reference: Seeds, name: str, lead: Metric) -> Difference | None:
    """The mean difference, seed by seed. It is positive where the reference is worse.

    One seed gives no interval. Nor do seeds that happen to differ by the same amount, as they can
    when a few test rows are counted: an interval of no width would claim certainty.
    """
    gaps = _defined(
        lead.merit(_joined(folds, lead).overall - _joined(reference[seed], lead).overall)
        for seed, folds in seeds.items()
        if seed in reference
    )
    if len(gaps) < 2 or (any(gaps) and len({round(gap, 12) for gap in gaps}) == 1):
        return Difference(to=name, mean=gaps[0]) if gaps else None
    margin = scipy.special.stdtrit(len(gaps) - 1, (1 + LEVEL) / 2) * stdev(gaps) / len(gaps) ** 0.5
    mean, widest = fmean(gaps), lead.bounds[1] - lead.bounds[0]
    low, high = max(mean - margin, -widest), min(mean + margin, widest)
    return Difference(to=name, mean=mean, low=low, high=high)


def _fill_class_scores(method_rank: MethodRank, seeds: Seeds) -> None:
    """These have fields of their own, whichever score leads."""
    for name in ("accuracy", "balanced_accuracy", "auc"):
        setattr(method_rank, name, method_rank.scores[name])
    sites = _by_site(_joined(folds, metric_named("accuracy")) for folds in seeds.values())
    method_rank.mean_site_accuracy = _mean(map(fmean, sites))
    method_rank.worst_site_accuracy = _mean(map(min, sites))


def _joined(folds: Sequence[RunSummary], metric: Metric) -> _SeedScores:
    def joined(parts: Iterable[tuple[ScoreFields, int]]) -> float:
        scored = [
            (own[metric.name], (own[metric.weight] if metric.weight else None) or rows)
            for own, rows in parts
            if own[metric.name] is not None
        ]
        return metric.over_folds(*zip(*scored, strict=True)) if scored else math.nan

    by_site = zip(*(run.sites for run in folds), strict=True)
    sites = [joined((site, site.n_test) for site in same) for same in by_site]
    return _SeedScores(
        joined((run.ranked("test"), run.test.rows) for run in folds), np.array(sites)
    )


def _by_site(seeds: Iterable[_SeedScores]) -> list[list[float]]:
    return [own for seed in seeds if (own := _defined(seed.sites))]


def _defined(values: Iterable[float]) -> list[float]:
    return [float(value) for value in values if not math.isnan(value)]


def _mean(values: Iterable[float]) -> float | None:
    defined = _defined(values)
    return fmean(defined) if defined else None
