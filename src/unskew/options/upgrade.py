"""Turning the configs and summaries of format 1, which earlier releases wrote, into today's.

Format 1 named an edition of the defaults: `defaults = 2`, or nothing for the first release. Here
the edition becomes explicit options, so that no other code knows of it.
"""

from collections.abc import Mapping
from typing import Any

from unskew.options.fields import split_commas
from unskew.options.run import Options
from unskew.options.variants import split_variant

SITE_DIGEST = "data of "  # then a real site's name, in a summary's fingerprints
FORMER_NAMES = {"SavePoint": "Partway"}  # in users' code, whose stored digests must still match
NOT_COMPARED = ""  # in place of a digest


def upgraded_config(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The options that repeat a stored run or comparison, under today's privacy defaults."""
    config = with_defaults(stored, _edition_options(stored))
    config.pop("defaults", None)
    if config.get("secure_aggregation") is False:  # the old default, and not a choice
        del config["secure_aggregation"]
    return config


def upgraded_summary(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A summary whose configs, and whose `inherited` options, let the work go on as it began."""
    config, summary = stored["config"], dict(stored)
    summary["inherited"] = _edition_options(config) | _as_begun(config) | _net_first(stored)
    summary["config"] = _continued(config)
    for key in {"runs", "baselines"} & stored.keys():
        summary[key] = [run | {"config": _continued(run["config"])} for run in stored[key]]
    if "fingerprints" in stored:  # real sites now key their digests, so the old ones never match
        summary["fingerprints"] = {
            role: NOT_COMPARED if role.startswith(SITE_DIGEST) else digest
            for role, digest in stored["fingerprints"].items()
        }
    return summary


def with_defaults(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """`values`, and those of `defaults` that it does not set. Parameters are merged likewise."""
    merged = {**defaults, **values}
    if "param" in defaults:
        merged["param"] = defaults["param"] | Options.of({"param": values.get("param")}).param
    return merged


def _continued(stored: Mapping[str, Any]) -> dict[str, Any]:
    return _as_begun(stored) | upgraded_config(stored)


def _as_begun(stored: Mapping[str, Any]) -> dict[str, Any]:
    """How earlier releases read and protected the rows, as options."""
    options: dict[str, Any] = {"min_cell": 0, "legacy_values": True}
    if stored.get("engine") == "sites" and not stored.get("secure_aggregation"):
        options["secure_aggregation"] = False
    if stored.get("epsilon") or stored.get("epsilons"):
        options["coins_by_position"] = True
    return options


def _net_first(stored: Mapping[str, Any]) -> dict[str, Any]:
    """`auto` and `best` always began with the run's net, as they now do when it is named."""
    configs = [run["config"] for run in stored.get("runs", [stored])]
    models = {config["model"] for config in configs if config.get("method") in ("auto", "best")}
    return {"model": models.pop()} if len(models) == 1 else {}


def _edition_options(stored: Mapping[str, Any]) -> dict[str, Any]:
    """What the first release did unasked, as options."""
    if stored.get("defaults", 1) != 1:
        return {}
    options: dict[str, Any] = {"converge": False, "replay": False, "preload": True}
    if stored.get("init"):
        options["init_schema"] = False
    if stored.get("method") == "fedcollab":
        options["param"] = {"margin": 0.0}
    if "methods" in stored:
        methods = [split_variant(text)[1] for text in split_commas(stored["methods"])]
        options |= {"methods": stored["methods"], "plain_verdicts": True}
        if "folds" not in stored:
            options["folds"] = 1
        if "local" in methods:
            options["baseline"] = "local"
        if "fedcollab" in methods:
            options["param"] = {"fedcollab.margin": 0.0}
    return options
