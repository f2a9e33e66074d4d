"""What a site has for all its studies: its key, its state, its data, and its operator's options."""

import hmac
import sys
from collections.abc import Callable

from unskew.certificates.bundle import Bundle
from unskew.deployment.plans.scope import Scope
from unskew.deployment.site_process.approval import Approver
from unskew.deployment.site_process.file_check import require_fit, would_answer
from unskew.deployment.site_process.own_file import data_options
from unskew.deployment.site_process.policy import Policy
from unskew.deployment.site_process.site_data import OwnData, SimulatedData, SiteData
from unskew.deployment.site_process.state_folder import StateFolder
from unskew.executors.hardware import pick_device, usable_cores
from unskew.options.data import DataOptions
from unskew.options.files import read_config
from unskew.options.sites import JoinOptions


class Premises:
    """Making it checks the operator's options.

    Args:
        bundle: The site's key and certificate.
        state: Its open state folder.
        options: Those of `join`.
        say: Tells the operator one line.
        simulated: In a rehearsal, the config of the simulation of which the site takes its share.

    Attributes:
        hardware: The options `device` and `workers`.
    """

    def __init__(
        self,
        bundle: Bundle,
        state: StateFolder,
        options: JoinOptions,
        say: Callable[[str], None],
        simulated: str | None = None,
    ) -> None:
        self.bundle, self.state, self.options, self.say = bundle, state, options, say
        self.policy, self.approver = Policy(options), Approver(options, state.folder)
        workers = options.workers or usable_cores()
        self.hardware: dict[str, object] = {
            "device": pick_device(options.device),
            "workers": workers,
        }
        self._is_simulated = simulated is not None
        self._data = DataOptions.of(read_config(simulated)) if simulated else data_options(options)

    def rows(self) -> SiteData:
        """Return the site's data afresh, so that each study reads the file as it then is."""
        name, options = self.bundle.name, self.options
        if self._is_simulated:
            return SimulatedData(name, self._data)
        secret = hmac.digest(self.state.seed, b"held-out rows", "sha256")
        return OwnData(name, self._data, options.classes, options.min_cell, secret)

    def check_file(self, scope: Scope, is_new: bool) -> None:
        """Raise `Misfit` if the site's file does not fit a plan. If it `is_new`, show remarks too."""
        if not self._is_simulated and would_answer(scope, self.policy):
            require_fit(scope, self.bundle.name, self.options, self.show, is_new)

    def show(self, text: str) -> None:
        """Give the operator a longer text, without the time."""
        print(text, file=sys.stderr, flush=True)
