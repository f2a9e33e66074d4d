"""`join`: be one site."""

import shlex
import sys
from contextlib import closing
from datetime import datetime
from pathlib import Path

from unskew.certificates.bundle import Bundle
from unskew.comparison.site_models import models_in_use
from unskew.core.errors import InputError
from unskew.deployment.plans.scope import Scope
from unskew.deployment.site_process.by_files import SiteMailbox, check_mailbox
from unskew.deployment.site_process.client import SiteClient
from unskew.deployment.site_process.desk import Desk
from unskew.deployment.site_process.premises import Premises
from unskew.deployment.site_process.state_folder import open_state_folder
from unskew.options.sites import JoinOptions
from unskew.privacy.ledger import DELTA, PrivacyLedger
from unskew.runs.files.names import REPORT
from unskew.transport.grpc.addresses import checked_address
from unskew.transport.grpc.client import GrpcClient


def join(options: JoinOptions, simulated: str | None = None) -> list[Path]:
    """Take part until the coordinator has finished. It returns the folders of the site's models."""
    if (options.address is None) == (options.mailbox is None):
        raise InputError(
            "Give either the coordinator's address, as in `unskew join fl.example.org:7443`, or "
            "--mailbox DIR for a study by files."
        )
    if options.address is not None:
        checked_address(options.address)
    if options.certs is None or options.state is None:
        raise InputError("Give --certs this site's folder, and --state a folder for its state.")
    bundle = Bundle.read(Path(options.certs), for_server=False)
    if options.mailbox is not None:
        check_mailbox(Path(options.mailbox), bundle, Path(options.state))
    with open_state_folder(Path(options.state), bundle.name) as state:
        premises = Premises(bundle, state, options, _log, simulated)
        with closing(Desk(premises)) as desk:
            if options.address is not None:
                return _by_connection(desk, options.address)
            return _by_files(desk, Path(options.mailbox or ""))


def _by_files(desk: Desk, root: Path) -> list[Path]:
    mailbox, state = SiteMailbox(root, desk), desk.premises.state.folder
    mailbox.answer_all()
    _log_spending(state)
    _log_models(mailbox.models, state)
    return mailbox.models


def _by_connection(desk: Desk, address: str) -> list[Path]:
    premises = desk.premises
    bundle, state, options = premises.bundle, premises.state, premises.options
    for plan in premises.approver.plans.values():  # while the operator is still there
        premises.check_file(Scope(plan), is_new=False)
    if options.yes:
        premises.show(premises.policy.disclosure())
    _log(f"Every answer is recorded in {state.audit.path}.")
    _log_spending(state.folder)
    while True:
        client = GrpcClient(bundle, address, state.identity, options.max_message, _log)
        SiteClient(desk).take_part(client)
        folders = desk.finish()
        _log_spending(state.folder)
        _log("The coordinator has finished.")
        _log_models(folders, state.folder)
        if not options.stay:
            return folders


def _log_models(folders: list[Path], state: Path) -> None:
    _log(f"This site's studies, and what it has sent: {state / REPORT}")
    models = models_in_use(state) if folders else []
    for model in (model for model in models if model.run in folders):
        folder = state if len(models) == 1 else model.folder
        _log(f"To use this site's model: unskew predict {shlex.quote(str(folder))} FILE")


def _log_spending(state: Path) -> None:
    if (ledger := PrivacyLedger(state)).charges:
        _log(
            f"So far this site has spent ε = {ledger.epsilon():.4g} at δ = {DELTA:g}: {ledger.path}"
        )


def _log(text: str) -> None:
    print(f"{datetime.now():%H:%M:%S} {text}", file=sys.stderr, flush=True)
