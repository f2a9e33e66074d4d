"""The first query for a schema: what kind of data does the site hold, and which classes?"""

from dataclasses import replace

from unskew.core.input_parts import InputPart
from unskew.core.tree import record
from unskew.data.dataset import Form
from unskew.data.lazy import parts_of
from unskew.data.splits.holdout import SiteSplit
from unskew.data.table import Table
from unskew.outcomes.base import OutcomeKind
from unskew.privacy.cells import Names, Public, Tally
from unskew.privacy.releases import Release
from unskew.queries.base import Answers, Computed, RowsQuery


@record
class Layout:
    """The form of a site's data. `columns` are its inputs, and `headers` all that its file has."""

    form: Form
    outcome: OutcomeKind
    rows: int
    classes: tuple[str, ...] = ()  # where they are public, and do not come from the rows
    shape: tuple[int, ...] = ()
    dtype: str = "float32"
    columns: tuple[str, ...] = ()
    headers: tuple[str, ...] = ()
    headed: bool = True
    other_headers: tuple[str, ...] = ()
    resizable: bool = False  # images that can be read again at another shape
    counts_from_zero: bool = True  # whether a LIBSVM file has the index 0
    parts: tuple[InputPart, ...] = ()


LAYOUT = Release(
    "layout",
    "Its number of rows to train on or analyse, and its columns' names or its inputs' shape",
    Public,
    Layout,
)
CLASS_NAMES = Release(
    "class names",
    "The names of the classes that enough people share",
    Names,
    list[tuple[list[str], bool]],
)


@record
class Outline(RowsQuery[Answers]):
    """With a codebook, `wanted` lists its columns, and the site tells nothing of its rows."""

    wanted: tuple[str, ...] | None = None

    releases = LAYOUT, CLASS_NAMES

    def compute(self, site: SiteSplit) -> Computed:
        dataset = site.dataset
        if self.wanted is not None:
            return {LAYOUT: Public(self._within_codebook(site))}
        computed: Computed = {LAYOUT: Public(_layout(site))}
        if dataset.classes and not site.public_classes:
            tally = Tally.of(dataset.classes, dataset.train.y[site.train], site.people)
            computed[CLASS_NAMES] = Names([tally], fewest=0)
        return computed

    def _within_codebook(self, site: SiteSplit) -> Layout:
        layout, x = replace(_layout(site), classes=()), site.dataset.train.x
        if isinstance(x, Table):
            held = tuple(filter(x.has, self.wanted or ()))
            return Layout(layout.form, layout.outcome, layout.rows, columns=held)
        if layout.form == "libsvm":  # whose width is a value in some row
            return replace(layout, shape=(1,), counts_from_zero=True)
        return layout


def _layout(site: SiteSplit) -> Layout:
    dataset, x = site.dataset, site.dataset.train.x
    layout = Layout(dataset.form, dataset.outcome_kind, len(site.train), (*site.public_classes,))
    if isinstance(x, Table):
        headers = (
            f"column {number}" if header in site.hidden_columns else header
            for number, header in enumerate(x.headers, 1)
        )
        return replace(
            layout,
            columns=tuple(x.columns),
            headers=tuple(headers),
            headed=x.headed,
            other_headers=x.other_headers,
        )
    return replace(
        layout,
        shape=tuple(x.shape[1:]),
        dtype=x.dtype.name,
        resizable=dataset.reshaped is not None,
        counts_from_zero=dataset.form != "libsvm" or bool((x[site.train].indices == 0).any()),
        parts=parts_of(x),
    )
