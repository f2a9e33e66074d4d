"""Files in one place as the sites of an analysis. They answer as real sites do under masks."""

import re
from dataclasses import replace

import numpy as np

from unskew.analyses.consortium import Consortium
from unskew.core.errors import InputError, quoted
from unskew.core.notes import Note, NoteKind
from unskew.data.dataset import Dataset
from unskew.data.formulas.formula import parse_formula
from unskew.data.names import header_key
from unskew.data.read_options import Unlabelled
from unskew.data.splits.groups import with_groups_by_site
from unskew.data.splits.holdout import SiteSplit
from unskew.data.table import Table
from unskew.options.analyses import AnalysisConfig
from unskew.privacy.protections import Protections
from unskew.transport.local import LocalSites

SITE_COLUMN = re.compile(r"(study)?(site|hospital|centre|center|institution|clinic)(id|name|code)?")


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


def with_declared_categories(reading: Unlabelled, dataset: Dataset) -> Unlabelled:
    """Take the numbers of a column for codes if its type is a category, as pandas' may be."""
    columns = dataset.train.x.columns
    coded = [name for name, column in columns.items() if column.order and not column.texts]
    return replace(reading, categorical=(*reading.categorical, *coded))


def ignored_sites(config: AnalysisConfig, dataset: Dataset) -> list[str]:
    """Warn if a regression takes a table for one site although a column seems to name several."""
    if config.formula is None or config.site_effect == "none" or dataset.train.site is not None:
        return []
    used = set(map(header_key, [*parse_formula(config.formula).columns, config.group or ""]))
    return [
        Note(
            f"The model does not allow for '{name}', so differences between sites can pass for "
            f"effects. If that column names the sites, give --site {quoted(name)}. To ignore it, "
            "give --site-effect none.",
            NoteKind.DOUBT,
        )
        for name in dataset.train.x.headers
        if SITE_COLUMN.fullmatch(header_key(name)) and header_key(name) not in used
    ]
