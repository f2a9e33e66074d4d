"""Paying for a site's noisy statistics: they enter its ledger, and are stored, before they leave."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from unskew.analyses.statistics.statement import statement_of
from unskew.core.codec import encode
from unskew.core.errors import Refusal
from unskew.core.files import check_format, read_json, write_atomic, write_json
from unskew.data.names import header_key
from unskew.data.splits.holdout import SiteSplit
from unskew.deployment.plans.plan import STATISTICS
from unskew.deployment.site_process.state_folder import StateFolder
from unskew.privacy.ledger import Charge, PrivacyLedger
from unskew.privacy.protections import Protections
from unskew.queries.noisy_statistics import NoisyStatistics
from unskew.runs.files.names import STATEMENT
from unskew.site.budget import check_limit
from unskew.site.stored_answers import NEW_RUN

FORMAT = 1
SENT = "statistics.json"


@dataclass(frozen=True)
class PaidStatistics:
    state: StateFolder
    ledger: PrivacyLedger

    def __call__(
        self,
        query: NoisyStatistics,
        site: SiteSplit,
        rules: Protections,
        draw: Callable[[], np.ndarray],
    ) -> np.ndarray:
        """Return the sums that `draw` gives. A repeated query gets the stored ones, for free."""
        dataset, folder = site.dataset, self.state.run(query.name)
        digest = hashlib.sha256(encode((query, dataset.digest))).hexdigest()
        if (path := folder / SENT).exists():
            sent = read_json(path, "record of the statistics")
            check_format(sent.get("format"), FORMAT, path)
            if sent["digest"] != digest:
                raise Refusal(f"It has given these statistics for other rows or options. {NEW_RUN}")
            return np.array(sent["sums"])
        if rules.hides_labels and query.columns.label:
            raise Refusal("It joined with --classes, and so gives no statistics of its labels.")
        group = None if site.people is None else header_key(dataset.reading.group or "")
        unit = "row" if group is None else "group"
        if rules.max_epsilon:
            check_limit(self.ledger, rules.max_epsilon, (unit, group), query.mechanism, query.delta)
        sums, charge = draw(), query.mechanism._asdict()
        charge |= {"unit": unit, "group": group}
        self.ledger.add(Charge(run=query.name, ask=(0, 0, STATISTICS, 0), **charge))
        folder.mkdir(parents=True, exist_ok=True)
        write_atomic(folder / STATEMENT, statement_of(query, [site.name], unit, rules))
        write_json(path, {"format": FORMAT, "digest": digest, "sums": sums.tolist()})
        return sums
