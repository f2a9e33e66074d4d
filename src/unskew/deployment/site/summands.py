"""What a site adds to a masked sum: its statistics, a task's reply, or its scores."""

import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from unskew.core.codec import encode
from unskew.core.errors import Diverged, Refusal
from unskew.core.tree import Tree
from unskew.data.federated import FederatedDataset
from unskew.data.schema.messages import OutlineRequest
from unskew.deployment.run_messages import ScoreRequest, TaskAnswer, TaskRequest
from unskew.deployment.setup_messages import InfoRequest, RunSetup, StatisticsRequest
from unskew.deployment.site.masker import Summand
from unskew.deployment.site.min_cell import reported_sizes
from unskew.deployment.site.run import SiteRun
from unskew.deployment.site.site_data import SiteData
from unskew.deployment.site.stored_answers import StoredAnswers
from unskew.deployment.sums.messages import TotalsRequest, with_numbers
from unskew.deployment.sums.schema import summed_part
from unskew.deployment.sums.scores import score_sums
from unskew.experiment.statement import Terms
from unskew.federation.aggregators.fixed_point import OUT_OF_RANGE, to_words
from unskew.federation.server import unmasked_reply

DIVERGED = "a loss or a weight is no longer finite, or has blown up"


def digest(*trees: Tree) -> bytes:
    return hashlib.sha256(encode(trees)).digest()


def schema_summand(rows: SiteData, totals: TotalsRequest, sites: int) -> Summand:
    request = totals.request
    size = rows.answer(replace(request, question=OutlineRequest())).rows
    try:
        words = to_words(summed_part(rows.answer(request), totals.names, totals.width, size), sites)
    except OverflowError:
        raise Refusal(
            "It has numbers too large for secure aggregation to add up. Scale them down."
        ) from None
    return Summand("schema", digest(totals), words)


def labels_summand(
    data: FederatedDataset, terms: Terms, request: InfoRequest, sites: int
) -> Summand:
    counts = reported_sizes(data, terms.min_cell)[-1]
    keeps = None in counts or terms.hides_labels or data.agreement.schema.public
    told = [0] * len(counts) if keeps else counts
    return Summand("labels", digest(request), to_words(np.array(told, np.int64), sites))


def statistics_summand(sums: np.ndarray, request: StatisticsRequest, sites: int) -> Summand:
    return Summand(request.name, digest(request), to_words(sums, sites))


class SummedRun:
    """A run under secure aggregation, in which all that a site says is a summand."""

    def __init__(self, run: SiteRun, setup: RunSetup, folder: Path) -> None:
        self.names = setup.names
        self._run = run
        self._digest = digest(vars(setup) | {"secret": None})  # which is signed anew on a resume
        self._stored = StoredAnswers(folder)

    def task(self, request: TaskRequest) -> Summand:
        # With a share of 0 for its peers, a sum would be one site's reply.
        kinds = {None: "no reply", 1.0: "sum", self._run.share: "mean"}
        if request.share not in kinds:
            raise Refusal("It was given a weight in a sum that is not its share of the rows.")
        shared = digest(self._digest, request.task, request.arguments, kinds[request.share])
        own = digest(shared, request.version, request.fits)
        answer = self._stored.once(request, own, lambda: self._answer(request))
        sites, counters = len(self.names), [answer.gradient_samples, answer.loss_sum]
        words = answer.reply or to_words(None, sites)
        try:
            words = with_numbers(words, [*counters, answer.loss_rows], sites)
        except OverflowError:
            raise Diverged(OUT_OF_RANGE) from None
        ask = self._run.name, request.round, request.part, request.task, request.ordinal
        return Summand(repr(ask), shared, words, answer.version, answer.fits)

    def scores(self, request: ScoreRequest) -> Summand:
        sums = score_sums(self._run.outcome, request, self._run.score(request))
        shared = digest(self._digest, replace(request, version=0))
        return Summand(repr((self._run.name, "scores")), shared, to_words(sums, len(self.names)))

    def _answer(self, request: TaskRequest) -> TaskAnswer:
        task = self._run.task(request.task)
        if getattr(task, "is_joint", False):
            raise Refusal("It was asked for a joint task, which cannot be masked.")
        try:
            answer = self._run.answer(request, lambda part: part)
        except Diverged as error:  # its reason may quote this site's loss
            raise Diverged(OUT_OF_RANGE if error.reason == OUT_OF_RANGE else DIVERGED) from None
        if request.share is None and answer.reply is not None:
            raise Refusal(unmasked_reply(task))
        return answer
