"""A comparison whose sites are real."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from unskew.core.errors import listed
from unskew.engines.remote.checks import check_finite
from unskew.sites.coordinator import Coordinator
from unskew.sites.staging import RECORD, RemoteStage, run_name
from unskew.study.comparison.backend import Backend
from unskew.study.comparison.gains import Gain
from unskew.study.comparison.verdicts import Pairing
from unskew.study.inputs import Inputs


class SitesBackend(Backend):
    """Each site works out its own verdicts, since its labels and predictions stay with it."""

    def __init__(self, inputs: Inputs, coordinator: Coordinator) -> None:
        super().__init__(RemoteStage(inputs, coordinator))
        self._coordinator = coordinator

    def gains(self, folder: Path, pairing: Pairing, sites: int) -> Sequence[Gain | None]:
        def at_sites(alone: str, other: str) -> tuple[str, str]:
            return str(run_name(folder / alone / RECORD)), str(run_name(folder / other / RECORD))

        def finite(site: int, gain: Gain | None) -> Gain | None:
            check_finite(gain)
            return gain

        named = replace(pairing, seeds=[[at_sites(*p) for p in folds] for folds in pairing.seeds])
        link, needed = self._coordinator.link, self._coordinator.options.min_sites
        gains = link.ask(dict.fromkeys(range(sites), named), Gain | None, finite, needed)
        if absent := [name for site, name in enumerate(link.hub.names) if site not in gains]:
            link.hub.say(f"{listed(absent)} gave no verdict. Resume when it is back to add it.")
        return [gains.get(site) for site in range(sites)]
