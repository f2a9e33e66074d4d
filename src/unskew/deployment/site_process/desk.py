"""A site's side of its studies, whatever carries the messages: plans in, and answers out."""

import hashlib
import os
import shutil
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from unskew.comparison.verdicts import Review
from unskew.core.codec import encode
from unskew.core.errors import Diverged, InputError, Refusal
from unskew.core.tree import map_tensors
from unskew.deployment.checks import read
from unskew.deployment.messages import SiteFailure
from unskew.deployment.site_process.admission import Admission
from unskew.deployment.site_process.approval import NotApproved, approving_option
from unskew.deployment.site_process.audit import Entry, Outgoing, entry_of
from unskew.deployment.site_process.failures import DIVERGED, for_coordinator, for_operator
from unskew.deployment.site_process.joined import JoinedSite
from unskew.deployment.site_process.last_answer import LastAnswer, read_last_answer
from unskew.deployment.site_process.premises import Premises
from unskew.deployment.site_process.requests import name_of, read_ask
from unskew.privacy.ledger import PrivacyLedger
from unskew.privacy.releases import Route
from unskew.queries.base import RunQuery
from unskew.queries.training import REPLY, BatchNormExchange
from unskew.report.answers.page import ANSWERS
from unskew.runs.files.names import MODEL
from unskew.site.cohort import CohortChanged
from unskew.site.runtime import Leaving

RoundTrip = Callable[[bytes], bytes]  # sends a message within a task, and returns the response


class Response(NamedTuple):
    """A message that is in the audit log, and may leave.

    Attributes:
        message: An answer, or else the reason why there is none, in words that quote no data.
        error: In that case, the reason in full. It is for the operator, who has been told.
        copy: In a study by files, where the operator can read the message.
    """

    message: bytes
    error: str | None = None
    copy: Path | None = None


