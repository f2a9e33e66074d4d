"""The mailbox as a transport.

Each command runs the study's code from its start, or from a checkpoint. The journal answers the
exchanges that are complete. At the first that is not, the requests are written and the command ends.
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from cryptography import x509

from unskew.certificates.bundle import PEM
from unskew.core.codec import decode, encode
from unskew.core.errors import AnswersAwaited, listed, printable
from unskew.core.groups import grouped
from unskew.core.notes import Note, NoteKind
from unskew.deployment.checks import read
from unskew.deployment.coordinator.by_files.journal import Journal
from unskew.deployment.coordinator.by_files.lines import Lines
from unskew.deployment.coordinator.by_files.site_folders import SiteFolders
from unskew.deployment.messages import SiteFailure
from unskew.privacy.mask_key import MaskKey
from unskew.queries.base import Answer, Ask
from unskew.queries.training import TaskRequest
from unskew.runs.progress import Progress
from unskew.transport.base import DEFAULT_LIMIT, BadFrame, SiteFailed, T, since
from unskew.transport.mailbox.folder import MailboxError

MOST_NAMED = 50  # sites or files in one message
LONGEST_FAILURE = 2**16  # bytes
NO_REASON = "It gave no reason."
DRIFTED = (
    "The study now asks something else than its latest requests did, which costs a further exchange. "
    "Keep to one machine and one version of unskew, and leave the files in --out as they are."
)


class MailboxTransport:
    """With `lines`, sites may also connect. `most_exchanges` is the limit of the whole study."""

    misses_a_site = False

    def __init__(
        self,
        journal: Journal,
        folders: SiteFolders,
        lines: Lines | None,
        most_exchanges: int,
        progress: Progress,
    ) -> None:
        self.names, self.instance = journal.names, journal.proposal.instance
        self.journal, self.limit = journal, DEFAULT_LIMIT
        self._folders, self._lines, self._progress = folders, lines, progress
        self._most_exchanges = most_exchanges
        self._is_idle = True  # until an answer comes or a request is made

    def say(self, text: str) -> None:
        self._progress.tell(text)

    def allow(self, limit: int) -> None:
        self.limit = limit
        if self._lines is not None:
            self._lines.transport.allow(limit)

    def call(self, setup: bytes | None, attempt: int = 0) -> "_MailboxCall":
        return _MailboxCall(self, setup, attempt)

    def exchange(self, setup: bytes | None, asks: Mapping[str, Ask], attempt: int) -> int:
        """Return the number of the complete exchange that holds the answers to `asks`.

        Raises:
            AnswersAwaited: Some have yet to come.
            SiteFailed: A site could not answer.
        """
        journal = self.journal
        timeless = {site: _timeless(ask) for site, ask in asks.items()}
        topic = hashlib.sha256(encode((setup, timeless, attempt))).digest()
        number = journal.number_of(topic)
        if number is not None and number < journal.latest:
            return number
        self._progress.is_replaying = False
        if journal.awaited and self._cites_a_lapsed_certificate():
            self._folders.collect(self.limit)
            if journal.awaited:
                journal.give_up_latest()
                number = None
        if journal.awaited:
            if number is None:
                self._progress.warn(Note(DRIFTED, NoteKind.LOST_WORK))
            self._complete()
        if number is None:
            self._begin(topic, setup, asks)
            self._complete()
        return journal.latest

    def _begin(self, topic: bytes, setup: bytes | None, asks: Mapping[str, Ask]) -> None:
        if self.journal.latest >= self._most_exchanges:
            raise MailboxError(
                f"The study has taken {self.journal.latest} exchanges, which is its limit, and needs "
                "more. Nothing is lost. To go on, run the same command with a higher "
                f"--max-exchanges, such as {2 * self._most_exchanges}."
            )
        if any(ask.cohort is not None for ask in asks.values()):
            keys = self._latest_keys()
            asks = {site: replace(ask, keys=keys) for site, ask in asks.items()}
        self.journal.add(topic, setup, {site: encode(ask) for site, ask in asks.items()})
        self._is_idle = False

    def _latest_keys(self) -> list[MaskKey] | None:
        """Return each site's newest key for masks. A replay from a checkpoint has not met them."""
        keys: dict[str, MaskKey] = {}
        for number in range(self.journal.latest, 0, -1):
            for site in self.journal.exchange(number).sites:
                if site not in keys:
                    answer = read(self.journal.answer(number, site), Answer | SiteFailure)
                    if isinstance(answer, Answer) and answer.key is not None:
                        pem = self._folders.certificate(site).public_bytes(PEM)  # if it is renewed
                        keys[site] = replace(answer.key, certificate=pem)
        return [keys[site] for site in self.names] if len(keys) == len(self.names) else None

    def _cites_a_lapsed_certificate(self) -> bool:
        """Tell whether the sites must refuse the latest request, as a peer's key has expired in it.

        Only a new exchange can then bring them the renewed certificate.
        """
        ask: Ask = decode(next(iter(self.journal.letters().values())).message or b"")
        cited = (x509.load_pem_x509_certificate(key.certificate) for key in ask.keys or [])
        return any(map(self._folders.has_expired, cited))

    def _complete(self) -> None:
        """Get the answers that the latest exchange lacks, or end the command."""
        journal, awaited_before = self.journal, self.journal.awaited
        failures = self._folders.collect(self.limit)
        self._is_idle &= journal.awaited == awaited_before
        if self._lines is not None and journal.awaited:
            routes = journal.record.routes
            self._folders.post_requests(s for s in journal.awaited if routes.get(s) == "file")
            failures = self._hear_lines(self._lines) | self._folders.collect(self.limit)
        self._folders.post_requests(awaited := journal.awaited)
        if failures := {site: failures[site] for site in awaited if site in failures}:
            raise self._failure(failures)
        if awaited:
            raise AnswersAwaited(self._waiting_notice(), journal.out, awaited, journal.latest)
        self.say(f"Exchange {journal.latest} is complete.")

    def _hear_lines(self, lines: Lines) -> dict[str, bytes]:
        """Store the answers of the sites that connect, and return the failures."""
        letters, failures = self.journal.letters(), {}
        messages = {site: letters[site].message or b"" for site in self.journal.awaited}
        setup = next(iter(letters.values())).setup
        for site, message in lines.answers(setup, messages, self._is_idle):
            if failure_in(message):
                failures[site] = message
            else:
                self.journal.keep_answer(site, message, "connection")
        return failures

    def _failure(self, failures: Mapping[str, bytes]) -> SiteFailed:
        by_reason = grouped(failures, lambda site: failure_in(failures[site]) or NO_REASON)
        lines = [
            f"The {'sites' if len(sites) > 1 else 'site'} {listed(sites, MOST_NAMED)} stopped. "
            f"{printable(reason)}"
            for reason, sites in by_reason.items()
        ]
        new_out = "" if self.journal.is_opening else ", with another --out"
        lines.append(
            "Once each has answered anew, the same command continues the study. If the plan is at "
            f"fault, correct it and serve it again{new_out}."
        )
        if len(failures) < len(self.journal.awaited):
            lines.append(self._waiting_line())
        return SiteFailed("\n".join(lines))

    def _waiting_line(self) -> str:
        journal, awaited = self.journal, self.journal.awaited
        exchange = journal.exchange(journal.latest)
        line = f"Exchange {journal.latest}: waiting for {listed(awaited, MOST_NAMED)}"
        answered = listed((site for site in exchange.sites if site not in awaited), MOST_NAMED)
        return f"{line} {since(exchange.asked)}." + (f" Answered: {answered}." if answered else "")

    def _waiting_notice(self) -> str:
        journal, root = self.journal, self._folders.mailbox.root
        lines = [self._waiting_line()]
        if journal.latest == 1:
            lines.append("A site answers this first request once its operator approves the plan.")
        lines.append(
            "Send each of these sites its request, unless it has it or shares the mailbox:"
        )
        for site in journal.awaited:
            connects = journal.record.routes.get(site) == "connection"
            hint = " (not needed if it connects, as it did before)" if connects else ""
            lines.append(f"  {site}: {self._folders.request_path(site)}{hint}")
        lines.append(
            f"Put each answer into that site's folder in {root}, then run the same command again."
        )
        return "\n".join(lines)


