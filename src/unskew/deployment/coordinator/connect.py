"""Reaching a study's sites, to whom its plan is put before anything is asked of them."""

import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from cryptography import x509

from unskew.certificates.bundle import Bundle, Roster, key_digest
from unskew.core.codec import encode
from unskew.core.errors import InputError, Interrupted, listed, unknown
from unskew.core.stop import StopRequest
from unskew.deployment.coordinator.by_files.journal import Journal
from unskew.deployment.coordinator.by_files.study import by_files, folder_for
from unskew.deployment.coordinator.link import Link
from unskew.deployment.plans.forecast import checked_forecast
from unskew.deployment.plans.handout import hand_out
from unskew.deployment.plans.plan import Plan, Proposal
from unskew.deployment.plans.scope import Scope
from unskew.options.sites import DEFAULT_ADDRESS, DEFAULT_TIMEOUT, SiteOptions
from unskew.runs.files import folders
from unskew.runs.files.names import SUMMARY
from unskew.runs.progress import Progress
from unskew.transport.base import Transport
from unskew.transport.grpc.call import POLL_SECONDS, CallTimeout
from unskew.transport.grpc.server import GrpcServer
from unskew.transport.grpc.transport import GrpcTransport
from unskew.transport.grpc.waits import Wait


@contextmanager
def connected(
    options: SiteOptions,
    plan: Plan,
    out: Path | None,
    stop: StopRequest,
    progress: Progress,
    watch: Callable[[], None] = lambda: None,
    names: Sequence[str] = (),
) -> Iterator[Link]:
    """Give a link to the sites, who are sent home if the block ends well.

    Args:
        options: Where the coordinator listens or keeps its mailbox, and for whom.
        plan: What the sites are asked to approve.
        out: The study's folder, which gets the files to hand out. A rehearsal gives None.
        stop: Ends any wait when the user interrupts.
        progress: Tells the user.
        watch: It is called during every wait, and may raise to end it.
        names: The sites, if they are not to be chosen from the roster.
    """

    def check() -> None:
        if stop.overdue:
            raise Interrupted
        watch()

    bundle, roster = _credentials(options)
    names = names or _chosen_sites(options, roster)
    if out is None or not (out / SUMMARY).exists():  # a study that has begun goes on as it is
        Scope(plan).check_recodes(roster.sites)
    if out is not None and not options.mailbox:
        progress.tell(checked_forecast(plan, len(names), options))
    timeout = CallTimeout(options.timeout or DEFAULT_TIMEOUT, check)

    @contextmanager
    def listen(proposal: Proposal | None = None) -> Iterator[GrpcTransport]:
        server = GrpcServer(bundle, names, options.listen or DEFAULT_ADDRESS, progress.tell)
        server.limit, server.timeout = options.max_message or server.limit, timeout.seconds
        done = False
        try:
            progress.tell(f"Listening on {server.address} for {listed(names, 20)}.")
            if proposal is None:
                proposal = propose(plan, _certificates(roster, server, check), _new_instance())
                if out is not None:
                    progress.tell(hand_out(out, proposal, options))
            yield GrpcTransport(server, timeout, encode(proposal), proposal.instance)
            done = True
        finally:
            server.close(done=done)

    reach: AbstractContextManager[Transport]
    if out is not None and options.mailbox:
        proposal = _proposal_by_files(options, plan, bundle, roster)
        reach = by_files(options, proposal, out, bundle, progress, listen)
    elif out is not None and folders.has_journal(out):
        raise InputError(
            f"{out} holds a study by files. Add its --mailbox, or choose another --out."
        )
    else:
        reach = listen()
    with reach as transport:
        yield Link(transport)


def find_study_by_files(options: SiteOptions, plan: Plan, out: Path | None) -> tuple[Path, bool]:
    """Return the folder of a study by files, which is `out` if given, and whether it has ended."""
    bundle, roster = _credentials(options)
    if out is None:
        proposal = _proposal_by_files(options, plan, bundle, roster)
        out = folder_for(proposal, Path(options.mailbox or ""), bundle)
    journal = Journal.read(out, bundle)
    return out, journal is not None and journal.has_ended


def propose(
    plan: Plan, certificates: Mapping[str, x509.Certificate], instance: str, by_files: bool = False
) -> Proposal:
    """Put a plan to the sites with these `certificates`, unless it was written for other keys."""
    keys = {name: key_digest(certificate) for name, certificate in certificates.items()}
    proposal = Proposal(plan, keys, instance, by_files)
    if plan.cohort not in (None, proposal.cohort):
        raise InputError(
            "The sites or their keys are not those that the plan's `cohort` stands for. Delete that "
            "line, and have the sites approve the plan anew."
        )
    return proposal


def _credentials(options: SiteOptions) -> tuple[Bundle, Roster]:
    if options.certs is None:
        raise InputError("Give --certs the server folder that `unskew certs` made.")
    bundle = Bundle.read(Path(options.certs), for_server=True)
    return bundle, Roster.read(bundle.folder)


def _new_instance() -> str:
    return secrets.token_hex(8)


def _proposal_by_files(
    options: SiteOptions, plan: Plan, bundle: Bundle, roster: Roster
) -> Proposal:
    """Make the proposal from the roster alone, since no site need ever dial in."""
    certificates = {}
    for name in _chosen_sites(options, roster):
        if (certificate := roster.certificate(name)) is None:
            raise InputError(
                f"The roster in {bundle.folder} lacks the sites' certificates, which a mailbox needs. "
                "Where they were made, run `unskew certs --out DIR` again, and copy "
                "DIR/server/roster.json into that folder."
            )
        certificates[name] = certificate
    return propose(plan, certificates, _new_instance(), by_files=True)


def _certificates(
    roster: Roster, server: GrpcServer, check: Callable[[], None]
) -> dict[str, x509.Certificate]:
    """Return the sites' certificates. Those that the roster lacks are learnt as the sites dial in."""
    known = {name: roster.certificate(name) for name in server.names}
    wait = Wait(server, None)
    while None in known.values():
        check()
        wait.tell(site for site, name in enumerate(server.names) if known[name] is None)
        time.sleep(POLL_SECONDS)
        for line in list(server.lines.values()):
            known[server.names[line.site]] = line.certificate
    return {name: certificate for name, certificate in known.items() if certificate}


def _chosen_sites(options: SiteOptions, roster: Roster) -> list[str]:
    """List the study's sites, in the order that a simulation gives sites of these names."""
    for name in options.sites or []:
        if name not in roster.sites:
            raise unknown("site", name, roster.sites, "Only sites with a certificate can join.")
    names = sorted(set(options.sites or roster.sites))
    if not names:
        raise InputError("No site has a certificate yet. Add some with `unskew certs --sites`.")
    if (options.min_sites or 0) > len(names):
        raise InputError(
            f"--min-sites {options.min_sites} exceeds the {len(names)} sites. Lower it."
        )
    return names
