"""What secure aggregation or `--min-cell` cannot protect, and so is refused before training."""

from unskew.core.errors import InputError
from unskew.experiment.options.run import Options
from unskew.federation.method import Method

FEWEST_SITES = 3


def check_method(options: Options, kind: type[Method], label: str) -> None:
    """Refuse masks for a method that declares that it reads single replies."""
    if options.secure_aggregation and kind.needs_only_sums() is False:
        raise InputError(
            f"{label} reads single sites' replies, which --secure-aggregation hides. Choose a "
            "method that needs only sums, such as fedavg or scaffold."
        )


def resolved_options(options: Options, kind: type[Method], sites: int) -> dict[str, bool]:
    """Whether a run at real sites is masked, where the user left that open."""
    if options.engine != "sites":
        return {}
    return {"secure_aggregation": bool(options.secure_aggregation)}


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
