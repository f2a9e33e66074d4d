"""The sites' folders in the coordinator's mailbox: requests go out, and answers come in."""

from collections.abc import Iterable
from pathlib import Path

from cryptography import x509

from unskew.certificates.bundle import Bundle, Roster, key_digest, objection, serial_of
from unskew.core.codec import encode
from unskew.core.errors import quoted
from unskew.core.version import VERSION
from unskew.deployment.coordinator.by_files.journal import Journal
from unskew.transport.mailbox.folder import Fault, Mailbox, MailboxError, described, shown
from unskew.transport.mailbox.sealed import FROM_SITES, Address, SealedFile, Unsound, key_of


class SiteFolders:
    """Writes the files of one study, and judges those that come back.

    Attributes:
        remarks: What the coordinator is to be told about single files, by their paths.
    """

    def __init__(self, root: Path, bundle: Bundle, roster: Roster, journal: Journal) -> None:
        self.mailbox = Mailbox(root, bundle)
        self.remarks: dict[Path, str] = {}
        self._bundle, self._roster, self._journal = bundle, roster, journal

    def request_path(self, site: str) -> Path:
        return self.mailbox.path_of(self._journal.address(self._journal.latest, site, "request"))

    def post_requests(self, sites: Iterable[str]) -> None:
        """Write these sites' latest requests, unless their files are there and whole."""
        journal, letters = self._journal, None
        for site in sites:
            address = journal.address(journal.latest, site, "request")
            key, path = key_of(self.certificate(site)), self.mailbox.path_of(address)
            if not self.mailbox.holds(address, key):
                if path.exists():
                    self.remarks[path] = (
                        f"{shown(path)} was damaged or out of date, and is written anew. Send it "
                        "again."
                    )
                letters = letters or journal.letters()
                self.mailbox.write(encode(letters[site]), address, key)

    def post_closing(self, site: str) -> Path:
        address = self._journal.address(self._journal.latest + 1, site, "closing")
        key = key_of(self.certificate(site, may_have_expired=True))
        return self.mailbox.write(encode(self._journal.letter()), address, key)

    def holds_an_answer(self) -> bool:
        """Tell whether an answer in this study lies in the mailbox, unread."""
        folders = (self.mailbox.root / site for site in self._journal.names)
        files = (file for folder in folders for file in self.mailbox.scan(folder))
        addresses = (file.address for file in files if isinstance(file, SealedFile))
        return any(self._is_ours(address) and address.kind == "answer" for address in addresses)

    def collect(self, limit: int) -> dict[str, bytes]:
        """Store the awaited answers, and delete the files that have served their purpose.

        Returns:
            The message of each site that says it could not answer. Its file stays until it has.
        """
        self._check_root()
        failures = {}
        for site in self._journal.names:
            files, faults = self._files_of(site)
            for file in sorted(files, key=lambda file: file.address.kind != "answer"):
                try:
                    if message := self._take(file, limit):
                        failures[site] = message
                except Unsound as problem:
                    faults.append(Fault(file.path, str(problem)))
            for fault in faults:
                self._note_fault(fault, site)
        return failures

    def _check_root(self) -> None:
        """Remark on a mailbox that has gone, and on files that lie beside the sites' folders."""
        root = self.mailbox.root
        if self._journal.latest > 1 and not root.exists():
            self.remarks[root] = (
                f"The mailbox {root} was not there, and is made anew. If the answers are in another "
                "folder, give that to --mailbox."
            )
        for file in self.mailbox.scan(root):
            if isinstance(file, SealedFile) and self._is_ours(file.address):
                if file.address.site == root.name and not (root / root.name).exists():
                    raise MailboxError(
                        f"{root} is the folder of one site. Give --mailbox {root.parent}."
                    )
                self._note_misplaced(file)

    def _files_of(self, site: str) -> tuple[list[SealedFile], list[Fault]]:
        """List this study's files in a site's folder, and the unsound ones. Remark on the rest."""
        files, faults = [], []
        for file in self.mailbox.scan(self.mailbox.root / site):
            if isinstance(file, Fault):
                faults.append(file)
            elif file.address.site != site:
                self._note_misplaced(file)
            elif self._is_ours(file.address):
                files.append(file)
            elif file.address.study in self._journal.record.replaces:
                self.mailbox.remove(file)
            elif file.address.kind != "closing":
                self.remarks[file.path] = (
                    f"{shown(file.path)} belongs to another study, and is left alone. If that study "
                    "is over or was given up, delete the file."
                )
        return files, faults

    def _take(self, file: SealedFile, limit: int) -> bytes | None:
        """Deal with one file. Return its message if it reports a failure that still stands."""
        journal, address = self._journal, file.address
        if address.kind == "closing":
            return None
        asked = journal.address(address.exchange, address.site, address.kind)
        if address != asked or address.kind == "journal":
            raise Unsound(f"{described(address)}, but not of one that {journal.out} has made")
        is_awaited = address.exchange == journal.latest and address.site in journal.awaited
        if not is_awaited:
            file.encrypted(limit)
            self.mailbox.remove(file)
            if address.kind == "answer":
                self.remarks[file.path] = (
                    f"{shown(file.path)} {described(address)}, which is no longer awaited. It "
                    "changes nothing, and is deleted."
                )
        elif address.kind in FROM_SITES:
            self._check_sender(file)
            message = file.open(self._bundle, limit)
            if address.kind == "failure":
                return message
            journal.keep_answer(address.site, message, "file")
            self.mailbox.remove(file)
        return None

    def _check_sender(self, file: SealedFile) -> None:
        certificate, site = file.certificate, file.address.site
        if serial_of(certificate) in self._roster.revoked:
            raise Unsound("is signed with a revoked certificate")
        if key_digest(certificate) != self._journal.proposal.keys[site]:
            raise Unsound(f"is signed with another key than the one that {site} has in this study")
        if problem := objection(certificate, self._bundle.authority):
            raise Unsound(f"is signed with a certificate that {problem}, and must be renewed")
        if file.version != VERSION:
            raise Unsound(f"comes from unskew {file.version}, and the study needs {VERSION}")

    def certificate(self, site: str, may_have_expired: bool = False) -> x509.Certificate:
        """Return a site's newest certificate."""
        certificate = self._roster.certificate(site)
        assert certificate is not None  # the proposal was made from them
        if not may_have_expired and (problem := objection(certificate, self._bundle.authority)):
            raise MailboxError(
                f"The certificate of {site} {problem}. Run `unskew certs --renew {quoted(site)}`, "
                f"copy the new roster.json into {self._bundle.folder}, and send {site} its cert.pem."
            )
        return certificate

    def has_expired(self, certificate: x509.Certificate) -> bool:
        return objection(certificate, self._bundle.authority) is not None

    def _is_ours(self, address: Address) -> bool:
        return address.study == self._journal.proposal.instance

    def _note_fault(self, fault: Fault, site: str) -> None:
        advice = "It is not needed, so delete it."
        if site in self._journal.awaited:
            advice = f"Delete it, and ask {site} to run `unskew join` and send its answer again."
        self.remarks.setdefault(fault.path, f"{fault} {advice}")  # of the exchange it came in

    def _note_misplaced(self, file: SealedFile) -> None:
        right_folder = self.mailbox.root / file.address.site
        self.remarks[file.path] = (
            f"{shown(file.path)} {described(file.address)}, and lies in the wrong folder. Move it "
            f"to {right_folder}."
        )
