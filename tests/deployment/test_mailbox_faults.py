"""Whatever befalls a study's files or its parties, its result stays, and nothing leaves twice."""

import shutil
from collections import Counter
from pathlib import Path

import pytest
import torch

from tests.analyses.trial import trial
from tests.deployment.carried import Consortium, contents
from unskew.certificates.bundle import Bundle
from unskew.core.codec import decode, encode
from unskew.deployment.site_process.audit import AuditLog
from unskew.transport.mailbox.sealed import read_sealed, seal

DAMAGE = {
    "emptied": lambda raw: b"",
    "cut in its header": lambda raw: raw[:300],
    "cut in its content": lambda raw: raw[:-9],
    "altered in its header": lambda raw: raw.replace(b'"exchange":2', b'"exchange":3'),
    "altered in its content": lambda raw: raw[:-1] + bytes([raw[-1] ^ 1]),
}


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    (study := Consortium(tmp_path_factory.mktemp("undisturbed"))).finish()
    return study


@pytest.fixture
def study(tmp_path, undisturbed):
    """A study whose second requests are written. After the test it must end as if undisturbed."""
    (study := Consortium(tmp_path)).advance(1)
    yield study
    study.finish()
    assert_same(study, undisturbed)


def assert_same(study, undisturbed):
    assert study.figures() == undisturbed.figures()
    for name in study.names:
        assert study.released(name) == undisturbed.released(name)


def test_a_damaged_request_is_named_and_written_anew(study):
    request = study.file("a", "request")
    for damage in DAMAGE.values():
        request.write_bytes(damage(request.read_bytes()))
        joined = study.join("a")
        assert joined.status == 2 and f"{request} is " in joined.said
        assert list(request.parent.iterdir()) == [request]
        served = study.serve()
        assert served.status == 75 and f"{request} was damaged" in served.said
    request.unlink()
    assert study.serve().status == 75 and request.exists()


def test_a_damaged_answer_is_named_and_given_again(study):
    study.answer_all()
    answer = study.file("a", "answer")
    for damage in DAMAGE.values():
        answer.write_bytes(damage(answer.read_bytes()))
        served = study.serve()
        assert served.status == 75 and f"{answer} is " in served.said
        assert "Exchange 2: waiting for a since" in served.said and answer.exists()
        assert study.join("a").status == 0
    answer.with_name("first try").write_bytes(answer.read_bytes()[:-9])
    assert (
        "first try is cut short: its last 9 bytes are missing. It is not needed"
        in study.serve().said
    )


def test_a_misdelivered_file_is_named_and_changes_nothing(study):
    stray = study.file("a", "request").rename(study.mailbox / "b" / "scan.pdf")
    study.file("b", "request").unlink()
    joined = study.join("b")
    assert joined.status == 2 and f"{stray} is the request of exchange 2 for a" in joined.said
    assert f"{stray} is the request" in study.serve().said
    stray.unlink()
    study.answer_all()
    for wrong_folder in (study.mailbox / "b", study.mailbox):
        answer = study.file("a", "answer")
        stray = answer.rename(wrong_folder / "x (1)")
        served = study.serve()
        assert f"{stray} is the answer of a to exchange 2" in served.said
        assert "Exchange 2: waiting for a since" in served.said
        stray.rename(answer)
    answer.rename(answer.with_name("x (1)"))


def test_repeated_and_late_files_are_named_and_change_nothing(study):
    request = study.file("a", "request")
    shutil.copy(request, copy := request.with_name("z (1)"))
    assert f"{copy} is a copy" in study.join("a").said
    before = contents(study.mailbox)
    assert "was answered before" in study.join("a").said and contents(study.mailbox) == before
    study.advance(1)
    study.answer_all("a")
    for name in study.names:
        assert len(study.released(name)) == (3 if name == "a" else 2)
    for kind, party in (("request", lambda: study.join("a")), ("answer", study.serve)):
        (path,) = (path for path in before if path.match(f"a/*{kind}*"))
        path.write_bytes(before[path])
        outcome = party()
        assert outcome.status in (0, 75) and f"{path} is the {kind} " in outcome.said
        assert not path.exists()


def test_a_site_answers_no_second_request_under_one_number(study):
    study.answer_all("a")
    server = Bundle.read(study.certs / "server", for_server=True)
    site = Bundle.read(study.certs / "a", for_server=False)
    first = read_sealed(study.file("a", "request"), site.authority)
    letter = decode(first.open(site))
    other = encode(type(letter)(**vars(letter) | {"message": letter.message + b" "}))
    first.path.write_bytes(seal(other, first.address, server, site.key.public_key()))
    joined = study.join("a")
    assert joined.status == 2 and f"{first.path} is a second, different request" in joined.said


