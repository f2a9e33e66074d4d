"""Beginning, continuing, replacing and ending a study by files."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import count
from pathlib import Path

from unskew.certificates.bundle import Bundle, Roster, key_digest
from unskew.core.errors import InputError, listed
from unskew.core.files import write_atomic
from unskew.core.notes import Note, NoteKind
from unskew.deployment.coordinator.by_files.journal import Journal
from unskew.deployment.coordinator.by_files.lines import Lines
from unskew.deployment.coordinator.by_files.site_folders import SiteFolders
from unskew.deployment.coordinator.by_files.transport import MailboxTransport
from unskew.deployment.plans.forecast import checked_forecast
from unskew.deployment.plans.handout import INSTRUCTION, hand_out
from unskew.deployment.plans.plan import Proposal
from unskew.options.files import config_text
from unskew.options.sites import MAX_EXCHANGES, SiteOptions
from unskew.runs.files import folders
from unskew.runs.files.names import CONFIG
from unskew.runs.progress import Progress
from unskew.transport.base import SiteFailed
from unskew.transport.grpc.transport import GrpcTransport
from unskew.transport.mailbox.folder import MailboxError

Listen = Callable[[Proposal], AbstractContextManager[GrpcTransport]]


@contextmanager
def by_files(
    options: SiteOptions,
    proposal: Proposal,
    out: Path,
    bundle: Bundle,
    progress: Progress,
    listen: Listen,
) -> Iterator[MailboxTransport]:
    """Give the transport of the study in `out`, and end the study if the block ends well.

    Args:
        options: The study's, with its mailbox.
        proposal: What the sites are asked to approve, unless the study has begun.
        out: The study's folder.
        bundle: The coordinator's key and certificate.
        progress: Tells the user.
        listen: Opens the port, and sends the connected sites home if its block ends well.
    """
    root, roster = Path(options.mailbox or ""), Roster.read(bundle.folder)
    _check_options(options, root, out)
    outlook = checked_forecast(proposal.plan, len(proposal.keys), options)
    most_exchanges = options.max_exchanges or MAX_EXCHANGES
    with ExitStack() as stack:
        stack.enter_context(folders.claimed(out / folders.JOURNAL))
        journal = _journal_for(proposal, out, root, bundle, progress)
        site_folders, lines = SiteFolders(root, bundle, roster, journal), None
        stack.enter_context(_remarks_told(site_folders, progress))
        if options.listen and journal.record.status != "closed":
            lines = Lines(stack.enter_context(listen(journal.proposal)), journal)
        transport = MailboxTransport(journal, site_folders, lines, most_exchanges, progress)
        transport.allow(options.max_message or transport.limit)
        if not journal.has_ended:
            progress.tell(outlook)
            _prepare(options, journal, progress)
        progress.is_replaying = journal.latest > 0
        with _failure_noted(journal):
            yield transport
        if journal.record.status != "closed":
            _close(journal, site_folders, lines, transport)


def folder_for(proposal: Proposal, root: Path, bundle: Bundle) -> Path:
    """Choose the folder of a study without --out, so that the same command finds it again."""
    stem = f"mailbox-{hashlib.sha256(bytes(root)).hexdigest()[:6]}"
    journals = []
    for number in count(1):
        out = Path.cwd() / "runs" / (f"{stem}-{number}" if number > 1 else stem)
        if not out.exists() or not (journal := Journal.read(out, bundle)):
            break
        if journal.proposal.digest == proposal.digest:
            return out
        journals.append(journal)
    replaceable = (old.out for old in journals if _is_replaceable(old, root, bundle))
    return next(replaceable, out)


def _check_options(options: SiteOptions, root: Path, out: Path) -> None:
    if options.min_sites:
        raise InputError(
            "A study by files waits for every site, so drop --min-sites. To leave a site out, name "
            "the others with --sites."
        )
    if root.is_relative_to(out.resolve()) or out.resolve().is_relative_to(root):
        raise InputError(
            "The sites may see the mailbox, and must not see the study's folder. Give --mailbox and "
            "--out two folders of which neither is in the other."
        )
    if root.is_file():
        raise InputError(f"{root} is a file. Give --mailbox a folder.")


def _journal_for(
    proposal: Proposal, out: Path, root: Path, bundle: Bundle, progress: Progress
) -> Journal:
    """Return the journal of this proposal. It may take the place of one that came to nothing."""
    if (old := Journal.read(out, bundle)) is None:
        return Journal.begin(out, bundle, proposal, [])
    if not (changes := _changes(old, proposal, bundle)):
        return old
    if not _is_replaceable(old, root, bundle):
        raise InputError(
            f"{out} holds a study that the sites have approved, and this differs from it in "
            f"{listed(changes, 9)}. Undo that to continue it, or choose another --out to begin a "
            "new study."
        )
    progress.tell(
        f"This replaces the plan {old.proposal.fingerprint}, from which it differs in "
        f"{listed(changes, 9)}. The sites pass over that plan's requests once they have the new ones."
    )
    return Journal.begin(out, bundle, proposal, [*old.record.replaces, old.proposal.instance])


def _changes(old: Journal, proposal: Proposal, bundle: Bundle) -> list[str]:
    changes = proposal.plan.differences(old.proposal.plan)
    if proposal.keys != old.proposal.keys:
        pairs = proposal.keys.items() ^ old.proposal.keys.items()
        changes.append(f"the sites or their keys ({listed(sorted({name for name, _ in pairs}))})")
    if key_digest(bundle.certificate) != old.record.key:
        changes.append("the coordinator's key")
    return changes


def _is_replaceable(old: Journal, root: Path, bundle: Bundle) -> bool:
    """Tell whether a study has failed for good, or no site has answered in it."""
    if old.record.status != "open":
        return old.record.status == "failed"
    if old.latest > 1 or (old.latest and old.awaited != old.exchange(1).sites):
        return False
    return not SiteFolders(root, bundle, Roster.read(bundle.folder), old).holds_an_answer()


def _prepare(options: SiteOptions, journal: Journal, progress: Progress) -> None:
    """Write what the sites need in order to begin, and the options for `unskew resume`."""
    journal.mark("open")
    plan = journal.proposal.plan
    switches = {key: plan.values[key] for key in plan.values.keys() - plan.options.keys()}
    path, text = journal.out / folders.JOURNAL / CONFIG, config_text(options.given() | switches)
    if not path.exists() or path.read_bytes() != text.encode():
        with folders.writing(journal.out):
            write_atomic(path, text)
    if journal.latest == 0 or not (journal.out / folders.FOR_SITES / INSTRUCTION).exists():
        progress.tell(hand_out(journal.out, journal.proposal, options))


@contextmanager
def _failure_noted(journal: Journal) -> Iterator[None]:
    """Note whether the study has failed in a way that only another plan is likely to mend."""
    try:
        yield
    except InputError as error:
        is_passing = isinstance(error, MailboxError) or isinstance(error.__cause__, OSError)
        is_the_sites = isinstance(error, SiteFailed) and not journal.is_opening
        if not (is_passing or is_the_sites):
            journal.mark("failed")
        raise


@contextmanager
def _remarks_told(site_folders: SiteFolders, progress: Progress) -> Iterator[None]:
    try:
        yield
    finally:
        progress.is_replaying = False
        for remark in site_folders.remarks.values():
            progress.warn(Note(remark, NoteKind.DOUBT))


def _close(
    journal: Journal, site_folders: SiteFolders, lines: Lines | None, transport: MailboxTransport
) -> None:
    """Tell the sites that the study has ended, and delete their answers."""
    journal.mark("finished")
    site_folders.collect(transport.limit)
    sent_home = lines.send_home() if lines else []
    if notices := {s: site_folders.post_closing(s) for s in journal.names if s not in sent_home}:
        transport.say(
            f"The study has finished, after {journal.latest} exchanges. Send each of these sites its "
            "closing notice. Its `unskew join` then ends the study there, and sends nothing back:"
        )
    for site, path in notices.items():
        transport.say(f"  {site}: {path}")
    journal.delete_messages()
    journal.mark("closed")
