"""The process at a site: it answers the coordinator's requests, one at a time."""

import hmac
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from unskew.core.codec import encode
from unskew.core.errors import Diverged, InputError, Refusal
from unskew.core.tree import Tree, map_tensors
from unskew.data.dataset import Dataset
from unskew.data.federated import FederatedDataset
from unskew.deployment.checks import read
from unskew.deployment.run_messages import BatchNormExchange, ScoreRequest, SiteFailure, TaskRequest
from unskew.deployment.setup_messages import (
    InfoRequest,
    OfferRequest,
    RunSetup,
    SchemaRequest,
    SealRequest,
    SiteInfo,
    StatisticsRequest,
)
from unskew.deployment.site.cohort import Cohort
from unskew.deployment.site.ledger import PrivacyLedger
from unskew.deployment.site.masker import Masker, Summand
from unskew.deployment.site.min_cell import reported_sizes, too_few_for_a_verdict, usable_rows
from unskew.deployment.site.policy import Policy
from unskew.deployment.site.review import conclude
from unskew.deployment.site.run import SiteRun, was_masked
from unskew.deployment.site.site_data import SiteData
from unskew.deployment.site.state_folder import StateFolder
from unskew.deployment.site.statistics import released
from unskew.deployment.site.summands import (
    SummedRun,
    labels_summand,
    schema_summand,
    statistics_summand,
)
from unskew.deployment.sums.messages import MaskRequest, SumRequest, TotalsRequest
from unskew.deployment.sums.schema import clear_part
from unskew.deployment.wire.bundle import Bundle
from unskew.deployment.wire.call import SETUP_CALL
from unskew.deployment.wire.client import Done, GrpcClient, Received
from unskew.deployment.wire.frames import BadFrame
from unskew.deployment.wire.shared_secret import SecretHolder
from unskew.experiment.comparison.verdicts import Pairing, Review, gains_at
from unskew.experiment.dataset_info import DatasetInfo
from unskew.experiment.predictions import Predictions, has_predictions, read_predictions
from unskew.experiment.statement import Terms
from unskew.outcomes.gains import Withheld

Request = (
    TaskRequest
    | ScoreRequest
    | SchemaRequest
    | InfoRequest
    | StatisticsRequest
    | OfferRequest
    | SealRequest
    | Pairing
    | SumRequest
    | MaskRequest
    | Review
    | BatchNormExchange
)
UNSHARED = (
    "Its operator has the reason, which may quote its data. Once it is mended, run this again."
)


@dataclass
class _Superseded(Exception):
    """Another request came while the site waited in an exchange."""

    by: Received


@contextmanager
def _shareable() -> Iterator[None]:
    """For work that touches no data, whose errors the coordinator may read."""
    try:
        yield
    except InputError as error:
        raise Refusal(str(error)) from None


def _title(request: Any) -> str:
    """For the audit log."""
    if isinstance(request, SumRequest):
        return f"key for {_title(request.request)}"
    return request.task if isinstance(request, TaskRequest) else type(request).__name__


