"""A comparison whose sites are real."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from unskew.core.errors import listed
from unskew.deployment.checks import check_finite
from unskew.deployment.coordinator.coordinator import Coordinator
from unskew.deployment.coordinator.prepare import RECORD, RealSites, run_name
from unskew.experiment.comparison.backend import Backend
from unskew.experiment.comparison.verdicts import Pairing, Review
from unskew.experiment.inputs import Inputs
from unskew.outcomes.gains import Gain, Withheld


class SitesBackend(Backend):
    """Each site works out its own verdicts, since its labels and predictions stay with it."""

    def __init__(self, inputs: Inputs, coordinator: Coordinator) -> None:
        super().__init__(RealSites(inputs, coordinator))
        self._coordinator = coordinator

    def gains(self, folder: Path, pairing: Pairing, sites: int) -> Sequence[Gain | Withheld | None]:
        def finite(site: int, gain: Gain | Withheld | None) -> Gain | Withheld | None:
            check_finite(gain)
            return gain

        named = _as_sites_name_it(pairing, folder)
        link, needed = self._coordinator.link, self._coordinator.options.min_sites
        gains = link.ask(dict.fromkeys(range(sites), named), Gain | Withheld | None, finite, needed)
        if absent := [name for site, name in enumerate(link.server.names) if site not in gains]:
            link.server.say(f"{listed(absent)} gave no verdict. Resume when it is back to add it.")
        return [gains.get(site) for site in range(sites)]

    def review(self, folder: Path, review: Review) -> None:
        contenders = [
            replace(
                contender,
                test=_as_sites_name_it(contender.test, folder),
                validation=contender.validation and _as_sites_name_it(contender.validation, folder),
            )
            for contender in review.contenders
        ]
        link, needed = self._coordinator.link, self._coordinator.options.min_sites
        requests = dict.fromkeys(
            range(len(link.server.names)), replace(review, contenders=contenders)
        )
        link.ask(requests, type(None), needed=needed)


def _as_sites_name_it(pairing: Pairing, folder: Path) -> Pairing:
    def named(alone: str, other: str) -> tuple[str, str]:
        return str(run_name(folder / alone / RECORD)), str(run_name(folder / other / RECORD))

    return replace(pairing, seeds=[[named(*pair) for pair in folds] for folds in pairing.seeds])
