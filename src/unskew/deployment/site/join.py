"""`join`: be one site."""

import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from unskew.core import plugins
from unskew.core.errors import InputError
from unskew.data.known import KNOWN
from unskew.deployment.site.client import SiteClient
from unskew.deployment.site.ledger import DELTA, PrivacyLedger
from unskew.deployment.site.policy import Demands, Policy
from unskew.deployment.site.site_data import OwnData, SimulatedData, SiteData
from unskew.deployment.site.state_folder import StateFolder, open_state_folder
from unskew.deployment.wire.addresses import checked_address
from unskew.deployment.wire.bundle import Bundle
from unskew.executors.hardware import pick_device, usable_cores
from unskew.experiment.names import STATEMENT
from unskew.experiment.options.data import DataOptions
from unskew.experiment.options.files import anchored, read_config
from unskew.experiment.options.sites import JoinOptions


def join(address: str, values: Mapping[str, Any], simulated: str | None = None) -> list[Path]:
    """Take part until the coordinator has finished. It returns the folders of the site's models."""
    options = JoinOptions.of(anchored(values, Path.cwd()))
    checked_address(address)
    if options.certs is None or options.state is None:
        raise InputError("Give --certs this site's folder, and --state a folder for its state.")
    bundle = Bundle.read(Path(options.certs), for_server=False)
    policy = Policy(options.accept, options.method, options.model, Demands.of(options))
    rows = _rows(bundle.name, options, simulated)
    hardware = {"device": pick_device(options.device), "workers": options.workers or usable_cores()}
    with open_state_folder(Path(options.state), bundle.name) as state_folder:
        print(policy.disclosure(rows.hides_labels), file=sys.stderr)
        _log(f"Every answer is recorded in {state_folder.folder / 'audit.jsonl'}.")
        _log(f"Each run's privacy statement is {state_folder.run('RUN') / STATEMENT}.")
        while True:
            client = SiteClient(bundle, state_folder, rows, policy, hardware, _log)
            _log_spending(client.ledger)
            client.take_part(address, options.max_message)
            _log_spending(client.ledger)
            folders = _tidied(state_folder, list(client.results), client.begun)
            _log("The coordinator has finished.")
            if folders:
                _log(f"To use this site's model: unskew predict {shlex.quote(options.state)} FILE")
            if not options.stay:
                return folders


def _rows(name: str, options: JoinOptions, simulated: str | None) -> SiteData:
    if simulated is not None:
        return SimulatedData(name, DataOptions.of(read_config(simulated) | {"defaults": None}))
    own = {k: v for k, v in options.given().items() if k in DataOptions.model_fields}
    if len(own.get("data", [])) != 1:
        raise InputError("Give --data one file or image folder: this site's own rows.")
    for path in filter(None, [*options.data, options.test]):
        if path not in KNOWN and not (plugins.file_of(path) or Path(path)).exists():
            raise InputError(f"{path} does not exist. Check the path.")
    return OwnData(name, DataOptions.of(own), options.classes, Demands.of(options).min_cell)


def _tidied(state_folder: StateFolder, runs: Sequence[str], begun: set[str]) -> list[Path]:
    """The states that a resumed coordinator could have asked for are needless now."""
    for run in map(state_folder.run, begun):
        shutil.rmtree(run / "state", ignore_errors=True)
    return list(map(state_folder.run, runs))


def _log_spending(ledger: PrivacyLedger) -> None:
    if ledger.charges:
        _log(
            f"So far this site has spent ε = {ledger.epsilon():.4g} at δ = {DELTA:g}: {ledger.path}"
        )


def _log(text: str) -> None:
    print(f"{datetime.now():%H:%M:%S} {text}", file=sys.stderr, flush=True)
