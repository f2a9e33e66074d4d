"""Which protections a study asks for, and what masks cannot protect and so is refused."""

from unskew.core.errors import InputError
from unskew.federation.method import Method
from unskew.options.run import Options
from unskew.privacy.protections import FEWEST_MASKED_SITES, Protections


def study_rules(options: Options, sites: int) -> Protections:
    """Return what a study asks of its sites, before they add their own terms."""
    can_mask = sites >= FEWEST_MASKED_SITES and not options.min_sites
    by_site = options.results_by_site
    return Protections(
        min_cell=options.min_cell,
        masks=can_mask if options.secure_aggregation is None else options.secure_aggregation,
        keeps_results=bool(options.secure_aggregation) if by_site is None else not by_site,
        noise=options.epsilon is not None,
    )


def masks_by_default(options: Options, method: Method, sites: int) -> bool:
    """Tell whether real sites would mask this run's sums, where the user left that open."""
    allowed = method.needs_only_sums() and not method.prefers_single_replies
    is_open = options.secure_aggregation is None and sites >= FEWEST_MASKED_SITES
    return bool(is_open and allowed and not partial_participation(options, sites))


def resolved_options(options: Options, method: Method, sites: int) -> dict[str, bool]:
    """Settle the default masks of a run at real sites, so that it resumes as it began."""
    if options.engine != "sites" or not masks_by_default(options, method, sites):
        return {}
    return {"secure_aggregation": True, "results_by_site": options.results_by_site is not False}


def check_method(options: Options, kind: type[Method], label: str) -> None:
    """Refuse masks for a method that declares that it reads single replies."""
    if options.secure_aggregation and kind.needs_only_sums() is False:
        raise InputError(
            f"{label} reads single sites' replies, which --secure-aggregation hides. Choose a "
            "method that needs only sums, such as fedavg or scaffold."
        )


def check_cohort(options: Options, sites: int) -> None:
    """Refuse masks among too few `sites` with rows, or where some may sit a round out."""
    if not options.secure_aggregation:
        return
    if sites < FEWEST_MASKED_SITES:
        raise InputError(
            f"--secure-aggregation needs {FEWEST_MASKED_SITES} or more sites with rows, not {sites}: "
            "with two, each could subtract its own part from the sum. Add sites, or drop the option."
        )
    if flag := partial_participation(options, sites):
        raise InputError(
            "Secure aggregation needs every site in every sum, since sums over changing sets can "
            f"be solved for single sites. Drop {flag}, or begin anew with --no-secure-aggregation."
        )


def partial_participation(options: Options, sites: int) -> str | None:
    """Name the option under which some sites may sit a round out, if there is one."""
    partial = {
        "--min-sites": options.min_sites,
        "--schedule": options.schedule,
        "--sampler": options.sampler,
        "--per-round": (options.per_round or sites) < sites,
    }
    return next(filter(partial.get, partial), None)
