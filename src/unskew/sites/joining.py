"""The process at a site: it answers the coordinator's requests, one at a time."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from unskew.core.codec import encode
from unskew.core.errors import Diverged, InputError
from unskew.core.tree import Tree, map_tensors
from unskew.data.dataset import Dataset
from unskew.data.federated import Federated
from unskew.engines.remote.checks import read
from unskew.engines.remote.messages import Midway, Refusal, ScoreRequest, SiteFailure, TaskRequest
from unskew.sites.holdings import Rows
from unskew.sites.home import Home
from unskew.sites.messages import (
    Briefing,
    FactsRequest,
    OfferRequest,
    SchemaRequest,
    SealRequest,
    SiteFacts,
)
from unskew.sites.policy import Policy
from unskew.sites.site_run import SiteRun
from unskew.study.comparison.verdicts import Pairing, gains_at
from unskew.study.predictions import NAME, read_predictions
from unskew.study.staging import has_whole_numbers
from unskew.wire.bundle import Bundle
from unskew.wire.call import BRIEFING
from unskew.wire.dialler import Dialler, Done, Received
from unskew.wire.frames import BadFrame
from unskew.wire.sealing import Keeper

Request = (
    TaskRequest | ScoreRequest | SchemaRequest | FactsRequest | OfferRequest | SealRequest | Pairing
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


class Member:
    def __init__(
        self,
        bundle: Bundle,
        home: Home,
        rows: Rows,
        policy: Policy,
        hardware: dict[str, object],
        say: Callable[[str], None],
    ) -> None:
        self._bundle = bundle
        self._home = home
        self._rows = rows
        self._policy = policy
        self._hardware = hardware
        self._say = say
        self._keeper = Keeper(bundle, home.seed)
        self._prepared: tuple[bytes, Federated, Dataset] | None = None
        self._briefing = b""
        self._run: SiteRun | None = None
        self._last: tuple[int, bytes] = BRIEFING, b""
        self.results: dict[str, None] = {}  # the runs that it holds a model of

    def take_part(self, address: str, limit: int) -> None:
        """Answer until the coordinator has finished."""
        dialler = Dialler(self._bundle, address, self._home.identity, limit, self._say)
        with closing(dialler):
            try:
                self._answer_all(dialler)
            except Done:
                pass
            except BadFrame as error:
                raise InputError(f"The coordinator sent {error}.") from None
            finally:
                self._end_run()

    def _answer_all(self, dialler: Dialler) -> None:
        received = dialler.receive()
        while True:
            try:
                if received.call != BRIEFING:
                    self._answer(received, dialler)
                elif received.message != self._briefing:
                    self._end_run()
                    self._briefing = received.message
                received = dialler.receive()
            except _Superseded as later:
                received = later.by

    def _answer(self, received: Received, dialler: Dialler) -> None:
        if received.call == self._last[0]:  # the line broke while the answer was being made
            self._send(received, "repeat", self._last[1])
            return
        request = read(received.message, Request | Midway, self._hardware["device"])
        if isinstance(request, Midway):  # of an exchange that was given up
            return
        what = request.task if isinstance(request, TaskRequest) else type(request).__name__
        self._last = received.call, b""
        try:
            message = encode(self._reply(request, partial(self._exchange, received, dialler)))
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
            had_exchanges, self._last = self._last[0] != received.call, (BRIEFING, b"")
        if not had_exchanges:
            self._last = received.call, message
        self._send(received, what, message)

    def _reply(self, request: Any, exchange: Callable[[Any], Any]) -> Tree:
        match request:
            case TaskRequest():
                return self._current_run().answer(request, exchange)
            case ScoreRequest():
                run = self._current_run()
                if request.full:
                    self.results[run.name] = None
                return run.score(request, by_class=not self._rows.hides_labels)
            case SchemaRequest():
                return self._rows.answer(request)
            case FactsRequest():
                return self._facts(request)
            case OfferRequest():
                return self._keeper.offer()
            case SealRequest():
                with _shareable():
                    return self._keeper.seal(request.names, request.offers)
        return self._gain(request)

    def _exchange(self, received: Received, dialler: Dialler, part: Any) -> Any:
        self._last = BRIEFING, b""  # a repeat of this call must be run, exchanges and all
        self._send(received, "BatchNorm exchange", encode(Midway(part)))
        following = dialler.receive()
        if following.outbox is not received.outbox or following.call != received.call:
            raise _Superseded(following)
        whole = read(following.message, Midway).part
        return map_tensors(lambda tensor: tensor.to(self._hardware["device"]), whole)

    def _send(self, received: Received, what: str, message: bytes) -> None:
        self._home.audit(
            self._run.name if self._run else None, what, len(received.message), message
        )
        received.answer(message)

    def _data(self, request: FactsRequest) -> tuple[Federated, Dataset]:
        if self._prepared is None or self._prepared[0] != encode(request):
            self._prepared = encode(request), *self._rows.prepared(request)
        return self._prepared[1:]

    def _facts(self, request: FactsRequest) -> SiteFacts:
        first = self._prepared is None
        data, dataset = self._data(request)
        for text in filter(None, [data.description, *data.notes] if first else []):
            self._say(text)
        return SiteFacts(
            data.agreement.schema,
            len(data.train.rows),
            len(data.validation.rows),
            len(data.test.rows),
            (data.label_counts()[0] * (not self._rows.hides_labels)).tolist(),
            has_whole_numbers(data),
            data.test_origin,
            dataset.augmentation,
            dataset.digest,
        )

    def _current_run(self) -> SiteRun:
        if self._run is None:
            briefing: Briefing = read(self._briefing, Briefing)
            self._policy.method(briefing.method)  # before any work is done for it
            data, dataset = self._data(briefing.data)
            index = briefing.names.index(self._bundle.name)
            if dataset.digest != briefing.digests[index]:
                raise Refusal("Its data has changed since the study began. Restore the file.")
            sealed = briefing.secret
            with _shareable():
                secret = self._keeper.open(
                    briefing.names[0], sealed.dealer, sealed.envelopes[index]
                )
            folder = self._home.run(briefing.run)
            self._run = SiteRun(briefing, self._policy, data, folder, secret, self._hardware)
            self._say(f"Running {briefing.run}.")
        return self._run

    def _end_run(self) -> None:
        if self._run is not None:
            self._run.close()
        self._run = None

    def _gain(self, pairing: Pairing) -> Tree:
        runs = [self._home.run(run) for folds in pairing.seeds for pair in folds for run in pair]
        if not all((folder / NAME).exists() for folder in runs):  # it missed the end of one
            return None
        return gains_at(lambda run: read_predictions(self._home.run(run)), pairing)
