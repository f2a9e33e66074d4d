"""Restoring what a simulation's sites withheld one by one, where it is common among them all.

Only the model file leaves a simulation, so its people may be counted over all the sites. Real
sites cannot do this: each would have to name its rare values first.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from unskew.data.schema.schema import Feature
from unskew.queries.base import Answers, Sites
from unskew.queries.schema.census import ColumnCensus
from unskew.queries.schema.centres import DENSEST
from unskew.queries.schema.features import features_of
from unskew.queries.schema.summary import CATEGORY_NAMES, IDENTIFIERS, MOMENTS, Summary


class Pool(NamedTuple):
    """One holder of all the sites' rows. In `by_site`, each site counts as a single person."""

    by_person: Sites
    by_site: Sites


def with_pooled(
    pool: Pool,
    agreed: Sequence[Feature],
    censuses: dict[str, ColumnCensus],
    asked: Summary,
    answers: Answers,
    rows: int,
) -> tuple[Feature, ...]:
    """Complete the features that were `agreed` from the sites' `answers`."""
    features = {feature.name: feature for feature in agreed}
    for holder, query in _queries(pool, asked, answers):
        told = holder.ask(query)
        means = told.total(MOMENTS).mean.tolist() if query.numbers else []
        for pooled in features_of(censuses, query, told, rows):
            if (own := features.get(pooled.name)) is None:
                is_better = True
            elif pooled.kind == "category":
                is_better = len(pooled.categories) > len(own.categories)
            else:  # only if it is centred away from its mean
                is_better = pooled.mean != means[query.numbers.index(pooled.name)]
            if is_better:
                features[pooled.name] = pooled
    return tuple(features[name] for name in censuses if name in features)


def _queries(pool: Pool, asked: Summary, answers: Answers) -> Iterator[tuple[Sites, Summary]]:
    """Ask again for the columns of which a site kept names back, or no site told a range.

    At a small site, a common category looks like an identifier. But if it is one, a person's rows
    may pass for many people. So such a column gets only the names that enough sites share.
    """
    flags = answers.total(IDENTIFIERS)[0] > 0
    is_suspect = dict(zip((*asked.numbers, *asked.categories), flags, strict=True))
    ranges = answers.total(DENSEST)[0] if asked.numbers else ()
    without_range = (name for name, sites in zip(asked.numbers, ranges, strict=True) if not sites)
    numbers = tuple(name for name in without_range if not is_suspect[name])
    told = answers.by_site(CATEGORY_NAMES).values()
    withheld = [name for at, name in enumerate(asked.categories) if any(own[at][1] for own in told)]
    words = tuple(name for name in withheld if not is_suspect[name])
    if numbers or words:
        yield pool.by_person, Summary(numbers, words, asked.min_category)
    if suspects := tuple(name for name in withheld if is_suspect[name]):
        yield pool.by_site, Summary((), suspects, asked.min_category)
