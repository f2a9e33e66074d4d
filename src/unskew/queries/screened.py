"""An analysis's first exchange, in which nobody knows yet whether enough people are selected.

If the criteria left one person, the masked totals of counts would spell out that person's row. So
a site that has only a few, in all or in a group, adds large random numbers to its counts. The
totals are then useless, and the exchange is repeated once the flow has shown that it is safe.
Sending zeros would not do: the two totals would differ by that site's few people.
"""

from dataclasses import replace

import numpy as np
import optree

from unskew.core.tree import NAMESPACE, Tree, record
from unskew.data.splits.holdout import SiteSplit
from unskew.learners.rare import is_rare
from unskew.privacy import entropy
from unskew.privacy.cells import Pooled
from unskew.queries.base import Computed
from unskew.queries.selection import FLOW, Flow
from unskew.queries.together import Together


@record
class Screened(Together):
    """Each `Flow` among its queries screens those after it, up to the next `Flow`.

    The flow's answer tells how many sites scrambled their counts.
    """

    def _parts(self, site: SiteSplit) -> list[Computed]:
        parts, has_few = Together._parts(self, site), False
        for query, computed in zip(self.queries, parts, strict=True):
            if isinstance(query, Flow):
                flow = computed[FLOW]
                assert isinstance(flow, Pooled)
                people = np.append(flow.value.groups[1], flow.value.people[-1])
                if has_few := site.is_real and bool(is_rare(people, query.enough).any()):
                    computed[FLOW] = replace(flow, value=replace(flow.value, scrambled=1))
            elif has_few:
                for release, cells in computed.items():
                    if isinstance(cells, Pooled):
                        computed[release] = replace(cells, value=_scrambled(cells.value))
        return parts


def _scrambled(sums: Tree) -> Tree:
    """Add a secret number below 2⁴⁸ to each count."""

    def scramble(part: Tree) -> Tree:
        if np.asarray(part).dtype.kind != "i":
            return part
        noise = (entropy.uniform(np.size(part)) * 2**48).astype(np.int64).reshape(np.shape(part))
        return part + (noise if isinstance(part, np.ndarray) else int(noise))

    return optree.tree_map(scramble, sums, namespace=NAMESPACE)
