"""How many exchanges a study by files takes, over random plans, and how exact its figures are.

Usage: python benchmarks/studies/exchanges.py TABLE.csv OUTCOME [PLANS]

The table has a column `site`. OUTCOME is a column of 0 and 1, or `event` with a column `time` for
Cox and logistic models in turn. Each plan describes and estimates at five of the 14 largest sites.
"""

import sys
from collections import Counter

import numpy as np
import pandas as pd

from unskew.analyses.one_place import consortium_in_one_place
from unskew.analyses.plan import carry_out, columns_wanted, reading_of
from unskew.core.errors import InputError
from unskew.data.readers.sources import Source, load_dataset
from unskew.data.schema.codebook import entries_in
from unskew.options.analyses import analysis_config
from unskew.privacy.protections import Protections


def random_plan(table, outcome, rng):
    """Return the rows and the options of a plan with 2 to 12 terms."""
    largest = table.site.value_counts().index[:14]
    sites = rng.choice(largest, min(len(largest), 5), replace=False)
    inputs = [name for name in table if name not in ("site", "time", outcome)]
    terms = list(rng.choice(inputs, min(rng.integers(2, 13), len(inputs)), replace=False))
    survival = {"time": "time", "event": outcome} if "time" in table else {}
    left = "" if survival and rng.random() < 0.5 else f"{outcome} ~ "
    options = {"describe": True, "formula": left + " + ".join(terms), **survival}
    if rng.random() < 0.5:
        options["where"] = f"age >= {table.age.quantile(rng.uniform(0.1, 0.6)):.0f}"
    if rng.random() < 0.5:
        options["by"] = rng.choice([name for name in inputs if table[name].nunique() == 2])
    options["by_site"] = bool(rng.random() < 0.5)
    used = {"site", "age", outcome, *survival, *terms, options.get("by")}
    return table.loc[table.site.isin(sites), [name for name in table if name in used]], options


def carried_out(rows, options, by_files):
    """Return the fit and its exchanges. The codebook lists each column's commonest level first."""
    columns = {
        name: {} if values.dtype.kind in "if" else {"categories": [*values.value_counts().index]}
        for name, values in rows.drop(columns="site").items()
    }
    codebook = entries_in({"columns": columns}, "The codebook", needs_scales=False)
    config = analysis_config(options | {"site": "site"})
    reading = reading_of(config, columns_wanted(config), codebook)
    dataset = load_dataset([Source("rows", rows)], None, reading, None)
    consortium = consortium_in_one_place(dataset, Protections(min_cell=5))
    consortium.by_files = by_files
    fitted = carry_out(config, consortium, reading, codebook).estimates.fitted
    return fitted, consortium.cost.round_trips


def errors_of(near, exact):
    """Return the largest errors: of an estimate in standard errors, and of the rest as shares."""
    se, exact_se = (np.sqrt(fit.covariance.diagonal()) for fit in (near, exact))
    tests = zip(*((fit.proportional_hazards or {}).values() for fit in (near, exact)), strict=True)
    return {
        "estimate": abs((near.beta - exact.beta) / exact_se).max(),
        "standard error": abs(se / exact_se - 1).max(),
        "log likelihood": abs(near.log_likelihood - exact.log_likelihood),
        "p of proportional hazards": max((abs(a.p - b.p) for a, b in tests), default=0),
    }


def main(path, outcome, plans="100"):
    table = pd.read_csv(path, keep_default_na=False, na_values=[""])
    rng, counts, errors = np.random.default_rng(0), Counter(), []
    for _ in range(int(plans)):
        rows, options = random_plan(table, outcome, rng)
        try:
            exact, connected = near, by_files = carried_out(rows, options, by_files=False)
            if connected > 5:
                near, by_files = carried_out(rows, options, by_files=True)
        except InputError as error:
            counts[f"refused: {str(error).split()[0]}"] += 1
            continue
        counts[f"{by_files} exchanges by files, {connected} connected"] += 1
        errors.append(errors_of(near, exact))
    print(*(f"{n:4} {what}" for what, n in sorted(counts.items())), sep="\n")
    print(pd.DataFrame(errors).max().to_string(float_format="{:.1e}".format))


if __name__ == "__main__":
    main(*sys.argv[1:])