class _MailboxCall:
    """One exchange. Every site must answer it."""

    def __init__(self, transport: MailboxTransport, setup: bytes | None, attempt: int) -> None:
        self.bytes_down = self.bytes_up = self.messages = 0
        self._transport, self._setup, self._attempt = transport, setup, attempt
        self._asks: dict[str, Ask] = {}

    def send(self, site: int, message: bytes) -> None:
        self._asks[self._transport.names[site]] = decode(message)
        self.bytes_down += len(message)
        self.messages += 1

    def gather(
        self, sites: Iterable[int], accept: Callable[[int, bytes], T], needed: int | None = None
    ) -> dict[int, T]:
        if not self._asks:
            return {}
        number = self._transport.exchange(self._setup, self._asks, self._attempt)
        journal, answers = self._transport.journal, {}
        for site in sorted(sites):
            message = journal.answer(number, name := self._transport.names[site])
            self.bytes_up += len(message)
            try:
                answers[site] = accept(site, message)
            except (BadFrame, SiteFailed) as error:
                if number == journal.latest:
                    journal.drop_answer(name)
                raise MailboxError(
                    f"The answer of {name} to exchange {number} cannot be used: {error}. Check that "
                    "the site runs the same unchanged version, and have it answer again."
                ) from None
        return answers


def failure_in(message: bytes) -> str | None:
    """Return the reason, if a site says that it could not answer. Divergence is an answer."""
    try:
        failure = read(message, SiteFailure) if len(message) <= LONGEST_FAILURE else None
    except BadFrame:
        return None
    return None if failure is None or failure.diverged else failure.reason or NO_REASON


def _timeless(ask: Ask) -> Ask:
    """Return what is asked, without what depends on earlier sums or on when checkpoints fell."""
    if isinstance(ask.query, TaskRequest):
        ask = replace(ask, query=replace(ask.query, floor=0, settled=(-1, 0)))
    return ask.without_keys()
