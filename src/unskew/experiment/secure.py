"""What secure aggregation or `--min-cell` cannot protect, and so is refused before training."""

from unskew.core.errors import InputError
from unskew.experiment.options.run import Options
from unskew.federation.method import Method

FEWEST_SITES = 3


def check_method(options: Options, kind: type[Method], label: str) -> None:
    if options.secure_aggregation and not kind.needs_only_sums():
        built_in = kind.__module__.startswith("unskew.")
        fix = (
            "Choose a method that needs only sums, such as fedavg or scaffold."
            if built_in or "+" in label
            else "Use fed.mean or fed.sum in place of fed.ask. If the tasks that it asks for "
            "return None, set sum_only = True."
        )
        raise InputError(
            f"{label} reads single sites' replies, which --secure-aggregation hides. {fix}"
        )


def min_cell_fault(kind: type[Method] | None, secure: bool) -> str | None:
    """Why a site with `--min-cell` refuses a method or, for None, the diagnosis."""
    if kind is not None and kind.suits_min_cell(secure):
        return None
    fix = "Add --secure-aggregation" if kind and kind.suits_min_cell(True) else "Leave it out"
    return f"sends counts from which --min-cell cannot withhold the small ones. {fix}."


def check_cohort(options: Options, sites: int) -> None:
    """`sites` counts those that have rows."""
    if not options.secure_aggregation:
        return
    if sites < FEWEST_SITES:
        raise InputError(
            f"--secure-aggregation needs {FEWEST_SITES} or more sites with rows, not {sites}: with "
            "two, each could subtract its own part from the sum. Add sites, or drop the option."
        )
    partial = {
        "--min-sites": options.min_sites,
        "--schedule": options.schedule,
        "--sampler": options.sampler,
        "--per-round": (options.per_round or sites) < sites,
    }
    for flag in filter(partial.get, partial):
        raise InputError(
            "--secure-aggregation needs every site in every sum, since sums over changing sets "
            f"can be solved for single sites. Drop {flag}."
        )
