"""The best that each site can do by itself."""

from dataclasses import replace
from typing import Any

import numpy as np

from unskew.core.tree import Tree
from unskew.federation.server import Federation
from unskew.federation.site import Site, Work, task
from unskew.learners.alone.choice import Fold, choose, error_of, inner_folds, suits
from unskew.learners.refitted import Refitted
from unskew.learners.samples import Sample
from unskew.methods.baselines import Local
from unskew.methods.from_sums import has_enough_people, samples_of
from unskew.training.batches import plan_batches
from unskew.training.requests import Fit

OWN_NET = "local"
PARTS = 8  # of the validation rows, as the Cox loss has no value for a single row


class Best(Local):
    """As local, after which each site chooses among that net, a linear model and boosting."""

    sum_only = True
    sends = "nothing of its rows; without masks, the kind of model that it chose"

    def finish(self, state: Any, fed: Federation) -> Any:
        super().finish(state, fed)
        chosen = fed.ask(self.choose_model, fed.sites, not fed.secure)
        return {"chosen": {fed.names[site]: name for site, name in chosen.items() if name}}

    def tables(self, state: Any) -> dict[str, list[dict[str, Any]]]:
        rows = [{"site": site, "model": name} for site, name in state["chosen"].items()]
        return {"chosen": rows} if rows else {}

    @task
    def train(self, site: Site) -> Work[None]:
        state = site.state
        state.setdefault("lr", site.training.lr)
        if not self.patience or state.get("waited", 0) < self.patience:
            state["rounds"] = state.get("rounds", 0) + 1
        yield from super().train(site)

    @task
    def choose_model(self, site: Site, tell: bool) -> Work[str | None]:
        name, schema = OWN_NET, site.schema
        if not has_enough_people(site):  # an intercept or a leaf would be their outcome
            return name if tell else None
        # An embedding's whole numbers are codes, of which no other model makes sense.
        if suits(schema, site.size) and site.inputs(site.rows[:1]).is_floating_point():
            train, validation = samples_of(site)
            folds = inner_folds(schema, train, site.rng("folds"))
            choice = choose(schema, train, folds, site.min_cell)
            before = choice.fit(train)
            if not _net_may_win(site, before, validation) or choice.error <= (
                yield from self._error_of_net(site, train, folds)
            ):
                final = choice.fit(train.joined(validation)) if len(validation) else before
                name, site.model = choice.name, Refitted(final, before)  # type: ignore[assignment]
        return name if tell else None

    def _error_of_net(self, site: Site, train: Sample, folds: list[Fold]) -> Work[float]:
        """Each fold's net takes as many steps as the one that the site kept."""
        rounds = max(site.state["rounds"] - site.state.get("waited", 0), 1)
        steps = rounds * max(site.training.steps_for(site.size), self.min_steps)
        training, error = replace(site.training, steps=steps, lr=site.state["lr"]), 0.0
        for number, (fitted, held) in enumerate(folds):
            batches = plan_batches(site.rows[fitted], training, site.rng("net", number), True)
            end = yield Fit(site.initial, training=training, batches=batches)
            error += error_of(site.schema, site.outputs(end.weights, "train")[held], train.y[held])
        return error


def _net_may_win(site: Site, rival: Tree, validation: Sample) -> bool:
    """Cross-validating a net is dear. On tables it must first lead on the validation rows, by a
    standard error, as its round was chosen on them."""
    if len(site.schema.shape) > 1 or not len(validation):
        return True
    net, other = site.outputs(site.model), site.outputs(rival)
    leads = [
        error_of(site.schema, other[rows], validation.y[rows])
        - error_of(site.schema, net[rows], validation.y[rows])
        for rows in (slice(i, None, PARTS) for i in range(min(len(validation), PARTS)))
    ]
    return bool(np.isfinite(leads).all() and np.mean(leads) > np.std(leads) / len(leads) ** 0.5)
