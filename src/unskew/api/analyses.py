"""`describe` and `estimate`: a paper's Table 1, survival curves and regressions."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple, Unpack

from unskew.analyses.consortium import Consortium
from unskew.analyses.one_place import (
    consortium_in_one_place,
    ignored_sites,
    with_declared_categories,
)
from unskew.analyses.plan import carry_out, check_against, columns_wanted, reading_of
from unskew.analyses.statement import statement_of
from unskew.api.arguments import Arguments, gather
from unskew.api.launch import stoppable
from unskew.api.option_types import DescribeOptions, EstimateOptions
from unskew.api.study_results import DescribeResult, EstimateResult, Provenance, write_analyses
from unskew.core.errors import InputError, unknown
from unskew.core.files import write_atomic
from unskew.core.plugins import path_restored
from unskew.data.checks.fit.one_place import hold_to_codebook
from unskew.data.read_options import Unlabelled
from unskew.data.schema.codebook import Codebook, read_entries
from unskew.options.analyses import DESCRIBE_ONLY, ESTIMATE_ONLY, AnalysisConfig, analysis_config
from unskew.options.files import write_config
from unskew.options.run import Options
from unskew.options.sites import SiteOptions
from unskew.runs.files import folders
from unskew.runs.files.names import CONFIG, STATEMENT, SUMMARY
from unskew.runs.inputs import Inputs
from unskew.runs.privacy.masking import study_rules
from unskew.runs.progress import Progress

OF_THE_CONNECTION = SiteOptions.model_fields.keys() - {"purpose"}
Place = Literal["here", "served", "rehearsed"]


class _Sites(NamedTuple):
    """The sites of a plan. Files in one place have an `account` of how they were read, and `notes`."""

    consortium: Consortium
    reading: Unlabelled
    account: str = ""
    notes: Sequence[str] = ()


def describe(
    config: Any = None, *, quiet: bool = False, **options: Unpack[DescribeOptions]
) -> DescribeResult:
    """Make a paper's Table 1 and, with `time` and `event`, its Kaplan-Meier curves.

    Args:
        config: A .toml file of options, which `options` override. Or the data.
        quiet: Print no progress.
        **options: Those of `unskew describe`.

    Returns:
        The tables, which are also written to a report.

    Example:
        >>> unskew.describe(data="trial.csv", site="hospital", by="arm").table1
    """
    given = _gathered(config, options, "describe", without=ESTIMATE_ONLY)
    settings = analysis_config(given.values | {"describe": True})
    result = analyse(given, settings, "here", Progress(quiet))
    assert isinstance(result, DescribeResult)
    return result


def estimate(
    config: Any = None,
    table: Any = None,
    *,
    quiet: bool = False,
    **options: Unpack[EstimateOptions],
) -> EstimateResult:
    """Fit a regression across sites, for odds ratios, hazard ratios, intervals and p-values.

    Args:
        config: A .toml file of options, which `options` override. Or the formula.
        table: The same as `data`, in the place where statsmodels and R take it.
        quiet: Print no progress.
        **options: Those of `unskew estimate`.

    Returns:
        The estimates, under statsmodels' names. They are also written to a report.

    Example:
        >>> unskew.estimate("died ~ age + sex", data="trial.csv", site="hospital").conf_int()
    """
    if table is not None:
        options["data"] = table
    given = _gathered(config, options, "estimate", without=DESCRIBE_ONLY)
    if "formula" not in given.values:
        raise InputError(
            'Give --formula, as in "died ~ age + sex". For a Cox model, give --time and --event '
            'and only the right side, as in "age + sex".'
        )
    result = analyse(given, analysis_config(given.values), "here", Progress(quiet))
    assert isinstance(result, EstimateResult)
    return result


def _gathered(config: Any, options: Mapping[str, Any], kind: str, without: set[str]) -> Arguments:
    """Gather a command's options. Its config may be a plan for both commands, or for training too."""
    known = {*AnalysisConfig.model_fields, "out", "epsilon"} - without
    if odd := [key for key, value in options.items() if key not in known and value is not None]:
        raise unknown(f"option of {kind}:", odd[0], sorted(known))
    options = {key: value for key, value in options.items() if value is not None}
    if config is not None and (option := _option_meant(config, kind, options)):
        config, options = None, {**options, option: config}
    given = gather(config, options, kind)
    if "data" not in given.values:
        option = "--describe" if kind == "describe" else "--formula"
        raise InputError(
            f"Give --data the sites' files. For real sites, use `unskew serve {option}`."
        )
    unused = {*without, *SiteOptions.model_fields}
    values = {key: value for key, value in given.values.items() if key not in unused}
    return Arguments(values, given.objects, given.out)


