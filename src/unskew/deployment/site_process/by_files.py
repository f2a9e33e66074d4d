"""A site's side of the mailbox: answer the newest request of each study, and say what to send."""

import hashlib
from pathlib import Path

from unskew.certificates.bundle import Bundle, objection
from unskew.core.errors import InputError, quoted
from unskew.core.version import VERSION
from unskew.deployment.checks import read
from unskew.deployment.messages import Letter
from unskew.deployment.plans.plan import Proposal
from unskew.deployment.site_process.desk import Desk
from unskew.deployment.site_process.places import Place, Places
from unskew.transport.base import BadFrame
from unskew.transport.mailbox.folder import Fault, Mailbox, described, shown
from unskew.transport.mailbox.sealed import FROM_SITES, SealedFile, Unsound, key_of

ASK_AGAIN = "Delete it. If you expected a request, ask the coordinator to send it again."


def check_mailbox(root: Path, bundle: Bundle, state: Path) -> None:
    """Refuse a mailbox that lacks this site's folder, or that would expose its state."""
    name, folder = bundle.name, root / bundle.name
    if state.resolve().is_relative_to(root.resolve()):
        raise InputError(
            f"Others may see the mailbox, and the state folder is private. Move {state} out of {root}."
        )
    if folder.is_dir():
        return
    if root.name == name and root.is_dir():
        raise InputError(
            f"{root} is this site's own folder. Give --mailbox the one above: "
            f"{quoted(str(root.parent))}"
        )
    raise InputError(
        f"The folder {folder} does not exist. Check --mailbox, or make that folder and put the "
        "coordinator's request into it."
    )