class SiteClient:
    def __init__(
        self,
        bundle: Bundle,
        state_folder: StateFolder,
        rows: SiteData,
        policy: Policy,
        hardware: dict[str, object],
        say: Callable[[str], None],
    ) -> None:
        self._bundle = bundle
        self._state_folder = state_folder
        self._rows = rows
        self._policy = policy
        demands = policy.demands
        self._terms = Terms(demands.min_cell, rows.hides_labels, demands.max_epsilon, demands.noise)
        self.ledger = PrivacyLedger(state_folder.folder)
        rows.secret = hmac.digest(state_folder.seed, b"held-out rows", "sha256")
        self._hardware = hardware
        self._say = say
        self._secret_holder = SecretHolder(bundle, state_folder.seed)
        self._prepared: tuple[bytes, FederatedDataset, Dataset] | None = None
        self._setup = b""
        self._run: SiteRun | None = None
        self._summed: SummedRun | None = None
        self._cohort = Cohort(state_folder.folder, bundle.name, say)
        self._masker = Masker(bundle, self._cohort)
        self._last: tuple[int, bytes] = SETUP_CALL, b""
        self.results: dict[str, None] = {}  # the runs that it holds a model of
        self.begun: set[str] = set()

    def take_part(self, address: str, limit: int) -> None:
        """Answer until the coordinator has finished."""
        client = GrpcClient(self._bundle, address, self._state_folder.identity, limit, self._say)
        with closing(client):
            try:
                self._answer_all(client)
            except Done:
                pass
            except BadFrame as error:
                raise InputError(f"The coordinator sent {error}.") from None
            finally:
                self._end_run()

    def _answer_all(self, client: GrpcClient) -> None:
        received = client.receive()
        while True:
            try:
                self.handle(received, client)
                received = client.receive()
            except _Superseded as later:
                received = later.by

    def handle(self, received: Received, client: GrpcClient) -> None:
        if received.call != SETUP_CALL:
            self._answer(received, client)
        elif received.message != self._setup:
            self._end_run()
            self._setup = received.message

    def _answer(self, received: Received, client: GrpcClient) -> None:
        if received.call == self._last[0]:  # the line broke while the answer was being made
            self._send(received, "repeat", self._last[1])
            return
        request = read(received.message, Request, self._hardware["device"])
        if isinstance(request, BatchNormExchange):  # of an exchange that was given up
            return
        what = _title(request)
        self._last = received.call, b""
        try:
            message = encode(self._reply(request, partial(self._exchange, received, client)))
        except Diverged as error:
            message = encode(SiteFailure(error.reason, diverged=True))
        except (_Superseded, Done, BadFrame):
            raise
        except Exception as error:
            reason = str(error) if isinstance(error, Refusal) else UNSHARED
            self._send(received, what, encode(SiteFailure(reason)))
            if isinstance(error, Refusal):
                raise InputError(f"This site cannot go on. {error}") from None
            raise
        finally:
            had_exchanges, self._last = self._last[0] != received.call, (SETUP_CALL, b"")
        if not had_exchanges:
            self._last = received.call, message
        self._send(received, what, message)

    def _reply(self, request: Any, exchange: Callable[[Any], Any]) -> Tree:
        match request:
            case TaskRequest():
                return self._open_run(request).answer_once(request, exchange)
            case ScoreRequest():
                return self._open_run(request).score(request)
            case SumRequest():
                self._cohort.check_names(request.names)
                return self._masker.offer(request, self._summand(request.request, request.names))
            case MaskRequest():
                return self._masker.mask(request)
            case SchemaRequest():
                self._policy.check_question(request)
                answer = self._rows.answer(request)
                return clear_part(answer) if request.data_spec.secure else answer
            case InfoRequest():
                return self._info(request)
            case StatisticsRequest():
                if request.data_spec.secure:
                    raise Refusal("It was asked for unmasked statistics under secure aggregation.")
                return self._statistics(request)
            case OfferRequest():
                return self._secret_holder.offer()
            case SealRequest():
                with _shareable():
                    return self._secret_holder.seal(request.names, request.offers)
            case Review():
                conclude(self._state_folder, self._bundle.name, request, self._say)
                return None
        return self._gain(request)

    def _open_run(self, request: TaskRequest | ScoreRequest) -> SiteRun:
        run = self._current_run(request)
        if self._summed is not None:
            raise Refusal("It was asked for an unmasked reply in a run with secure aggregation.")
        return run

    def _summand(self, request: Any, names: list[str]) -> Summand:
        if isinstance(request, TotalsRequest):
            self._policy.check_question(request.request)
            return schema_summand(self._rows, request, len(names))
        if isinstance(request, InfoRequest):
            return labels_summand(self._data(request)[0], self._terms, request, len(names))
        if isinstance(request, StatisticsRequest):
            return statistics_summand(self._statistics(request), request, len(names))
        self._current_run(request)
        if (run := self._summed) is None or run.names != names:
            raise Refusal("It was asked for a masked sum that is not among the run's sites.")
        return run.task(request) if isinstance(request, TaskRequest) else run.scores(request)

    def _statistics(self, request: StatisticsRequest) -> np.ndarray:
        self._policy.check_statistics(request.data_spec)
        site, folder = (
            self._rows.site_split(request.data_spec),
            self._state_folder.run(request.name),
        )
        return released(request, site, folder, self.ledger, self._terms)

    def _exchange(self, received: Received, client: GrpcClient, part: Any) -> Any:
        self._last = SETUP_CALL, b""  # a repeat of this call must be run, exchanges and all
        self._send(received, "BatchNorm exchange", encode(BatchNormExchange(part)))
        following = client.receive()
        if following.outbox is not received.outbox or following.call != received.call:
            raise _Superseded(following)
        whole = read(following.message, BatchNormExchange).part
        return map_tensors(lambda tensor: tensor.to(self._hardware["device"]), whole)

    def _send(self, received: Received, what: str, message: bytes) -> None:
        self._state_folder.audit(
            self._run.name if self._run else None, what, len(received.message), message
        )
        received.answer(message)

    def _data(self, request: InfoRequest) -> tuple[FederatedDataset, Dataset]:
        self._policy.check_question(request)
        if self._prepared is None or self._prepared[0] != encode(request):
            data, dataset = self._rows.prepared(request)
            self._prepared = encode(request), usable_rows(data, self._terms.min_cell), dataset
        return self._prepared[1:]

    def _info(self, request: InfoRequest) -> SiteInfo:
        first = self._prepared is None
        data, dataset = self._data(request)
        notes = [data.description, *data.notes, *self._rows.doubts(request)] if first else []
        for text in filter(None, notes):
            self._say(text)
        train, validation, test, classes = reported_sizes(data, self._terms.min_cell)
        keeps_counts = self._rows.hides_labels or request.data_spec.secure
        keeps_counts |= data.agreement.schema.public
        return SiteInfo(
            (request.agreement or data.agreement).schema,
            train,
            validation,
            test,
            [0 if keeps_counts else rows for rows in classes],
            DatasetInfo.of(data).whole_numbers,
            data.test_origin,
            dataset.test is not None,
            dataset.augmentation,
            self._digest(dataset, request),
            self._terms.min_cell,
            self._terms.hides_labels,
            self._terms.keeps_scores,
        )

    def _digest(self, dataset: Dataset, request: InfoRequest) -> str:
        if not request.data_spec.holdout.by_coins:
            return dataset.digest
        # In a private study, a plain digest would confirm a guess at the rows.
        return hmac.digest(self._rows.secret, dataset.digest.encode(), "sha256").hex()

    def _current_run(self, request: TaskRequest | ScoreRequest) -> SiteRun:
        if self._run is None:
            setup: RunSetup = read(self._setup, RunSetup)
            self._policy.check_run(setup)
            data, dataset = self._data(setup.data)
            index = setup.names.index(self._bundle.name)
            if self._digest(dataset, setup.data) != setup.digests[index]:
                raise Refusal("Its data has changed since the study began. Restore the file.")
            sealed = setup.secret
            with _shareable():
                secret = self._secret_holder.open(
                    setup.names[0], sealed.sender, sealed.envelopes[index]
                )
            folder = self._state_folder.run(setup.run)
            own = self._hardware, self._say, self._terms, self.ledger
            self._run = SiteRun(setup, self._policy, data, folder, secret, *own)
            if setup.data.data_spec.secure:
                self._summed = SummedRun(self._run, setup, folder / "state")
            self.begun.add(setup.run)
            self._say(f"Running {setup.run}.")
        if isinstance(request, ScoreRequest) and request.full:
            self.results[self._run.name] = None
        return self._run

    def _end_run(self) -> None:
        if self._run is not None:
            self._run.close()
        self._run = self._summed = None

    def _gain(self, pairing: Pairing) -> Tree:
        runs = [
            self._state_folder.run(run) for folds in pairing.seeds for pair in folds for run in pair
        ]
        if not all(has_predictions(run, pairing.part) for run in runs):  # it missed the end of one
            return None

        def predictions(run: str) -> Predictions:
            return read_predictions(self._state_folder.run(run), pairing.part)

        gain = gains_at(predictions, pairing)
        if self._policy.demands.secure_aggregation or any(map(was_masked, runs)):
            reason = "under secure aggregation its verdict stays at the site"
        elif self._terms.max_epsilon:
            reason = "under its --max-epsilon its verdict stays at the site"
        elif too_few_for_a_verdict(predictions, pairing, self._terms.min_cell):
            reason = "it withholds a verdict that rests on fewer test rows than its --min-cell"
        else:
            return gain
        return Withheld(reason)
