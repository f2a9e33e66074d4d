"""Files in one place as the sites of an analysis. They answer as real sites do under masks."""

from dataclasses import replace

import numpy as np

from unskew.analyses.consortium import Consortium
from unskew.core.errors import InputError
from unskew.data.dataset import Dataset
from unskew.data.splits.groups import with_groups_by_site
from unskew.data.splits.holdout import SiteSplit
from unskew.data.table import Table
from unskew.privacy.protections import Protections
from unskew.transport.local import LocalSites


def consortium_in_one_place(dataset: Dataset, rules: Protections) -> Consortium:
    """Divide a table's rows among its sites. Data that names none is one site."""
    if not isinstance(dataset.train.x, Table):
        raise InputError(
            f"{dataset.name} is no table, which describe and estimate need. Give --data a file "
            "with a header, such as CSV."
        )
    dataset = with_groups_by_site(dataset)
    every_row, site = np.arange(len(dataset.train)), dataset.train.site
    everyone = SiteSplit(
        dataset.name,
        dataset,
        train=every_row,
        validation=every_row[:0],
        test=every_row[:0],
        categorical=dataset.reading.categorical,
        drops_identifiers=rules.min_cell > 1,
        rows_are_people=dataset.reading.groups_are_clusters,
    )
    sites = {
        name: replace(everyone, name=name, train=np.flatnonzero(site == number))
        for number, name in enumerate(dataset.sites if site is not None else ())
    } or {dataset.name: everyone}
    rules = replace(rules, masks=True)
    pooled = LocalSites({dataset.name: everyone}, rules)
    return Consortium(LocalSites(sites, rules), list(sites), rules, pooled)