def test_a_site_that_could_not_answer_answers_anew(study):
    data = study.folder / "b.csv"
    whole = data.read_text()
    data.write_text("Dear Dr Secret,\n")
    assert study.join("b").status == 2
    study.answer_all("a")
    for _ in range(2):
        served = study.serve()
        assert served.status == 2 and "The site b stopped" in served.said
        assert "waiting for b, c since" in served.said and "Secret" not in served.said
    failure = contents(study.mailbox / "b")
    data.write_text(whole)
    study.answer_all("b")
    for path, raw in failure.items():
        path.write_bytes(raw)
    assert "Exchange 2: waiting for c since" in study.serve().said


def test_whole_folders_may_be_copied_over_and_over(tmp_path, undisturbed):
    study, carried = Consortium(tmp_path, shared=False), {}
    while study.serve().status == 75:
        for path, raw in carried.items():
            path.write_bytes(raw)
        study.answer_all()
        carried |= contents(study.mailbox)
    assert_same(study, undisturbed)


class Killed(BaseException):
    pass


class Killer:
    """Kills a command before each step that it has not been killed at: a write or a deletion."""

    def __init__(self, monkeypatch, sparing=()):
        self._sparing = sparing
        self.steps, self._command, self._is_dead = set(), None, False
        for owner, name in ((Path, "replace"), (Path, "unlink"), (AuditLog, "append")):
            monkeypatch.setattr(owner, name, self._guarded(name, getattr(owner, name)))

    def run(self, label, command):
        """Run a command again and again, until it gets through."""
        while True:
            self._command, self._counts, self._is_dead = label, Counter(), False
            try:
                return command()
            except Killed:
                pass
            finally:
                self._command = None

    def _guarded(self, action, method):
        def guarded(subject, *arguments, **options):
            path = Path(getattr(subject, "path", subject))
            if self._command and path.exists():
                # A site's process may draw a new name for a folder, but not for a file.
                self._counts[place := (action, path.name)] += 1
                step = self._command, place, self._counts[place]
                is_spared = any(suffix in path.name for suffix in self._sparing)
                if not (self._is_dead or is_spared or step in self.steps):
                    self.steps.add(step)
                    self._is_dead = True
                if self._is_dead:  # so that no clean-up gets to the disk either
                    raise Killed
            return method(subject, *arguments, **options)

        return guarded


def killed_at_every_step(study, killer, in_each_exchange):
    """Kill the coordinator and one site, and return the number of exchanges."""
    for exchanges in range(30):
        stage = exchanges if in_each_exchange else None
        served = killer.run(("serve", stage), study.serve)
        assert killer.run(("join", stage), lambda: study.join("a")).status == 0
        study.answer_all("bc")
        if served.status != 75:
            break
    assert served.status == 0, served.said
    assert min(Counter(command for (command, _), *_ in killer.steps).values()) >= 10
    assert not [*study.out.rglob("*.sealed*"), *study.mailbox.rglob("*.unskew")]
    return exchanges


def test_either_party_may_be_killed_at_every_step(tmp_path, undisturbed, monkeypatch):
    study = Consortium(tmp_path)
    assert killed_at_every_step(study, Killer(monkeypatch), True) == undisturbed.exchanges
    assert_same(study, undisturbed)


@pytest.mark.slow
def test_a_run_survives_kills_and_checkpoints(tmp_path, monkeypatch):
    monkeypatch.setattr("unskew.api.launch.publish", lambda folder: None)
    plan = {"label": "died", "method": "scaffold", "rounds": 2, "model": "logreg", "codebook": None}
    for folder in "12":
        (tmp_path / folder).mkdir()
    calm = Consortium(tmp_path / "1", trial(150), **plan)
    study = Consortium(tmp_path / "2", trial(150), checkpoint_every=1, **plan)
    expected = calm.finish()
    killer = Killer(monkeypatch, sparing=(".unskew", ".sealed"))  # as in any other study
    assert killed_at_every_step(study, killer, False) == calm.exchanges
    result = study.serve().result
    assert all(map(torch.equal, result.state_dict().values(), expected.state_dict().values()))
    assert result.summary.notes == expected.summary.notes
    assert study.released("a") == calm.released("a")
