"""The measures by name. Each gives a matrix over the sites, with the method's own definition."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from unskew.core.errors import InputError, unknown
from unskew.core.weights import Weights
from unskew.federation.server import Federation
from unskew.federation.site import Site, Work, task
from unskew.outcomes.base import OutcomeKind
from unskew.skew.benefit import front, search
from unskew.skew.discriminators import discriminator_distances, usual_rounds
from unskew.skew.divergence import feature_distances, js_distances, reported_label_counts
from unskew.skew.features import Histograms, feature_histograms
from unskew.skew.phases import completed, within
from unskew.skew.shapley import ORDERINGS, shapley_values
from unskew.skew.similarity import cosine_similarities
from unskew.skew.sketches import site_sketches, sketch_distances
from unskew.skew.withholding import filled_in
from unskew.training.requests import Fit

SKETCH_ROWS = 200
WARM_UP_STEPS = 200


class Measurements:
    """Measures one federation, asking once for what several measures need.

    `report` is told how far a long measure has come, from 0 to 1.
    """

    def __init__(
        self, fed: Federation, report: Callable[[float], None] = lambda done: None
    ) -> None:
        self._fed, self._report = fed, report

    @cached_property
    def reported_label_counts(self) -> np.ndarray:
        return reported_label_counts(self._fed)

    @cached_property
    def label_counts(self) -> np.ndarray:
        return filled_in(self.reported_label_counts, np.array(self._fed.sizes))

    @cached_property
    def histograms(self) -> Histograms:
        return feature_histograms(self._fed, self.label_counts)

    @cached_property
    def _models(self) -> Mapping[int, Weights]:
        return self._fed.ask(_train_alone, self._fed.sites, self._fed.initial)

    def label_distances(self) -> np.ndarray:
        return js_distances(self.label_counts)

    def feature_distances(self) -> np.ndarray:
        return feature_distances(self.histograms)

    def sketch_distances(self) -> np.ndarray:
        return sketch_distances(site_sketches(self._fed, rows=SKETCH_ROWS))

    def discriminator_distances(self) -> np.ndarray:
        return completed(discriminator_distances(self._fed), self._report)

    def cosines(self) -> np.ndarray:
        return cosine_similarities(self._models, self._fed.initial)

    def shapley_values(self) -> np.ndarray:
        fed = self._fed
        return np.stack(list(fed.ask(_value_all, fed.sites, dict(self._models)).values()))

    def benefits(self) -> np.ndarray:
        fed, everyone = self._fed, search.new_search(list(self._fed.sites))
        shared = front.shared_part(fed, private_head=False)
        learning = front.learn_front(fed, front.new_front(fed, shared), shared)
        net = completed(within(learning, 0, front.SHARE_OF_WORK), self._report)
        searching = search.search_benefit(fed, net, shared, everyone)
        return completed(within(searching, front.SHARE_OF_WORK, 1), self._report)


@dataclass(frozen=True)
class Measure:
    """In a matrix of distances, alike sites have low values; in the others, high ones."""

    title: str
    matrix: Callable[[Measurements], np.ndarray]
    is_distance: bool
    trained: bool = False
    needs_validation: bool = False
    needs_classes: bool = False
    exchanges: int = 0  # about how many it adds to those of the cheap measures


MEASURES = {
    "pfedjs": Measure("distance of labels", Measurements.label_distances, True),
    "pfedjs-features": Measure("distance of features", Measurements.feature_distances, True),
    "race": Measure("distance of sketches", Measurements.sketch_distances, True),
    "fedcollab": Measure(
        "discriminator's distance",
        Measurements.discriminator_distances,
        True,
        True,
        needs_classes=True,
        exchanges=usual_rounds(),
    ),
    "pfedgraph": Measure("cosine of model changes", Measurements.cosines, False, True, exchanges=1),
    "pfedsv": Measure("Shapley value", Measurements.shapley_values, False, True, True, True, 2),
    "ce": Measure(
        "benefit", Measurements.benefits, False, True, True, exchanges=front.STEPS + search.STEPS
    ),
}


def named_measures(names: Iterable[str], outcome: OutcomeKind = "classes") -> list[str]:
    """`names` checked and in the usual order. `all` stands for all that suit the outcome."""
    wanted = [name.lower() for name in names]
    for name in wanted:
        if name not in MEASURES and name != "all":
            raise unknown("measure", name, [*MEASURES, "all"])
    suited = [
        name for name, own in MEASURES.items() if outcome == "classes" or not own.needs_classes
    ]
    if unsuited := [name for name in wanted if name not in (*suited, "all")]:
        raise InputError(
            f"The measure {unsuited[0]} needs classes, and the outcome is {outcome}. Leave it out."
        )
    return [name for name in suited if name in wanted or "all" in wanted]


@task
def _train_alone(site: Site, start: Weights) -> Work[Weights]:
    end = yield Fit(start, training=replace(site.training, steps=WARM_UP_STEPS))
    return end.weights


@task
def _value_all(site: Site, models: dict[int, Weights]) -> Work[np.ndarray]:
    return (yield from shapley_values(site, models, ORDERINGS))