class SiteMailbox:
    """Deals once with the files in a site's folder of the mailbox `root`.

    Attributes:
        models: The folders of the site's models, from studies whose closing notice it has read.
    """

    def __init__(self, root: Path, desk: Desk) -> None:
        premises, bundle = desk.premises, desk.premises.bundle
        self.models: list[Path] = []
        self._mailbox, self._folder = Mailbox(root, bundle), root / bundle.name
        self._bundle, self._desk, self._say = bundle, desk, premises.show
        self._limit, self._places = premises.options.max_message, Places(premises.state.folder)
        self._faults: dict[Path, str] = {}
        self._errors: list[InputError] = []
        self._instructions: list[str] = []
        self._has_acted = False  # by writing an answer, or by reading a closing notice

    def answer_all(self) -> None:
        """Answer what can be answered. If a fault or an error prevents all of it, raise that."""
        files = self._own_files()
        incoming = [file for file in files if file.address.kind not in FROM_SITES]
        letters = self._opened(sorted(incoming, key=lambda file: -file.address.exchange))
        for _, letter, _ in letters:
            for study in letter.replaces:
                self._places.end(study)
        newest = {file.address.study: 0 for file in files}
        for address in (file.address for file in incoming):
            newest[address.study] = max(newest[address.study], address.exchange)
        seen, last_met = set(), {self._places.of(study).request for study in newest}
        for file, letter, digest in letters:
            if digest in seen:
                self._pass_over(file, "is a copy of another file here")
            elif digest in last_met and file.address.exchange < newest[file.address.study]:
                self._mailbox.remove(file)  # as is usual, the next request lies beside it
            elif self._is_late(file, newest):
                self._pass_over(file, f"{described(file.address)}, and comes too late")
            else:
                self._act_on(file, letter, digest)
                seen.add(digest)
        for file in files:
            if file.address.kind in FROM_SITES and self._is_late(file, newest):
                self._mailbox.remove(file)
        self._conclude()

    def _own_files(self) -> list[SealedFile]:
        files = []
        for file in self._mailbox.scan(self._folder):
            if isinstance(file, Fault):
                self._faults[file.path] = f"{file} {ASK_AGAIN}"
            elif file.address.site != self._bundle.name or file.address.kind == "journal":
                self._note_fault(file, f"{described(file.address)}, and is not for this site")
            else:
                files.append(file)
        return files

    def _opened(self, files: list[SealedFile]) -> list[tuple[SealedFile, Letter, str]]:
        """Return each sound file from the coordinator, with its letter and a digest of both."""
        letters = []
        for file in files:
            try:
                if problem := objection(file.certificate, self._bundle.authority):
                    raise Unsound(f"is signed with a coordinator's certificate that {problem}")
                if file.version != VERSION:
                    raise Unsound(f"needs unskew {file.version}, and this site has {VERSION}")
                content = file.open(self._bundle, self._limit)
                letter: Letter = read(content, Letter)
                proposal: Proposal = read(letter.proposal, Proposal)
                is_closing = file.address.kind == "closing"
                is_bound = proposal.by_files and proposal.instance == file.address.study
                if not is_bound or is_closing != (letter.message is None):
                    raise Unsound("holds something else than its header says")
            except Unsound as problem:
                self._note_fault(file, str(problem))
            except BadFrame as problem:
                self._note_fault(file, f"holds {problem}")
            else:
                digest = hashlib.sha256(file.address.model_dump_json().encode() + content)
                letters.append((file, letter, digest.hexdigest()))
        return letters

    def _is_late(self, file: SealedFile, newest: dict[str, int]) -> bool:
        study, place = file.address.study, self._places.of(file.address.study)
        return place.has_ended or file.address.exchange < max(newest[study], place.exchange)

    def _act_on(self, file: SealedFile, letter: Letter, digest: str) -> None:
        address, place = file.address, self._places.of(file.address.study)
        is_repeat = address.exchange == place.exchange
        if is_repeat and digest != place.request:
            self._faults[file.path] = (
                f"{shown(file.path)} is a second, different request of exchange {address.exchange}, "
                "and is not answered. Tell the coordinator, and delete it."
            )
        elif is_repeat and self._mailbox.holds(
            address.with_kind("answer"), key_of(file.certificate)
        ):
            self._instruct(file, place.copy_path, "was answered before")
        else:
            try:
                self._desk.meet(letter.proposal, only_to_finish=letter.message is None)
                if letter.message is None:
                    self._close(file)
                else:
                    self._answer(file, letter.setup, letter.message, digest)
            except InputError as error:
                self._errors.append(error)

    def _answer(self, file: SealedFile, setup: bytes | None, request: bytes, digest: str) -> None:
        address, key = file.address, key_of(file.certificate)
        if setup is not None:
            self._desk.set_up(setup)
        self._places.put(address.study, Place(exchange=address.exchange, request=digest))
        reply = self._desk.answer(request, exchange=address.exchange)
        if reply.error is not None:
            path = self._mailbox.write(reply.message, address.with_kind("failure"), key)
            failure = (
                f"{shown(file.path)} is not answered, for the reason above. If that changes, run the "
                "same command again.\nOtherwise send the coordinator this file, which gives the "
                f"kind of problem and quotes no data: {path}"
            )
            if reply.copy is not None:
                failure += f"\nYou can read what it says here: {reply.copy}"
            self._errors.append(InputError(failure))
        else:
            place = Place(exchange=address.exchange, request=digest, copy_path=str(reply.copy))
            self._places.put(address.study, place)
            path = self._mailbox.write(reply.message, address.with_kind("answer"), key)
            self._mailbox.withdraw(address.with_kind("failure"))
            self._instruct(file, place.copy_path, "is answered")
            self._has_acted = True
        self._faults.pop(path, None)  # a damaged file of that name is replaced

    def _close(self, notice: SealedFile) -> None:
        self.models += self._desk.finish()
        self._places.end(notice.address.study)
        self._mailbox.remove(notice)
        self._instructions.append("The study has finished. There is nothing to send back.")
        self._has_acted = True

    def _instruct(self, request: SealedFile, copy_path: str, outcome: str) -> None:
        answer = self._mailbox.path_of(request.address.with_kind("answer"))
        self._instructions.append(
            f"Exchange {request.address.exchange} ({shown(request.path.name)}) {outcome}.\n"
            f"  1. Read what the answer holds: {copy_path}\n"
            f"  2. Unless the coordinator shares this mailbox, send it this file: {answer}\n"
            "  3. When the next file comes, put it beside that one and run the same command again."
        )

    def _pass_over(self, file: SealedFile, reason: str) -> None:
        self._say(f"{shown(file.path)} {reason}. It changes nothing, and is deleted.")
        self._mailbox.remove(file)

    def _note_fault(self, file: SealedFile, problem: str) -> None:
        self._faults[file.path] = f"{Fault(file.path, problem)} {ASK_AGAIN}"

    def _conclude(self) -> None:
        problems = [*self._errors, *map(InputError, self._faults.values())]
        fatal = problems.pop(0) if problems and not self._has_acted else None
        for text in (*map(str, problems), *self._instructions):
            self._say(text)
        if fatal is not None:
            raise fatal
        if not self._instructions:
            self._say(
                f"There is nothing to answer in {self._folder}. When the coordinator sends a file, "
                "put it there and run the same command again."
            )
