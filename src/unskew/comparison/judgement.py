"""From a ranked comparison to its verdicts and its advice."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from unskew.comparison.advice import Option, advise, trend_of
from unskew.comparison.backend import Backend
from unskew.comparison.baseline import models_behind, runs_alone
from unskew.comparison.conclusions import counted, wanted_metric
from unskew.comparison.verdicts import (
    Contender,
    Review,
    comparable,
    metric_for_all,
    on_validation,
    overall_of,
    pairing_of,
    verdict_of,
)
from unskew.core.groups import grouped
from unskew.outcomes.gains import Withheld
from unskew.runs.files.summary import ComparisonSummary, PlannedRun, RunSummary, read_summary


def judge(
    summary: ComparisonSummary, started: Mapping[str, RunSummary], backend: Backend, folder: Path
) -> None:
    summary.verdicts, summary.ceilings, summary.overall, summary.advice = [], [], [], []
    started = dict(started)
    for run in summary.baselines:
        if isinstance(ended := read_summary(folder / run.folder), RunSummary):
            started[run.folder], run.status = ended, ended.status
    for runs in grouped([*summary.runs, *summary.baselines], lambda r: r.partition).values():
        if alone := runs_alone(summary, runs[0].partition):
            _Judge(summary, started, alone, backend, folder).judge(runs)


class _Judge:
    """Of one partition."""

    def __init__(
        self,
        summary: ComparisonSummary,
        started: Mapping[str, RunSummary],
        alone: Sequence[PlannedRun],
        backend: Backend,
        folder: Path,
    ) -> None:
        self._summary, self._started, self._alone = summary, started, alone
        self._backend, self._folder = backend, folder
        self._partition, self._example = alone[0].partition, started[alone[0].folder]
        self._metric = wanted_metric(summary) or metric_for_all(self._example)
        self._names = [site.name for site in self._example.sites]

    def judge(self, runs: Sequence[PlannedRun]) -> None:
        summary, contenders = self._summary, []
        for own in grouped((r for r in runs if r.role != "alone"), lambda r: r.method).values():
            if contender := self._contender(counted(own)):
                self._add_verdicts(contender, own[0].role == "federated")
                contenders += [contender] * (own[0].role == "federated")
        recommended = (r.method for r in summary.recommendations if r.partition == self._partition)
        preferred = next(recommended, None)
        contenders = self._add_advice(contenders, preferred)
        overall = [o.model_dump() for o in summary.overall if o.partition == self._partition]
        if contenders:
            review = Review(self._partition, contenders, preferred, overall)
            self._backend.review(self._folder, review)

    def _contender(self, runs: Sequence[PlannedRun]) -> Contender | None:
        summary = self._summary
        plain = summary.config.get("plain_verdicts")
        metric = wanted_metric(summary) if plain else self._metric
        test = pairing_of(self._example.outcome, self._alone, runs, metric, summary.separate_test)
        if test is None:
            return None
        test = replace(test, inflation=1) if plain else test
        fraction = runs[0].config["validation_fraction"] if self._example.validation else 0
        return Contender(
            runs[0].method,
            test,
            on_validation(test, fraction, self._metric) if fraction else None,
            not plain and any(self._started[run.folder].still_improving for run in runs),
        )

    def _add_verdicts(self, contender: Contender, federated: bool) -> None:
        summary, partition = self._summary, self._partition
        gains = self._backend.gains(self._folder, contender.test, len(self._names))
        models = models_behind([self._started[a] for s in contender.test.seeds for a, _ in s])
        verdicts = [
            verdict_of(site, contender, partition, models[site], gain)
            for site, gain in zip(self._names, gains, strict=True)
        ]
        (summary.verdicts if federated else summary.ceilings).extend(verdicts)
        if federated and (overall := overall_of(contender, partition, gains)):
            summary.overall.append(overall)
        ahead = [verdict.gain > 1e-9 for verdict in verdicts if verdict.gain is not None]
        for entry in summary.ranking:
            is_own = (entry.partition, entry.method) == (partition, contender.method)
            if is_own and self._alone[0].method != "local":
                entry.beat_alone = fmean(ahead) if ahead else None

    def _add_advice(self, contenders: list[Contender], preferred: str | None) -> list[Contender]:
        """It returns the contenders with their trends."""
        options: list[list[Option]] = [[] for _ in self._names]
        informed = []
        for contender in contenders:
            if contender.validation is not None:
                asked = self._backend.gains(self._folder, contender.validation, len(self._names))
                gains = [comparable(gain, self._metric) for gain in asked]
                contender = replace(contender, trend=trend_of(list(filter(None, gains))))
                for own, gain, answer in zip(options, gains, asked, strict=True):
                    if not isinstance(answer, Withheld):  # such a site works out its own advice
                        own.append(contender.option(gain))
            informed.append(contender)
        for site, own in zip(self._names, options, strict=True):
            if advice := advise(site, self._partition, own, preferred, self._metric):
                self._summary.advice.append(advice)
        return informed
