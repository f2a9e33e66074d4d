import os
import threading
from pathlib import Path
from typing import Annotated, Any

import typer
from filelock import FileLock

from unskew.cli.app import ConfigFile, Out, Quiet, app, conclude, explained
from unskew.cli.flags import with_flags
from unskew.core import extras
from unskew.core.errors import InputError
from unskew.options.analyses import AnalysisOptions
from unskew.options.compare import CompareConfig
from unskew.options.fields import Scope, split_commas
from unskew.options.files import read_site_options
from unskew.options.sites import ONLY_SERVED, JoinOptions

PANEL = "Real sites"
_NOT_SERVED = {"methods", "engine", "scheduler"}

Method = Annotated[
    str | None, typer.Option(metavar="NAME|FILE.py:CLASS", help="Train this one method.")
]
Methods = Annotated[
    str | None,
    typer.Option(metavar="A,B", help="Compare these. Default: a short list, with verdicts."),
]
Diagnose = Annotated[bool, typer.Option("--diagnose", help="Measure the skew, and train nothing.")]
Measures = Annotated[
    str | None, typer.Option(metavar="A,B", help="With --diagnose: trained measures to add.")
]


def prepare_for_sites(command: str) -> None:
    extras.require("sites", f"unskew {command}")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # we explain each failure ourselves


def _add_study_command(name: str, about: str, without: set[str]) -> None:
    @app.command(name, help=about, rich_help_panel=PANEL)
    @with_flags(CompareConfig, _NOT_SERVED | without, also=AnalysisOptions)
    def study(
        config: ConfigFile = None,
        method: Method = None,
        methods: Methods = None,
        diagnose: Diagnose = False,
        measures: Measures = None,
        out: Out = None,
        quiet: Quiet = False,
        **options: Any,
    ) -> None:
        with explained():
            prepare_for_sites(name)
            from unskew.api import serve

            options |= {"method": method, "methods": methods, "measures": measures}
            launch = {"serve": serve.serve, "rehearse": serve.rehearse}[name]
            conclude(launch(config, diagnose=diagnose, out=out, quiet=quiet, **options))


_add_study_command(
    "serve",
    "Coordinate real sites. It has no data.",
    {*CompareConfig.within(Scope.SIMULATION | Scope.HARDWARE)},
)
_add_study_command(
    "rehearse",
    "Play a simulated study out with a coordinator and site processes on this machine.",
    ONLY_SERVED,
)


@app.command(rich_help_panel=PANEL)
@with_flags(JoinOptions, {"site", "normalize", "address"})
def join(
    where: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[HOST:PORT] [SITE.toml]",
            help="The coordinator, and a TOML file of this site's options. Flags override it.",
            show_default=False,
        ),
    ] = None,
    simulated: Annotated[str | None, typer.Option(hidden=True)] = None,
    while_locked: Annotated[str | None, typer.Option(hidden=True)] = None,
    **options: Any,
) -> None:
    """Be one site: approve a plan, and answer by connection or by files. It only ever dials out."""
    if while_locked:
        threading.Thread(target=_exit_once_free, args=[while_locked], daemon=True).start()
    with explained():
        prepare_for_sites("join")
        from unskew.deployment.site_process.join import join

        for folder in join(_site_options(where or [], options), simulated):
            print(folder)


def _site_options(arguments: list[str], flags: dict[str, Any]) -> JoinOptions:
    files = [word for word in arguments if word.lower().endswith(".toml")]
    addresses = [word for word in arguments if word not in files]
    if len(files) > 1 or len(addresses) > 1:
        raise InputError(
            "Give at most one address and one file of this site's options. Put --plan before a "
            "plan, and --data before the data."
        )
    address = {"address": addresses[0]} if addresses else {}
    return read_site_options(files[0] if files else None, flags | address)


@app.command(rich_help_panel=PANEL)
def certs(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder of the bundles.")],
    sites: Annotated[str, typer.Option(metavar="A,B", help="Add a bundle for each.")] = "",
    host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A name or address that sites dial. Default: loopback."),
    ] = None,
    request: Annotated[
        str,
        typer.Option(metavar="NAME", help="At a site: make its own key, and a request to sign."),
    ] = "",
    sign: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Certify a site's request.")
    ] = None,
    renew: Annotated[str, typer.Option(metavar="A,B", help="Sites, or server.")] = "",
    revoke: Annotated[str, typer.Option(metavar="A,B", help="Shut these sites out.")] = "",
    days: Annotated[int, typer.Option(min=1, max=3650, help="How long certificates last.")] = 365,
) -> None:
    """Make, sign, renew and revoke the certificates of a coordinator and its sites."""
    with explained():
        prepare_for_sites("certs")
        from unskew.certificates.changes import CertificateChanges, certify, request_certificate

        hosts = split_commas(host or [])
        renewed, revoked = split_commas(renew), split_commas(revoke)
        changes = CertificateChanges(split_commas(sites), hosts, sign or [], renewed, revoked)
        if request and any(vars(changes).values()):
            raise InputError("--request is run at a site, and the rest at the authority. Do one.")
        try:
            done = request_certificate(request, out) if request else certify(changes, out, days)
        except OSError as error:
            raise InputError(f"Could not write in {out}: {error}. Choose another --out.") from None
        print("\n".join(done))


def _exit_once_free(lock: str) -> None:
    """A rehearsal's sites must not outlive it, even if it is killed."""
    # Not a read of standard input: on Windows, a library that loads would wait for that to end.
    FileLock(lock).acquire(poll_interval=0.2)
    os._exit(0)
