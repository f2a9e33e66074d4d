"""`join`: be one site."""

import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from unskew.core.errors import InputError
from unskew.data.known import KNOWN
from unskew.engines.hardware import pick_device, usable_cores
from unskew.sites.holdings import DealtRows, OwnRows, Rows
from unskew.sites.home import Home, home_in
from unskew.sites.joining import Member
from unskew.sites.policy import Policy
from unskew.study.options.data import DataOptions
from unskew.study.options.files import anchored, read_config
from unskew.study.options.sites import JoinOptions
from unskew.wire.bundle import Bundle
from unskew.wire.frames import checked_address


def join(address: str, values: Mapping[str, Any], simulated: str | None = None) -> list[Path]:
    """Take part until the coordinator has finished. It returns the folders of the site's models."""
    options = JoinOptions.of(anchored(values, Path.cwd()))
    checked_address(address)
    if options.certs is None or options.state is None:
        raise InputError("Give --certs this site's folder, and --state a folder for its state.")
    bundle = Bundle.read(Path(options.certs), for_server=False)
    policy = Policy(options.accept, options.method, options.model)
    rows = _rows(bundle.name, options, simulated)
    hardware = {"device": pick_device(options.device), "workers": options.workers or usable_cores()}
    with home_in(Path(options.state), bundle.name) as home:
        print(policy.disclosure(rows.hides_labels), file=sys.stderr)
        _log(f"Every answer is recorded in {home.folder / 'audit.jsonl'}.")
        while True:
            member = Member(bundle, home, rows, policy, hardware, _log)
            member.take_part(address, options.max_message)
            folders = _tidied(home, list(member.results))
            _log("The coordinator has finished.")
            if folders:
                _log(f"To use the latest model: unskew predict {shlex.quote(options.state)} FILE")
            if not options.stay:
                return folders


def _rows(name: str, options: JoinOptions, simulated: str | None) -> Rows:
    if simulated is not None:
        return DealtRows(name, DataOptions.of(read_config(simulated)))
    own = {k: v for k, v in options.given().items() if k in DataOptions.model_fields}
    if len(own.get("data", [])) != 1:
        raise InputError("Give --data one file or image folder: this site's own rows.")
    for path in filter(None, [*options.data, options.test]):
        if path not in KNOWN and not Path(path).exists():
            raise InputError(f"{path} does not exist. Check the path.")
    return OwnRows(name, DataOptions.of(own), options.classes)


def _tidied(home: Home, runs: Sequence[str]) -> list[Path]:
    """The states that a resumed coordinator could have asked for are needless now."""
    for run in runs:
        shutil.rmtree(home.run(run) / "state", ignore_errors=True)
    return list(map(home.run, runs))


def _log(text: str) -> None:
    print(f"{datetime.now():%H:%M:%S} {text}", file=sys.stderr, flush=True)
