"""A simulated study played out by real processes on loopback, with certificates of its own."""

import secrets
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from filelock import FileLock

from unskew.certificates.authority import SERVER, Authority
from unskew.core import plugins
from unskew.core.errors import InputError
from unskew.core.stop import StopRequest
from unskew.data.read_options import LAYOUT
from unskew.data.readers.sources import Source, site_names
from unskew.data.splits.partitions.spec import parse
from unskew.deployment.coordinator.connect import connected
from unskew.deployment.coordinator.link import Link
from unskew.deployment.plans.plan import DIAGNOSE, Plan
from unskew.deployment.site_process.studies import studies_in
from unskew.options.data import DataOptions
from unskew.options.files import IN_MEMORY, write_config
from unskew.options.run import Options, RunConfig
from unskew.options.sites import SiteOptions
from unskew.queries.catalogue import ANALYSES
from unskew.runs.inputs import Inputs, label_of
from unskew.runs.progress import Progress
from unskew.runs.simulation import SimulatedSites
from unskew.transport.base import SiteFailed
from unskew.transport.grpc.transport import GrpcTransport

PARTING_SECONDS = 3
MOST_SITES = 64  # each is a process with its own copy of PyTorch


class Rehearsal:
    """The site processes of a study whose results go to `out`.

    A folder beside that gets the certificates, and each site's state and log.

    Args:
        options: The study's.
        names: The sites'.
        simulated: Whether they take their share of a simulation, and not a file each.
        accepted: What their operators would name in `--accept`.
        code: The references to a user's own model, first, and methods.
    """

    def __init__(
        self,
        options: Options,
        out: Path,
        names: list[str],
        *,
        simulated: bool,
        accepted: Sequence[str],
        code: Sequence[str] = (),
    ) -> None:
        if len(names) > MOST_SITES:
            raise InputError(f"A rehearsal starts up to {MOST_SITES} sites. Lower --clients.")
        self.names, self.simulated, self._accepted = names, simulated, accepted
        self._files = _files_by_site(options)
        self._options, self._folder = options, out.with_name(f"{out.name}-sites")
        self._own_code = [
            word
            for flag, name in zip(["--model"] + ["--method"] * len(code), code, strict=False)
            if plugins.is_reference(name)
            for word in (flag, name)
        ]
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        # The sites exit once it is free, and the system frees it however this process ends.
        self._lock = FileLock(self._folder / f".{secrets.token_hex(4)}.lock")

    @classmethod
    def of_runs(
        cls, options: Options, inputs: Inputs, runs: Sequence[RunConfig], out: Path
    ) -> Self:
        code = [options.model or "", *dict.fromkeys(run.method for run in runs)]
        _check_in_files([*options.data, *code])
        sites, local = SimulatedSites(inputs), {"engine": "auto"}
        splits = {run.partition: RunConfig.of(run.model_dump() | local) for run in runs}
        names, *others = (sites.prepare(run).info.names for run in splits.values())
        if any(other != names for other in others):
            raise InputError("These partitions have different clients. Rehearse one at a time.")
        natural = all(str(parse(text or "")) == "natural" for text in splits)
        has_own_files = natural and sorted(_files_by_site(options)) == names and not options.test
        parts = (part for run in runs for part in plugins.parts_of(run.method))
        accepted = [*dict.fromkeys(map(label_of, parts)), DIAGNOSE]
        return cls(options, out, names, simulated=not has_own_files, accepted=accepted, code=code)

    @classmethod
    def of_analyses(cls, options: Options, out: Path) -> Self:
        _check_in_files(options.data)
        if options.site is not None or "data" not in options.given():
            raise InputError(
                "To rehearse describe or estimate, give --data one file for each site, and no --site."
            )
        names = sorted(_files_by_site(options))
        return cls(options, out, names, simulated=False, accepted=list(ANALYSES))

    @contextmanager
    def running(
        self, options: SiteOptions, plan: Plan, stop: StopRequest, progress: Progress
    ) -> Iterator[Link]:
        """Start the sites, and give the link to them."""
        own = options.model_dump(include={"min_sites", "timeout", "max_message"})
        place = SiteOptions.of(own | {"certs": str(self._certify()), "listen": "127.0.0.1:0"})
        reached = connected(place, plan, None, stop, progress, self.watch, self.names)
        with closing(self), reached as link:
            assert isinstance(link.transport, GrpcTransport)
            self.start(link.transport.server.address)
            started = datetime.now(UTC)
            try:
                yield link
            except SiteFailed as error:
                raise InputError(self._reason_since(started) or str(error)) from None

    def _reason_since(self, started: datetime) -> str | None:
        """Return in full why a site stopped. Here its operator is the user."""
        for name in self.names:
            for study in studies_in(self._folder / "states" / name):
                last = study.record.events[-1] if study.record and study.record.events else None
                if last and last.status == "stopped" and last.time >= started:
                    log = self._folder / f"{name}.log"
                    return f"The site {name} stopped. {last.detail} Its log is {log}."
        return None

    def _certify(self) -> Path:
        """Make the certificates, and return the coordinator's bundle."""
        authority = Authority(self._folder / "certs")
        authority.add_server(["127.0.0.1"])
        authority.add_sites([name for name in self.names if name not in authority.roster.sites])
        return self._folder / "certs" / SERVER

    def start(self, address: str) -> None:
        given = self._options.given()
        reading = {key: given[key] for key in DataOptions.model_fields if key in given}
        write_config(self._folder / "data.toml", reading)
        self._lock.acquire()
        for name in self.names:
            with (self._folder / f"{name}.log").open("ab") as log:
                self._processes[name] = subprocess.Popen(
                    self._command(name, address),
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )

    def watch(self) -> None:
        for name, process in self._processes.items():
            if process.poll() is not None:
                log = self._folder / f"{name}.log"
                last = (log.read_text(errors="replace").strip().splitlines() or [""])[-1]
                raise InputError(f"The site {name} ended. {last} Its log is {log}.")

    def _command(self, name: str, address: str) -> list[str]:
        folder, options, cores = self._folder, self._options, self._options.workers or 1
        rows = (
            ["--simulated", folder / "data.toml"]
            if self.simulated
            else ["--data", self._files[name]]
        )
        words = [
            *(sys.executable, "-m", "unskew", "join", address, "--yes", *rows, *self._own_code),
            *("--certs", folder / "certs" / name, "--state", folder / "states" / name),
            *("--workers", cores, "--device", self._options.device),
            *("--while-locked", self._lock.lock_file),
            *("--min-category", options.min_category, "--accept", ",".join(self._accepted)),
        ]
        # A partition's clients are never refused for being small.
        words += ["--min-cell", 0 if self.simulated else options.min_cell]
        if self.simulated or options.min_cell < 2:
            words += ["--min-update", 0]
        if options.secure_aggregation and not options.results_by_site:
            words.append("--require-secure-aggregation")
        # Only a site's own --categorical vouches for a column that looks like an identifier.
        for key in () if self.simulated else (*LAYOUT, "categorical"):
            if value := getattr(options, key):
                words += [f"--{key}", ",".join(value) if isinstance(value, list) else value]
        return list(map(str, words))

    def close(self) -> None:
        deadline = time.monotonic() + PARTING_SECONDS
        for process in self._processes.values():
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(deadline - time.monotonic(), 0))
            process.kill()
            process.wait()
        self._lock.release()
        Path(self._lock.lock_file).unlink(missing_ok=True)


def _files_by_site(options: Options) -> dict[str, str]:
    names = site_names([Source(path, path) for path in options.data])
    return dict(zip(names, options.data, strict=True))


def _check_in_files(names: Sequence[str]) -> None:
    if any(name.startswith(IN_MEMORY) for name in names):
        raise InputError("A rehearsal's sites read files. Name the data and code by path.")
