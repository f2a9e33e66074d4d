from typing import Annotated

from pydantic import PositiveFloat

from unskew.core.params import Params
from unskew.core.tree import record
from unskew.core.weights import Update, Weights
from unskew.federation.method import Method
from unskew.federation.server import Federation
from unskew.federation.site import Site, Work, task
from unskew.federation.tuned import Tuned
from unskew.training.requests import Fit
from unskew.training.step import Step


@record(tag="methods.ScaffoldState")
class ScaffoldState:
    model: Weights
    control: Params


class Scaffold(Method):
    """Control variates cancel each site's drift: a step descends g − cᵢ + c."""

    paper = "Karimireddy et al., 2020, arXiv:1910.06378"
    fills = ("correction",)
    fixed = {"weighting": "uniform"}
    tolerates_absence = True
    sends = "model updates, and the change in its mean gradient"
    sum_only = True
    epsilon_units = ("row",)

    server_lr: Annotated[PositiveFloat, Tuned(2.0, 0.5)] = 1.0
    """Scales the mean update."""

    def start(self, fed: Federation) -> ScaffoldState:
        return ScaffoldState(fed.initial, fed.initial.params.zeros())

    def round(self, state: ScaffoldState, fed: Federation) -> ScaffoldState:
        update, change = fed.mean(self.train, fed.cohort(), state.model, state.control)
        control = state.control.add(change, len(fed.answered) / len(fed.sites))
        return ScaffoldState(
            state.model + update.with_params(self.server_lr * update.params), control
        )

    @task
    def train(self, site: Site, model: Weights, control: Params) -> Work[tuple[Update, Params]]:
        mine = site.state.get("control") or control.zeros()
        if site.training.optimizer == "sgd":
            end = yield Fit(model, self.corrected, given=control - mine)
            update = end.weights - model
            change = (-control).add(update.params, -1 / site.training.reach(end.steps))
        else:  # Adam's move does not reveal the mean gradient, so it is summed on the way
            end = yield Fit(model, self.corrected_and_summed, control - mine, control.zeros())
            update = end.weights - model
            change = end.carry / end.steps - mine
        site.state["control"] = mine + change
        return update, change

    def corrected(self, step: Step) -> Params:
        return step.gradient() + step.given

    def corrected_and_summed(self, step: Step) -> Params:
        gradient = step.gradient()
        step.carry = step.carry + gradient
        return gradient + step.given
