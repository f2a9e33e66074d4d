"""A real site's side of a study: the rows, runs and keys on which its queries are computed."""

import hmac
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from secrets import token_hex
from typing import Literal

from unskew.analyses.statement import statement_of
from unskew.certificates.bundle import Bundle
from unskew.certificates.shared_secret import SecretHolder
from unskew.comparison.verdicts import Review
from unskew.core.codec import encode
from unskew.core.errors import Refusal
from unskew.core.files import write_atomic
from unskew.data.dataset import Dataset
from unskew.data.federated import FederatedDataset
from unskew.data.read_options import Unlabelled
from unskew.data.splits.holdout import SiteSplit
from unskew.deployment.checks import read
from unskew.deployment.messages import RunSetup
from unskew.deployment.site_process.policy import Policy
from unskew.deployment.site_process.review import conclude
from unskew.deployment.site_process.run import SiteRun
from unskew.deployment.site_process.site_data import SiteData
from unskew.deployment.site_process.state_folder import StateFolder
from unskew.deployment.site_process.statistics import PaidStatistics
from unskew.privacy.cells import count_people
from unskew.privacy.ledger import PrivacyLedger
from unskew.privacy.releases import Release
from unskew.privacy.statement import FORMS
from unskew.queries.base import Answer, Ask, RowsQuery, RunQuery
from unskew.queries.setup import Sizes
from unskew.runs.files.names import STATEMENT
from unskew.runs.files.predictions import Predictions, has_predictions, read_predictions
from unskew.site.cohort import Cohort
from unskew.site.masker import Masker
from unskew.site.runtime import Leaving, SiteRuntime
from unskew.training.joint import Exchange


class JoinedSite:
    """It lasts for one study. `hardware` has the options `device` and `workers`."""

    def __init__(
        self,
        bundle: Bundle,
        state: StateFolder,
        rows: SiteData,
        policy: Policy,
        hardware: dict[str, object],
        say: Callable[[str], None],
    ) -> None:
        self.name, self.state, self.policy, self.terms = bundle.name, state, policy, policy.terms
        self.hardware, self.say, self._rows = hardware, say, rows
        self.ledger = PrivacyLedger(state.folder)
        self.secret_holder = SecretHolder(bundle, state.seed)
        self.masker = Masker(bundle, Cohort(state.folder, bundle.name, say), study=b"")
        self._runtime = SiteRuntime(
            self.terms,
            approved=set(policy.releases),
            masker=self.masker,
            pay=PaidStatistics(state, self.ledger),
            announce=self._announce,
        )
        self.run: SiteRun | None = None
        self.begun: dict[str, bool] = {}  # by run: whether the site holds its final model
        self.leaving: list[Leaving] = []  # the releases in the latest answer
        self._announced: set[str] = set()
        self._analysed: list[Release] = []
        self._analysis_folder = state.run(f"analysis-{datetime.now():%Y%m%d-%H%M%S}-{token_hex(2)}")
        self._setup = b""
        self._prepared: tuple[bytes, FederatedDataset, Dataset, str] | None = None

    def set_up(self, message: bytes) -> None:
        """Take note of the run that the next queries belong to."""
        if message != self._setup:
            self.end_run()
            self._setup = message

    def answer(self, ask: Ask, exchange: Exchange) -> Answer:
        """Pass a query through the gate. `exchange` serves a task's BatchNorm exchanges."""
        self.leaving = []
        if isinstance(ask.query, RunQuery):
            run = self._current_run()
            run.exchange = exchange
            return self._runtime.answer(replace(ask, rules=run.asked), run, run.digest)
        if not isinstance(ask.query, RowsQuery):
            return self._runtime.answer(ask, self)
        if ask.data is None:
            raise Refusal("It was asked about its rows, and not told how to read them.")
        self.policy.check_split(ask.data)
        rows = self._rows.split(ask.data)
        if isinstance(ask.data.reading, Unlabelled):
            return self._answer_analysis(ask, rows)
        return self._runtime.answer(ask, rows)

    def _answer_analysis(self, ask: Ask, rows: SiteSplit) -> Answer:
        """Answer for `describe` or `estimate`, and keep the site's own statement of what left."""
        for text in (rows.dataset.description, *rows.dataset.notes):
            self._say_once(text)
        answer = self._runtime.answer(ask, rows)
        if new := [part.release for part in self.leaving if part.release not in self._analysed]:
            self._analysed += new
            rules, sites = self.terms | (ask.rules or self.terms), ask.cohort or [self.name]
            self._analysis_folder.mkdir(parents=True, exist_ok=True)
            write_atomic(
                self._analysis_folder / STATEMENT, statement_of(self._analysed, rules, sites)
            )
        return answer

    def prepared(self, query: Sizes) -> tuple[FederatedDataset, Dataset, str]:
        """Return the rows as a model's inputs, what they were read from, and a digest of that."""
        self.policy.check_split(query.data)
        if self._prepared is None or self._prepared[0] != encode(query):
            data, dataset = self._rows.prepared(query)
            for text in filter(None, [] if self._prepared else [data.description, *data.notes]):
                self.say(text)
            # A plain digest would confirm a guess at the rows.
            digest = hmac.digest(self.state.seed, dataset.digest.encode(), "sha256").hex()
            usable = _without_few_validation_rows(data, self.terms.min_cell)
            self._prepared = encode(query), usable, dataset, digest
        return self._prepared[1:]

    def predictions(self, run: str, part: Literal["validation", "test"]) -> Predictions | None:
        folder = self.state.run(run)
        return read_predictions(folder, part) if has_predictions(folder, part) else None

    def conclude(self, review: Review) -> None:
        conclude(self, self.state, self.name, review, self.say)

    def end_run(self) -> None:
        if self.run is not None:
            self.begun[self.run.name] = self.begun.get(self.run.name) or self.run.has_ended
            self.run.close()
        self.run = None

    def _current_run(self) -> SiteRun:
        if self.run is None:
            setup: RunSetup = read(self._setup, RunSetup)
            self.policy.check_run(setup)
            folder = self.state.run(setup.run)
            if self.terms.noise and setup.data.data.holdout.by_position and not folder.exists():
                raise Refusal("It begins no run with --coins-by-position. Drop that option.")
            data, _, digest = self.prepared(setup.data)
            index, sealed = setup.names.index(self.name), setup.secret
            # First, since another state folder would also change the keyed digest.
            secret = self.secret_holder.open(setup.names[0], sealed.sender, sealed.envelopes[index])
            if digest != setup.digests[index]:
                raise Refusal("Its data has changed since the study began. Restore the file.")
            self.run = SiteRun(
                setup,
                data,
                policy=self.policy,
                folder=folder,
                secret=secret,
                ledger=self.ledger,
                hardware=self.hardware,
                say=self.say,
            )
            self.say(f"Running {setup.run}.")
        return self.run

    def _announce(self, leaving: Leaving) -> None:
        self.leaving.append(leaving)
        self._say_once(f"Leaving this site: {leaving.release.text}. {FORMS[leaving.route]}.")

    def _say_once(self, line: str) -> None:
        if line not in self._announced:
            self._announced.add(line)
            self.say(line)


def _without_few_validation_rows(data: FederatedDataset, min_cell: int) -> FederatedDataset:
    """Set aside validation rows of too few people, since a method's task may send their loss."""
    held = data.validation
    if count_people(held.groups_of(held.rows), held.rows >= 0) >= min_cell:
        return data
    return replace(data, validation=replace(held, rows=held.rows[:0], starts=0 * held.starts))
