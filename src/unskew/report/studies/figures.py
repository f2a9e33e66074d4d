"""Which figures a study gets, and their captions. It imports Matplotlib, which is slow."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from matplotlib.figure import Figure

from unskew.analyses.describe.results import ALL, Description
from unskew.analyses.estimate.results import Estimates
from unskew.report.canvas import saved, svg_element
from unskew.report.studies import describe_plots
from unskew.report.studies.effect_plots import forest_plot, spline_plot
from unskew.report.studies.effects import effects_of
from unskew.report.studies.model_words import effect_name, has_ratios
from unskew.report.studies.participants import exclusions
from unskew.report.studies.splines import spline_terms
from unskew.report.studies.study import Study
from unskew.report.studies.survival_table import log_rank_sentences, shown_curves
from unskew.runs.files.folders import file_names


@dataclass(frozen=True)
class SavedFigure:
    """A figure's `files` by their endings, and the `stem` of their paths in the study's folder."""

    stem: str
    caption: str
    files: Mapping[str, bytes]

    @property
    def svg(self) -> str:
        return svg_element(self.files["svg"])


def study_figures(study: Study) -> dict[str, list[SavedFigure]]:
    """Return the figures by the part of the report that they belong to."""
    description, estimates = study.description, study.estimates
    min_cell = study.record.rules.min_cell
    return {
        "flow": list(_flow(study)),
        "missing": list(_missing(description, min_cell)) if description else [],
        "survival": list(_survival(description, min_cell)) if description else [],
        "splines": list(_splines(estimates)) if estimates else [],
        "forests": list(_forests(estimates)) if estimates else [],
    }


def _saved(name: str, caption: str, figure: Figure) -> SavedFigure:
    files = {kind: saved(figure, kind) for kind in ("svg", "pdf")}
    return SavedFigure(f"figures/{name}", caption, files)


def _flow(study: Study) -> Iterator[SavedFigure]:
    if exclusions(study.flow):
        caption = "Flow of participants"
        caption += " into the regression" if study.description and study.estimates else ""
        caption += ". Each is counted under the first reason that applies."
        yield _saved("flow", caption, describe_plots.flow_diagram(study.flow, study.record))


def _missing(description: Description, min_cell: int) -> Iterator[SavedFigure]:
    complete = {row.column for row in description.rows} - {
        row.column for row in description.rows if row.group == ALL and row.missing != 0
    }
    cells = [cell for cell in description.missing_by_site if cell.column not in complete]
    if not any(cell.share for cell in cells):
        return
    caption = "The share of each site's values that are missing. White is none"
    if any(cell.share is None for cell in cells):
        caption += f", and grey is withheld by the rule on counts below {min_cell}"
    caption += "." + (" Columns without missing values are left out." if complete else "")
    yield _saved("missing", caption, describe_plots.missing_map(cells))


def _survival(description: Description, min_cell: int) -> Iterator[SavedFigure]:
    if not (description.survival and any(c.steps[1:] for c in shown_curves(description))):
        return
    caption = "Kaplan-Meier estimates with 95% confidence bands."
    if describe_plots.has_many_curves(description):
        caption = (
            "Kaplan-Meier estimate for all participants with its 95% confidence band, over those of "
            f"each {f'level of {description.by}' if description.by else 'site'} in grey, "
            "whose steps are joined by straight lines."
        )
    figure = describe_plots.kaplan_meier(description)
    caption += " The vertical axis does not start at 0." if figure.axes[0].get_ylim()[0] else ""
    caption += (
        " A step's events may have come at any time since the step before." if min_cell > 1 else ""
    )
    sentences = [caption, *log_rank_sentences(description.survival), description.survival.grid]
    yield _saved("survival", " ".join(sentences), figure)


def _splines(estimates: Estimates) -> Iterator[SavedFigure]:
    terms, effect = spline_terms(estimates), effect_name(estimates)
    stems = file_names([term.spline.argument.text for term in terms.values()])
    interacting = {f for own in estimates.design.term_factors.values() if own[1:] for f in own}
    for (name, term), stem in zip(terms.items(), stems, strict=True):
        caption = (
            f"{effect} for each value of {term.spline.argument.text} against "
            f"{term.value_text(term.reference)}, with its 95% confidence band. The dots are the "
            "table's rows."
        )
        if name in interacting:
            caption += (
                " It holds where the interaction's other factors are at their reference, or 0."
            )
        figure = spline_plot(term, estimates.fitted, effect, as_ratio=has_ratios(estimates))
        yield _saved(f"spline-{stem}", caption, figure)


def _forests(estimates: Estimates) -> Iterator[SavedFigure]:
    if (by_site := estimates.by_site) is None:
        return
    effects = [effect for effect in effects_of(estimates) if effect.is_readable]
    for effect, stem in zip(effects, file_names([e.name for e in effects]), strict=True):
        if not (sites := [site for site in by_site.estimates if site.term == effect.name]):
            continue
        pooled = by_site.heterogeneity.get(effect.name)
        figure = forest_plot(
            sites, pooled, effect.title, effect_name(estimates), as_ratio=has_ratios(estimates)
        )
        caption = f"{effect.title}: each site's own estimate, with its 95% confidence interval."
        if pooled:
            caption += (
                " Larger squares have more weight, the diamond is the random-effects mean, and p is "
                "for heterogeneity."
            )
        if len(sites) < len(estimates.sites):
            caption += f" Of the {len(estimates.sites):,} sites, {len(sites):,} gave an estimate."
        yield _saved(f"forest-{stem}", caption, figure)