def _option_meant(first: Any, kind: str, given: Collection[str]) -> str | None:
    """Say whether a command's first argument is its formula or its data, and not a config file."""
    if not isinstance(first, str | os.PathLike):
        return "data"
    if str(first).lower().endswith(".toml"):
        return None
    options = ("formula", "data") if kind == "estimate" else ("data",)
    return next((option for option in options if option not in given), None)


@path_restored()
def analyse(
    given: Arguments, config: AnalysisConfig, place: Place, progress: Progress
) -> DescribeResult | EstimateResult:
    """Carry out a plan, and write its folder."""
    out = given.out
    codebook = read_entries(Path(config.schema), needs_scales=False) if config.schema else None
    reading = reading_of(config, columns_wanted(config), codebook)
    _check_free(out, config.mailbox)
    with _connected(config, reading, codebook, given, place, progress) as sites:
        consortium, reading, account, notes = sites
        findings = carry_out(config, consortium, reading, codebook)
        settings = config.model_dump(exclude_unset=True, exclude=OF_THE_CONNECTION)
        record = Provenance(
            cost=consortium.cost,
            rules=consortium.rules,
            is_simulated=consortium.is_simulated,
            sites=consortium.names,
            options=settings,
            reading=account,
            notes=[*notes, *findings.notes],
        )
        with folders.claimed(out):
            _check_free(out, config.mailbox)
            write_config(out / CONFIG, settings)
            statement = statement_of(
                consortium.releases, record.rules, record.sites, record.is_simulated
            )
            write_atomic(out / STATEMENT, statement)
            return write_analyses(out, findings.description, findings.estimates, record)


@contextmanager
def _connected(
    config: AnalysisConfig,
    reading: Unlabelled,
    codebook: Codebook | None,
    given: Arguments,
    place: Place,
    progress: Progress,
) -> Iterator[_Sites]:
    """Read the files in one place, or wait for the real sites."""
    options = Options.of(config.model_dump(include={*Options.model_fields}, exclude_unset=True))
    if place == "here":
        dataset = Inputs(options, given.objects).read(reading)
        progress.say(dataset.description)
        doubts = hold_to_codebook(dataset, codebook, config.where or "") if codebook else []
        for note in (*dataset.notes, *doubts):  # they may quote a cell, and stay out of the report
            progress.warn(note)
        consortium = consortium_in_one_place(dataset, study_rules(options, sites=0))
        reading = with_declared_categories(reading, dataset)
        yield _Sites(consortium, reading, dataset.description, ignored_sites(config, dataset))
        return
    from unskew.deployment.coordinator.analyses import real_sites

    if codebook is not None:  # before any site is asked to approve it
        check_against(codebook, config, reading)
    out, is_rehearsal = given.out, place == "rehearsed"
    with (
        stoppable(out) as stop,
        real_sites(config, options, reading, out, progress, stop, is_rehearsal) as consortium,
    ):
        yield _Sites(consortium, reading)


def _check_free(out: Path, mailbox: str | None) -> None:
    """Refuse a folder with other work. An analysis that was cut off while writing may start again."""
    if mailbox and folders.has_journal(out):
        return
    if (out / SUMMARY).exists():
        raise InputError(f"{out} already holds results. Choose a new or empty --out.")
    if not ((out / CONFIG).exists() and (out / STATEMENT).exists()):
        folders.earlier_work(out, "analysis")
