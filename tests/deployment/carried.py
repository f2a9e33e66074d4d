"""A study by files in one process. Each command starts afresh, from what is on disk."""

import io
import json
import shutil
from contextlib import redirect_stderr
from typing import Any, NamedTuple

import typer

from tests.analyses.trial import CODEBOOK, trial
from unskew.api.serve import serve
from unskew.certificates.changes import CertificateChanges, certify
from unskew.cli.app import AWAITING, explained
from unskew.deployment.site_process.join import join
from unskew.executors.hardware import threads_restored
from unskew.options.sites import JoinOptions

PLAN = {"formula": "pressure ~ age + treated"}


class Outcome(NamedTuple):
    status: int
    said: str
    result: Any = None


def outcome_of(command, *arguments, **options):
    """Run a command as the command line would."""
    with redirect_stderr(io.StringIO()) as said, threads_restored():
        try:
            with explained():
                result = command(*arguments, **options)
        except typer.Exit as stop:
            return Outcome(stop.exit_code, said.getvalue())
    return Outcome(0, said.getvalue(), result)


class Consortium:
    """Sites with a file each, and a coordinator. Unless it is `shared`, each has its own mailbox."""

    def __init__(self, folder, table=None, codebook=CODEBOOK, shared=True, **plan):
        table = trial() if table is None else table
        self.folder, self.names, self.shared = folder, sorted(set(table.site)), shared
        self.mailbox, self.out, self.certs = folder / "mailbox", folder / "out", folder / "certs"
        certify(CertificateChanges(self.names, [], [], [], []), self.certs, 365)
        for name in self.names:
            table[table.site == name].drop(columns="site").to_csv(
                folder / f"{name}.csv", index=False
            )
        self.plan = plan or dict(PLAN)
        if codebook:
            (folder / "codebook.toml").write_text(codebook)
            self.plan["schema"] = folder / "codebook.toml"

    def serve(self, command=serve, **options):
        place = {"certs": self.certs / "server", "mailbox": self.mailbox, "out": self.out}
        return outcome_of(command, **place | self.plan | options)

    def join(self, name, **options):
        own = {
            "mailbox": str(self.inbox(name).parent),
            "certs": str(self.certs / name),
            "state": str(self.state(name)),
            "data": [str(self.folder / f"{name}.csv")],
            "workers": 1,
            "device": "cpu",
            "yes": True,
        }
        return outcome_of(join, JoinOptions.of(own | options))

    def state(self, name):
        return self.folder / f"{name}-state"

    def inbox(self, name):
        return (self.mailbox if self.shared else self.folder / f"{name}-mailbox") / name

    def file(self, name, kind):
        (path,) = (self.mailbox / name).glob(f"*-{kind}.unskew")
        return path

    def answer_all(self, names=None):
        for name in names or self.names:
            if not self.shared:
                shutil.copytree(self.mailbox / name, self.inbox(name), dirs_exist_ok=True)
            assert (joined := self.join(name)).status == 0, joined.said
            if not self.shared:
                shutil.copytree(self.inbox(name), self.mailbox / name, dirs_exist_ok=True)

    def advance(self, exchanges):
        """Complete so many exchanges, and have the next one's requests written."""
        for _ in range(exchanges):
            assert (served := self.serve()).status == AWAITING, served.said
            self.answer_all()
        return self.serve()

    def finish(self, **options):
        """Carry files until the end. `exchanges` then has how often answers were awaited."""
        self.exchanges = 0
        while (served := self.serve(**options)).status == AWAITING:
            self.exchanges += 1
            assert self.exchanges < 60, served.said
            self.answer_all()
        assert served.status == 0, served.said
        self.answer_all()
        return served.result

    def released(self, name):
        """What the site's log says that it worked out and let leave, in order."""
        lines = map(json.loads, (self.state(name) / "audit.jsonl").read_text().splitlines())
        return [(line["request"], line["releases"]) for line in lines if line["releases"]]

    def figures(self):
        return (self.out / "coefficients.csv").read_text()


def contents(*folders):
    return {p: p.read_bytes() for folder in folders for p in folder.rglob("*") if p.is_file()}
