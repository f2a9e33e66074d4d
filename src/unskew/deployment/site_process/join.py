"""`join`: be one site."""

import hmac
import shlex
import shutil
import sys
from datetime import datetime
from pathlib import Path

from unskew.certificates.bundle import Bundle
from unskew.core import plugins
from unskew.core.errors import InputError
from unskew.data.readers.known.catalogue import KNOWN
from unskew.deployment.site_process.client import SiteClient
from unskew.deployment.site_process.joined import JoinedSite
from unskew.deployment.site_process.policy import Policy
from unskew.deployment.site_process.site_data import OwnData, SimulatedData, SiteData
from unskew.deployment.site_process.state_folder import open_state_folder
from unskew.executors.hardware import pick_device, usable_cores
from unskew.options.data import DataOptions
from unskew.options.files import read_config
from unskew.options.sites import JoinOptions
from unskew.privacy.ledger import DELTA, PrivacyLedger
from unskew.runs.files.names import STATEMENT
from unskew.transport.grpc.addresses import checked_address
from unskew.transport.grpc.client import GrpcClient


def join(options: JoinOptions, simulated: str | None = None) -> list[Path]:
    """Take part until the coordinator has finished. It returns the folders of the site's models."""
    checked_address(address := options.address or "")
    if options.certs is None or options.state is None:
        raise InputError("Give --certs this site's folder, and --state a folder for its state.")
    bundle = Bundle.read(Path(options.certs), for_server=False)
    policy, own = Policy(options), _data_options(options, simulated)
    hardware = {"device": pick_device(options.device), "workers": options.workers or usable_cores()}
    with open_state_folder(Path(options.state), bundle.name) as state:
        secret = hmac.digest(state.seed, b"held-out rows", "sha256")
        rows: SiteData = (
            OwnData(bundle.name, own, options.classes, options.min_cell, secret)
            if simulated is None
            else SimulatedData(bundle.name, own)
        )
        print(policy.disclosure(), file=sys.stderr)
        _log(f"Every answer is recorded in {state.folder / 'audit.jsonl'}.")
        _log(f"Each run's privacy statement is {state.run('RUN') / STATEMENT}.")
        while True:
            site = JoinedSite(bundle, state, rows, policy, hardware, _log)
            _log_spending(site.ledger)
            client = GrpcClient(bundle, address, state.identity, options.max_message, _log)
            SiteClient(site).take_part(client)
            _log_spending(site.ledger)
            folders = _tidied(site)
            _log("The coordinator has finished.")
            if folders:
                _log(f"To use this site's model: unskew predict {shlex.quote(options.state)} FILE")
            if not options.stay:
                return folders


def _data_options(options: JoinOptions, simulated: str | None) -> DataOptions:
    if simulated is not None:
        return DataOptions.of(read_config(simulated))
    own = {k: v for k, v in options.given().items() if k in DataOptions.model_fields}
    if len(own.get("data", [])) != 1:
        raise InputError("Give --data one file or image folder: this site's own rows.")
    for path in filter(None, [*options.data, options.test]):
        if path not in KNOWN and not (plugins.file_of(path) or Path(path)).exists():
            raise InputError(f"{path} does not exist. Check the path.")
    return DataOptions.of(own)


def _tidied(site: JoinedSite) -> list[Path]:
    """Drop what a resumed coordinator could have asked for, and list the runs with a model."""
    for run in site.begun:
        shutil.rmtree(site.state.run(run) / "state", ignore_errors=True)
        site.ledger.release(run)
    return [site.state.run(run) for run, has_model in site.begun.items() if has_model]


def _log_spending(ledger: PrivacyLedger) -> None:
    if ledger.charges:
        _log(
            f"So far this site has spent ε = {ledger.epsilon():.4g} at δ = {DELTA:g}: {ledger.path}"
        )


def _log(text: str) -> None:
    print(f"{datetime.now():%H:%M:%S} {text}", file=sys.stderr, flush=True)
