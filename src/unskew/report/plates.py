"""Which figures a partition gets, and their captions. It imports Matplotlib, which is slow."""

from collections.abc import Iterator
from dataclasses import dataclass

from matplotlib.figure import Figure

from unskew.report import curves, gain_plots, maps
from unskew.report.drawing import inline
from unskew.report.findings import Findings

MOST_LINES = 130  # of sites and methods together, for a panel a method


@dataclass(frozen=True)
class Plate:
    name: str
    caption: str
    figure: Figure

    @property
    def svg(self) -> str:
        return inline(self.figure)


def plates(found: Findings) -> dict[str, list[Plate]]:
    """By the part of the report that they belong to."""
    parts = {"training": _training, "sites": _sites, "skew": _skew, "collaboration": _collaboration}
    return {part: list(draw(found)) for part, draw in parts.items()}


def _training(found: Findings) -> Iterator[Plate]:
    if not (lines := curves.read_curves(found)):
        return
    means = " Lines are means over the seeds, and any bands their range." * (len(found.seeds) > 1)
    caption = f"Test accuracy against rounds, traffic and computation.{means}"
    yield Plate("accuracy", caption, curves.accuracy_curves(lines))
    if sum(line.role == "federated" for line in lines) > curves.MOST_COLOURED:
        caption = "Each method over the course of its run, with the others in grey."
        yield Plate("accuracy-by-method", caption, curves.each_method(lines))


def _sites(found: Findings) -> Iterator[Plate]:
    if found.featured is None:
        return
    verdicts, sites = found.verdicts, len(found.example.sites)
    key = "with its 95% interval: green helps, orange hurts, grey is unclear."
    if sites <= 25 and sites * len(verdicts) <= MOST_LINES:
        yield Plate("gains", f"Each site's gain, {key}", gain_plots.gains_by_site(verdicts))
        return
    caption = f"Each site's gain from {found.featured} over training alone, {key}"
    if sites <= 25:
        figure = gain_plots.gains_by_site({found.featured: verdicts[found.featured]})
    else:
        figure = gain_plots.gains_in_order(verdicts[found.featured])
    yield Plate("gains", caption, figure)
    caption = "How many sites each method helps or hurts."
    yield Plate("verdicts", caption, gain_plots.verdict_counts(verdicts))


def _skew(found: Findings) -> Iterator[Plate]:
    run = found.example
    caption = f"Each site's training rows by class, under seed {run.seed}."
    if len(run.open_sites) < len(run.sites):
        caption += " Sites that keep their label counts to themselves are left out."
    if run.open_sites:
        yield Plate("labels", caption, maps.label_map(run))


def _collaboration(found: Findings) -> Iterator[Plate]:
    firsts = [found.started[runs[0].folder] for runs in found.reported.values() if runs]
    if mixing := [run for run in firsts if run.collaboration]:
        caption = "A row holds the weight of each site in that row's model, in the first split."
        yield Plate("collaboration", caption, maps.collaboration_maps(mixing))
