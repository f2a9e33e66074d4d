"""What a study by files has asked and heard, kept in its folder from one command to the next.

Answers may hold small totals, so they are sealed to the coordinator's own key, as are the latest
requests. `study.json` is written last, and so commits whatever it names.
"""

import base64
import hmac
import secrets
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, BaseModel, ValidationError

from unskew.certificates.authority import SERVER
from unskew.certificates.bundle import Bundle, key_digest, key_pem
from unskew.core.codec import CodecError, decode, encode
from unskew.core.files import check_format, read_json, write_atomic, write_json
from unskew.deployment.messages import Letter
from unskew.deployment.plans.plan import Proposal
from unskew.runs.files import folders
from unskew.transport.mailbox.folder import MailboxError
from unskew.transport.mailbox.sealed import Address, Kind, Unsound, read_sealed, seal

FORMAT = 1
RECORD, SUFFIX = "study.json", ".sealed"
RESTORE = "Restore that folder from a copy, or begin the study again with another --out."

Route = Literal["file", "connection"]
Status = Literal["open", "failed", "finished", "closed"]


class Exchange(BaseModel):
    """One request to some sites. `topic` is a keyed digest of what was asked."""

    topic: str
    token: str
    sites: list[str]
    asked: AwareDatetime


class JournalIndex(BaseModel):
    """What `study.json` holds.

    Attributes:
        proposal: As it is sent to the sites, in base 64.
        key: The digest of the coordinator's key.
        replaces: The studies that were begun in this folder and given up.
        status: A study has "failed" if another plan may replace it. A "finished" one is "closed"
            once the sites' notices are written and its answers are deleted.
        routes: How each site last answered.
    """

    format: int = FORMAT
    proposal: str
    key: str
    replaces: list[str] = []
    status: Status = "open"
    routes: dict[str, Route] = {}
    exchanges: list[Exchange] = []


