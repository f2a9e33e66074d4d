"""Noisy statistics of sites whose rows are all in this process."""

import numpy as np

from unskew.data.dataset import Dataset
from unskew.data.groups import with_groups_by_site
from unskew.data.holdout import federate, split_site
from unskew.data.schema.merge import merge_schema
from unskew.data.schema.schema import Schema
from unskew.experiment.statistics.release import ALL_ROWS, Release


class SimulatedSurvey:
    """Each site of the data adds its own noise, as a real one would."""

    def __init__(self, dataset: Dataset, public: Schema) -> None:
        dataset, site = with_groups_by_site(dataset), dataset.train.site
        rows = {dataset.name: np.arange(len(dataset.train))}
        if site is not None:
            rows = {name: np.flatnonzero(site == n) for n, name in enumerate(dataset.sites)}
        self._sites = [split_site(dataset, name, ALL_ROWS, own) for name, own in rows.items()]
        agreement = merge_schema(
            lambda asked: [s.answer(asked) for s in self._sites], dataset.reading, saved=public
        )
        self.names, self.schema = list(rows), agreement.schema
        self.notes = federate(self._sites, agreement).notes

    def total(self, release: Release) -> np.ndarray:
        return np.sum([release.noised_sums(s.dataset, s.train) for s in self._sites], 0)
