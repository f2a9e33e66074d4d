"""What `glm` and `boost` share: one long round, in which every site returns only sums."""

from abc import abstractmethod
from collections.abc import Generator, Sequence
from typing import Any

import numpy as np

from unskew.federation.method import Method, SavePoint
from unskew.federation.server import Federation
from unskew.federation.site import Site, task
from unskew.learners.census import SiteRows
from unskew.learners.samples import Sample


class FromSums(Method):
    """Its state has a `model`, and says in `done` how far the fit has come."""

    fixed = {"rounds": 1}

    @abstractmethod
    def start_at(self, fed: Federation, sites: Sequence[int]) -> Any:
        """The first state of a fit to the rows of `sites`."""

    @abstractmethod
    def advance(self, state: Any, fed: Federation, sites: Sequence[int]) -> Any:
        """The next state, at which the run can be saved."""

    @abstractmethod
    def finish(self, state: Any, fed: Federation) -> Any: ...

    def start(self, fed: Federation) -> Any:
        if fed.per_round < len(fed.sites):
            fed.note(f"{type(self).__name__.lower()} asks every site, whatever --per-round says.")
        return self.start_at(fed, fed.sites)

    def round(self, state: Any, fed: Federation) -> Generator[SavePoint, None, Any]:
        while (state := self.advance(state, fed, fed.sites)).done < 1:
            yield SavePoint(state, state.done)
        return state


@task
def has_enough_people(site: Site) -> bool:
    """Whether a model or an intercept may rest on this site's training rows alone."""
    return site.min_cell < 2 or len(np.unique(site.people)) >= site.min_cell


def rows_of(site: Site) -> SiteRows:
    """A site's rows, under the small-cell rule."""
    return SiteRows(site.schema, *samples_of(site), site.min_cell, site.is_exposed)


def samples_of(site: Site) -> tuple[Sample, Sample]:
    """A site's training rows, and its validation rows."""
    x, y = site.validation()
    train = Sample(site.inputs(site.rows).cpu().numpy(), site.labels, site.groups)
    return train, Sample(x.cpu().numpy(), y.cpu().numpy())