class Journal:
    """The journal of the study in `out`. Exchanges are numbered from 1."""

    def __init__(self, out: Path, bundle: Bundle, record: JournalIndex) -> None:
        self.out, self.record, self._bundle = out, record, bundle
        self._folder = out / folders.JOURNAL
        self.proposal_bytes = base64.b64decode(record.proposal)
        self.proposal: Proposal = decode(self.proposal_bytes)
        self.names = list(self.proposal.keys)

    @classmethod
    def read(cls, out: Path, bundle: Bundle) -> "Journal | None":
        if not (path := out / folders.JOURNAL / RECORD).exists():
            return None
        try:
            found = read_json(path, "journal")
            check_format(found.get("format"), FORMAT, path)
            return cls(out, bundle, JournalIndex.model_validate(found))
        except (AttributeError, ValidationError, ValueError, CodecError):
            raise MailboxError(f"{path} is damaged. {RESTORE}") from None

    @classmethod
    def begin(cls, out: Path, bundle: Bundle, proposal: Proposal, replaces: list[str]) -> "Journal":
        text, key = base64.b64encode(encode(proposal)).decode(), key_digest(bundle.certificate)
        journal = cls(out, bundle, JournalIndex(proposal=text, key=key, replaces=replaces))
        journal.save()
        journal.delete_messages()
        return journal

    @property
    def latest(self) -> int:
        """The number of the latest exchange, or 0."""
        return len(self.record.exchanges)

    @property
    def awaited(self) -> list[str]:
        """The sites that have not answered the latest exchange. No earlier one is incomplete."""
        if not self.latest or self.has_ended:
            return []
        sites = self.exchange(self.latest).sites
        return [site for site in sites if not self._path(self.latest, site).exists()]

    @property
    def is_opening(self) -> bool:
        """Whether the study is at its approval or at its first request about the sites' rows."""
        return self.latest <= 2

    @property
    def has_ended(self) -> bool:
        return self.record.status in ("finished", "closed")

    def exchange(self, number: int) -> Exchange:
        return self.record.exchanges[number - 1]

    def address(self, number: int, site: str, kind: Kind) -> Address:
        token = self.exchange(number).token if 1 <= number <= self.latest else ""
        study = self.proposal.instance
        return Address(study=study, exchange=number, site=site, kind=kind, token=token)

    def number_of(self, topic: bytes) -> int | None:
        """Return the number of the exchange in which `topic` was asked, if it was."""
        topics = [exchange.topic for exchange in self.record.exchanges]
        return topics.index(keyed) + 1 if (keyed := self._keyed(topic)) in topics else None

    def add(self, topic: bytes, setup: bytes | None, messages: dict[str, bytes]) -> None:
        """Begin the next exchange."""
        exchange = Exchange(
            topic=self._keyed(topic),
            token=secrets.token_hex(8),
            sites=list(messages),
            asked=datetime.now(UTC),
        )
        self.record.exchanges.append(exchange)
        self._write(self.latest, SERVER, encode((setup, messages)))
        self.save()
        self._path(self.latest - 1, SERVER).unlink(missing_ok=True)

    def give_up_latest(self) -> None:
        """Await no more answers to the latest exchange, and never replay it."""
        exchange, awaited = self.exchange(self.latest), self.awaited
        exchange.topic, exchange.sites = (
            "",
            [site for site in exchange.sites if site not in awaited],
        )
        self.save()

    def letters(self) -> dict[str, Letter]:
        """Return the requests of the latest exchange, by site."""
        setup, messages = decode(self._read(self.latest, SERVER))
        return {site: self.letter(setup, message) for site, message in messages.items()}

    def letter(self, setup: bytes | None = None, message: bytes | None = None) -> Letter:
        return Letter(self.proposal_bytes, self.record.replaces, setup, message)

    def keep_answer(self, site: str, message: bytes, route: Route) -> None:
        """Store a site's answer to the latest exchange."""
        self.note_route(site, route)
        self._write(self.latest, site, message)

    def answer(self, number: int, site: str) -> bytes:
        return self._read(number, site)

    def drop_answer(self, site: str) -> None:
        """Await a site's answer to the latest exchange again."""
        self._path(self.latest, site).unlink()

    def note_route(self, site: str, route: Route) -> None:
        if self.record.routes.get(site) != route:
            self.record.routes[site] = route
            self.save()

    def mark(self, status: Status) -> None:
        if self.record.status != status:
            self.record.status = status
            self.save()

    def save(self) -> None:
        with folders.writing(self._folder):
            write_json(self._folder / RECORD, self.record.model_dump(mode="json"))

    def delete_messages(self) -> None:
        for path in self._folder.glob(f"*{SUFFIX}*"):
            path.unlink()

    def _keyed(self, topic: bytes) -> str:
        """A plain digest would confirm a guess at the totals that a request quotes."""
        return hmac.digest(key_pem(self._bundle.key), topic, "sha256").hex()

    def _path(self, number: int, sender: str) -> Path:
        party = "requests" if sender == SERVER else f"answer-{self.names.index(sender)}"
        return self._folder / f"{self.proposal.instance}-{number}-{party}{SUFFIX}"

    def _write(self, number: int, sender: str, content: bytes) -> None:
        address, key = self.address(number, sender, "journal"), self._bundle.key.public_key()
        with folders.writing(self._folder):
            write_atomic(self._path(number, sender), seal(content, address, self._bundle, key))

    def _read(self, number: int, sender: str) -> bytes:
        path = self._path(number, sender)
        try:
            file = read_sealed(path, self._bundle.authority)
            if file.address != self.address(number, sender, "journal"):
                raise Unsound("has the content of another file")
            return file.open(self._bundle)
        except FileNotFoundError:
            raise MailboxError(f"{path} is missing. {RESTORE}") from None
        except Unsound as problem:
            raise MailboxError(f"{path} {problem}. {RESTORE}") from None
