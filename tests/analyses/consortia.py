"""A data frame's rows as the sites of an analysis, for tests below the API."""

from unskew.analyses.consortium import Consortium
from unskew.analyses.one_place import consortium_in_one_place
from unskew.analyses.variables import Wanted, surveyed_variables
from unskew.data.read_options import Unlabelled
from unskew.data.readers.sources import Source, load_dataset
from unskew.privacy.protections import Protections
from unskew.transport.local import LocalSites


def consortium_of(frame, *, min_cell=5, masks=True, keeps_results=False, levels=(), **reading):
    """Return the sites, with no exchange counted yet, and all the variables.

    `frame` is a data frame or a path, with a column `site`. `levels` names numbers that need levels.
    """
    reading = Unlabelled.of({"site": "site"} | reading)
    source = Source("rows", frame if hasattr(frame, "columns") else str(frame))
    rules = Protections(min_cell=min_cell, keeps_results=keeps_results)
    consortium = consortium_in_one_place(load_dataset([source], None, reading, None), rules)
    wanted = Wanted({}, everything=True, as_categories=levels)
    variables = surveyed_variables(consortium, wanted, reading).all
    rules = Protections(min_cell=min_cell, masks=masks, keeps_results=keeps_results)
    sites = LocalSites(consortium._sites._sites, rules)
    return Consortium(sites, consortium.names, rules, consortium.pooled), variables
