"""Trying a site's data on a plan without a study: all that `join` checks, and then its reading."""

from dataclasses import replace
from pathlib import Path

from unskew.core import extras
from unskew.core.errors import InputError
from unskew.core.notes import distinct
from unskew.data.checks.fit.findings import Finding, Kind
from unskew.data.dataset import Dataset
from unskew.data.readers.sources import Source, site_names
from unskew.data.schema.public import check_rows
from unskew.data.splits.holdout_options import Holdout
from unskew.deployment.plans.expectations import FaultyPlan
from unskew.deployment.plans.scope import Scope
from unskew.deployment.site_process.file_check import FileCheck, check_file, is_private, own_file
from unskew.deployment.site_process.own_file import data_options
from unskew.deployment.site_process.site_data import OwnData
from unskew.options.sites import JoinOptions
from unskew.queries.base import DataSpec


def dry_run(scope: Scope, name: str, options: JoinOptions) -> FileCheck:
    """Check the data of the site `name`. What would stop its reading is a problem like any other."""
    found, file = FileCheck(), own_file(name, options)
    rows = OwnData(name, data_options(options), options.classes, options.min_cell, secret=b"")
    codebook = scope.schema if is_private(scope) else None
    try:
        found = check_file(scope, file, options)
        if found.problems:
            return found
        dataset = rows.split(
            DataSpec(scope.reading, Holdout(test_fraction=0), codebook=codebook)
        ).dataset
        notes = distinct([*found.notes, *dataset.notes])
        found = replace(found, rows=found.rows or len(dataset.train), notes=notes)
        if dataset.form != "table":
            _check_other_data(scope, dataset)
    except FaultyPlan:
        raise
    except InputError as error:
        refusal = Finding("", Kind.UNREADABLE, found.rows, str(error))
        return replace(found, findings=[*found.findings, refusal])
    return found


def _check_other_data(scope: Scope, dataset: Dataset) -> None:
    """Refuse images or arrays if the plan needs a table, or does not list their classes."""
    if scope.columns is not None or scope.plan.kind == "analyses":
        raise InputError(f"The plan needs a table, and {dataset.name} is none. Correct --data.")
    if scope.schema is not None:
        list(check_rows(scope.schema, dataset))


def site_name(options: JoinOptions) -> str:
    """Return the name in the site's certificate or, while it has none, that of its data file."""
    if options.certs is not None and any(Path(options.certs).glob("cert.pem")):
        extras.require("sites", "Reading the site's name from --certs, in place of --name,")
        from unskew.certificates.bundle import CERTIFICATE, name_of, read_certificate

        return name_of(read_certificate(Path(options.certs) / CERTIFICATE))
    (data,) = data_options(options).data
    return site_names([Source(data, data)])[0]
