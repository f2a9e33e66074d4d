"""The coordinator's engine under secure aggregation. It never holds one site's reply or scores."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from unskew.core.tree import Tree, payload_bytes
from unskew.data.federated import Part
from unskew.deployment.coordinator.engine import RemoteEngine
from unskew.deployment.coordinator.masked_sum import masked_sum
from unskew.deployment.coordinator.scores import evaluation_of
from unskew.deployment.sums.messages import COUNTERS
from unskew.deployment.sums.scores import total_answer
from unskew.federation.aggregators.fixed_point import Encoded, from_words
from unskew.federation.site import Task
from unskew.outcomes.scores import Evaluation, Scores


class MaskedEngine(RemoteEngine):
    """Its cost is that of a simulation. What keys and retries add is in the ledger's frames."""

    def ask(
        self,
        task: Task,
        sites: Sequence[int],
        arguments: Sequence[Tree],
        shares: Mapping[int, float] | None = None,
    ) -> Mapping[int, Tree]:
        name = self._name_of(task, sites)
        requests = [self._request(name, site, list(arguments), shares) for site in sites]
        self._ordinal += 1
        total = masked_sum(self.link, requests, COUNTERS)
        for site, offer in total.offers.items():
            self.ledger.versions[site], self.fits[site] = offer.version, offer.fits
        samples, loss, rows = total.numbers
        self.cost.gradient_samples += round(samples)
        self.loss_sum += loss
        self.loss_rows += round(rows)
        up = 0 if shares is None else payload_bytes(total.words)
        self.cost.count_trip(payload_bytes(list(arguments)) * len(sites), up * len(sites))
        for call in total.calls:
            self._count_frames(call)
        return _as_replies(total.words, sites) if shares else dict.fromkeys(sites)

    def evaluate(
        self, model: Tree, personal: bool, part: Part, full: bool, threshold: float | None = None
    ) -> Evaluation:
        requests = self._score_requests(model, personal, part, full, threshold)
        total = from_words(masked_sum(self.link, list(requests.values())).words)
        overall = evaluation_of(self.context.outcome, [total_answer(total)])
        return replace(overall, sites=[Scores(0, {})] * len(requests))


def _as_replies(total: Encoded, sites: Sequence[int]) -> dict[int, Any]:
    """For the aggregator: the total stands in the first site's place, and None in the others'."""
    return dict.fromkeys(sites) | {sites[0]: total}
