"""A user's program, written against version 1. It changes only by the changelog's steps."""

import json
import sys
from pathlib import Path

import unskew


@unskew.record
class State:
    model: unskew.Weights
    velocity: unskew.Params
    half_done: bool = False


class Damped(unskew.FedAvg):
    pull: float = 0.05

    def start(self, fed: unskew.Federation):
        return State(fed.initial, fed.initial.params.zeros())

    def round(self, state, fed):
        if not state.half_done:
            fed.ask(self.count, fed.sites, unskew.Each(float))
            state = State(state.model, state.velocity, half_done=True)
            yield unskew.SavePoint(state, 0.5)
        updates = fed.ask(self.train, fed.cohort(), state.model)
        for site, update in updates.items():
            fed.shelf("latest")[site] = update.params
        mean: unskew.Update = unskew.average(updates, fed.shares(updates))
        velocity = 0.5 * state.velocity + mean.params
        return State(state.model + mean.with_params(velocity), velocity)

    @unskew.task
    def count(self, site: unskew.Site, amount):
        site.state["seen"] = site.state.get("seen", 0) + amount + int(site.label_counts().max())

    @unskew.task
    def train(self, site, model):
        scored = yield unskew.Validate(model)
        assert scored.accuracy is None or 0 <= scored.accuracy <= 1
        end = yield unskew.Fit(model, self.direction, given=1 / site.state["seen"])
        return end.weights - model

    def direction(self, step: unskew.Step):
        return step.gradient() + self.pull * step.given * (step.params - step.start.params)


if __name__ == "__main__":
    out = Path(sys.argv[1])
    options = {"data": "data.npz", "model": "nets.py:batch_norm_doubles", "rounds": 2, "lr": 0.01}
    options |= {"workers": 1, "quiet": True}
    result = unskew.run(method=Damped(pull=0.2), out=out / "run", **options)
    both = unskew.compare(methods=["fedavg", Damped], out=out / "comparison", **options)
    figures = {
        "loss": result.test.loss,
        "accuracy": result.test.accuracy,
        "bytes": result.cost.bytes_up,
        "first site": result.sites[0].accuracy,
        "last round": result.metrics[-1]["train_loss"],
        "weight": float(result.state_dict()["9.bias"][0]),
        "classes": len(unskew.load(result.folder).classes),
        **{entry.method: entry.accuracy for entry in both.ranking},
    }
    print(json.dumps(figures))
