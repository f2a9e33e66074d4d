from unskew.core.params import Params
from unskew.core.tree import record
from unskew.core.weights import Weights
from unskew.federation.aggregators.plain import average
from unskew.federation.server import Federation
from unskew.methods.fedavg import FedAvg


@record(tag="methods.FedVarpState")
class FedVarpState:
    model: Weights
    mean_latest: Params


class FedVARP(FedAvg):
    """The server remembers every site's latest update, to stand in for those that are absent."""

    paper = "Jhunjhunwala et al., 2022, arXiv:2207.14130"
    fills = ("aggregation",)
    fixed = {"weighting": "uniform"}
    sum_only = False
    epsilon_units = ("row",)

    def start(self, fed: Federation) -> FedVarpState:
        return FedVarpState(fed.initial, fed.initial.params.zeros())

    def round(self, state: FedVarpState, fed: Federation) -> FedVarpState:
        updates = fed.ask(self.train, fed.cohort(), state.model)
        latest = fed.shelf("latest update")
        news = state.mean_latest.zeros()
        for site, update in updates.items():
            news += update.params - latest.get(site, 0)
            latest[site] = update.params
        params = state.model.params + state.mean_latest + news / len(updates)
        buffers = average(updates, part=lambda update: update.buffers)
        return FedVarpState(Weights(params, buffers), state.mean_latest + news / len(fed.sites))
