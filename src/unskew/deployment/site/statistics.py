"""A site's noisy statistics. It works out the noise itself, and enters them in its ledger first."""

import hashlib
from pathlib import Path

import numpy as np

from unskew.core.codec import encode
from unskew.core.errors import Refusal
from unskew.core.files import read_json, write_atomic, write_json
from unskew.data.holdout import SiteSplit
from unskew.data.names import header_key
from unskew.deployment.setup_messages import STATISTICS, StatisticsRequest
from unskew.deployment.site.budget import check_limit
from unskew.deployment.site.ledger import Charge, PrivacyLedger
from unskew.deployment.site.stored_answers import NEW_RUN
from unskew.experiment.names import STATEMENT
from unskew.experiment.options.files import check_format
from unskew.experiment.statement import Terms
from unskew.experiment.statistics.release import Release
from unskew.experiment.statistics.statement import statement_of

FORMAT = 1
SENT = "statistics.json"


def released(
    request: StatisticsRequest, site: SiteSplit, folder: Path, ledger: PrivacyLedger, terms: Terms
) -> np.ndarray:
    """A repeated request gets the stored sums, which cost nothing."""
    release, dataset = request.release, site.dataset
    digest = hashlib.sha256(encode((request, dataset.digest))).hexdigest()
    if (path := folder / SENT).exists():
        sent = read_json(path, "record of the statistics")
        check_format(sent.get("format"), FORMAT, path)
        if sent["digest"] != digest:
            raise Refusal(f"It has given these statistics for other rows or options. {NEW_RUN}")
        return np.array(sent["sums"])
    _check(release, dataset.form, terms)
    group = None if dataset.train.group is None else header_key(dataset.reading.group or "")
    unit = "row" if group is None else "group"
    if terms.max_epsilon:
        check_limit(ledger, terms.max_epsilon, (unit, group), release.mechanism, release.delta)
    sums = release.noised_sums(dataset, site.train)
    charge = release.mechanism._asdict()
    charge |= {"unit": unit, "group": group}
    ledger.add(Charge(run=request.name, ask=(0, 0, STATISTICS, 0), **charge))
    folder.mkdir(parents=True, exist_ok=True)
    statement = statement_of(release, [site.name], unit, request.data_spec.secure)
    write_atomic(folder / STATEMENT, statement)
    write_json(path, {"format": FORMAT, "digest": digest, "sums": sums.tolist()})
    return sums


def _check(release: Release, form: str, terms: Terms) -> None:
    columns = release.columns
    if form != "table" or not (columns.all and 0 < release.epsilon <= 1e6 and release.delta > 0):
        raise Refusal("It was asked for noisy statistics without a table's columns, an ε or a δ.")
    if terms.hides_labels and columns.label:
        raise Refusal("It joined with --classes, and so gives no statistics of its labels.")
    # A column with two values gives their counts with half the noise of its sum.
    if release.deviation < 2 * terms.min_cell:
        raise Refusal(
            f"Noise of deviation {release.deviation:.3g} would not hide counts below its "
            f"--min-cell {terms.min_cell}, which takes {2 * terms.min_cell}. Lower --epsilon."
        )