class Desk:
    """Meets one study after another. A failure ends the study at hand, and never the desk.

    Attributes:
        site: Its side of the study at hand, if that was approved and has not failed.
    """

    def __init__(self, premises: Premises) -> None:
        self.premises, self._say = premises, premises.say
        self.site: JoinedSite | None = None
        self._admission = Admission(premises)
        self._proposal, self._setup = b"", b""
        self._failure: tuple[str, str] | None = None  # for the coordinator, and for the operator
        self._begun: dict[str, list[str]] = {}  # the runs, by the fingerprint of their study
        self._last: LastAnswer | None = None
        self._write_page()

    def meet(self, proposal: bytes, only_to_finish: bool = False) -> None:
        """Take up the study that the next requests belong to. It may raise `NotApproved`.

        One that is met `only_to_finish` it needs no data, so the site's file is not checked.
        """
        if proposal == self._proposal and self.site is not None:
            return
        self.close()
        self._proposal, self._setup, self._failure, self._last = proposal, b"", None, None
        try:
            self.site = self._admission.admit(proposal, reads_data=not only_to_finish)
            if self.site.proposal.by_files and (last := read_last_answer(self._last_path)):
                self._last, self.site.masker.held, self.site.begun = last, last.key, last.runs
        except NotApproved:
            raise
        except Exception as error:
            self._fail(error)
        finally:
            self._write_page()

    def set_up(self, setup: bytes) -> None:
        """Take note of the run that the next requests belong to."""
        self._setup = setup
        if self.site is not None:
            self.site.set_up(setup)

    def answer(
        self, request: bytes, round_trip: RoundTrip | None = None, exchange: int | None = None
    ) -> Response:
        """Answer a request through the gate.

        `round_trip` serves a task's BatchNorm exchanges. A request by file has the number of its
        `exchange`, and its answer gets a readable copy.
        """
        if (site := self.site) is None:
            return self._declined("unread", request, exchange)
        if (last := self._last) is not None and last.request == self._digest(request, last.in_run):
            return self._stored(last, request)
        what, query, failure, key = "unread", None, None, None
        try:
            ask = read_ask(request, self.premises.hardware["device"])
            what, query = name_of(ask.query), ask.query
            answer = site.answer(ask, lambda part: self._exchange(part, round_trip))
            message, key = encode(answer), answer.key
        except Diverged as error:  # its reason may quote a loss
            self._say(f"Training diverged here: {error.reason}.")
            site.leaving, failure = [], DIVERGED
            message = encode(SiteFailure(DIVERGED, diverged=True))
        except Exception as error:
            self._fail(error)
            return self._declined(what, request, exchange)
        outgoing = self._outgoing(
            what, request, message, leaving=site.leaving, query=query, failure=failure, key=key
        )
        entry = entry_of(outgoing)
        copy = self._write_copy(exchange, outgoing, entry)
        if site.proposal.by_files:
            name, in_run = copy.name if copy else None, isinstance(query, RunQuery)
            digest, held = self._digest(request, in_run), site.masker.held
            self._last = LastAnswer(digest, in_run, message, entry, held, site.begun, name)
            self._last.write(self._last_path)
        self.premises.state.audit.append(entry)
        if copy or isinstance(query, Review):
            self._write_page()
        return Response(message, copy=copy)

    def repeat(self, request: bytes, message: bytes) -> None:
        """Log that a message leaves again, since the first may not have arrived."""
        self.premises.state.audit.append(entry_of(self._outgoing("repeat", request, message)))

    def finish(self) -> list[Path]:
        """End the study at hand, as its coordinator has. It returns the folders of its models."""
        study, state = self._admission.study, self.premises.state
        last = self._last_path if self.site else None
        self.close()
        runs = self._begun.pop(study.fingerprint, []) if study else []
        for run in runs:  # a resumed coordinator could have asked for these
            shutil.rmtree(state.run(run) / "state", ignore_errors=True)
            PrivacyLedger(state.folder).release(run)
        if study is not None and last is not None:
            study.note("finished")
            last.unlink(missing_ok=True)
        self._write_page()
        return [state.run(run) for run in runs if (state.run(run) / MODEL).exists()]

    def close(self) -> None:
        """Put the study at hand aside. It can be met again."""
        if (site := self.site) is not None:
            self.site, earlier = None, self._begun.get(site.study.fingerprint, [])
            self._begun[site.study.fingerprint] = list(dict.fromkeys([*earlier, *site.begun]))
            site.end_run()

    @property
    def _last_path(self) -> Path:
        assert self.site is not None
        return self.site.study.path / f"{self.site.proposal.instance}.answer"

    def _digest(self, request: bytes, in_run: bool) -> bytes:
        """Outside a run, a connected site still has the last run's setup, and a file brings none."""
        return hashlib.sha256((self._setup if in_run else b"") + request).digest()

    def _stored(self, last: LastAnswer, request: bytes) -> Response:
        """Give the stored answer. A crash may have come before its line in the log."""
        audit = self.premises.state.audit
        if audit.has(last.entry):
            self.repeat(request, last.message)
        else:
            audit.append(last.entry)
        self._write_page()
        copy = self._last_path.with_name(ANSWERS) / last.copy if last.copy else None
        return Response(last.message, copy=copy)

    def _fail(self, error: Exception) -> None:
        """End the study at hand. Every further request of it gets the same reason."""
        study = self._admission.study
        self._failure = for_coordinator(error, self._admission.plan), for_operator(error)
        self.close()
        if os.environ.get("UNSKEW_TRACEBACK"):
            traceback.print_exception(error)
        self._say(f"This site cannot go on with this study. {self._failure[1]}")
        if study is not None and study.record is not None:
            study.note("stopped" if self._admission.is_approved else "refused", self._failure[1])
            if isinstance(error, CohortChanged):
                self._say(f"To approve the new sites, join with {approving_option(study)} alone.")

    def _declined(self, what: str, request: bytes, exchange: int | None) -> Response:
        reason, error = self._failure or ("It was sent no plan.",) * 2
        message = encode(SiteFailure(reason))
        outgoing = self._outgoing(what, request, message, failure=reason)
        self.premises.state.audit.append(entry := entry_of(outgoing))
        copy = self._write_copy(exchange, outgoing, entry)
        self._write_page()
        return Response(message, error, copy)

    def _write_copy(self, exchange: int | None, outgoing: Outgoing, entry: Entry) -> Path | None:
        study, instance = self._admission.study, self._admission.instance
        if exchange is None or study is None or study.record is None:
            return None
        return study.write_copy(self.premises.bundle.name, instance, exchange, outgoing, entry)

    def _write_page(self) -> None:
        """The page only shows the records, so a study goes on without it."""
        try:
            self.premises.state.write_page(self.premises.options.max_epsilon)
        except (InputError, OSError) as error:
            self._say(f"This site's page is not up to date. {error}")

    def _exchange(self, part: Any, round_trip: RoundTrip | None) -> Any:
        if round_trip is None:
            raise Refusal("It was asked for a joint task, which needs a connection.")
        message, leaving = encode(BatchNormExchange(part)), [Leaving(REPLY, Route.CLEAR, part)]
        entry = entry_of(self._outgoing("BatchNorm exchange", b"", message, leaving=leaving))
        self.premises.state.audit.append(entry)
        whole = read(round_trip(message), BatchNormExchange).part
        return map_tensors(lambda tensor: tensor.to(self.premises.hardware["device"]), whole)

    def _outgoing(self, what: str, request: bytes, message: bytes, **content: Any) -> Outgoing:
        study, run = self._admission.study, self.site and self.site.run
        about = study.fingerprint if study else None, run.name if run else None
        return Outgoing(*about, what, len(request), message, **content)
