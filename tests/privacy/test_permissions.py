"""Only their owner can read a site's state and anyone's keys."""

import os
import shutil
import subprocess

import pytest

from unskew.certificates.bundle import Bundle
from unskew.certificates.changes import CertificateChanges, certify, request_certificate
from unskew.core.errors import InputError
from unskew.deployment.site_process.state_folder import open_state_folder

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    assert os.umask(before) == 0o022


def modes(folder):
    paths = (path for path in (folder, *folder.rglob("*")) if not path.is_symlink())
    return {(path.is_dir(), path.stat().st_mode & 0o777) for path in paths}


def opened_up(folder):
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)
    return folder


PRIVATE = {(True, 0o700), (False, 0o600)}


def test_a_state_folder_is_private_while_in_use_also_if_it_existed(tmp_path):
    (folder := tmp_path / "state").mkdir()
    (outside := tmp_path / "outside").write_text("")
    for run in ("first", "second"):
        with open_state_folder(opened_up(folder), "a") as state:
            state.run(run).mkdir(parents=True)
            (state.run(run) / "predictions.csv").write_text("")
            assert modes(folder) == PRIVATE
            (state.run(run) / "link").symlink_to(outside)
        assert outside.stat().st_mode & 0o777 == 0o644


def test_sites_in_one_process_may_close_in_any_order(tmp_path):
    first, second = (open_state_folder(tmp_path / name, name) for name in "ab")
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    (tmp_path / "b" / "late").write_text("")
    assert modes(tmp_path / "b") == PRIVATE
    second.__exit__(None, None, None)


def test_key_folders_are_private_also_if_they_existed(tmp_path):
    (tmp_path / "certs").mkdir()
    (tmp_path / "own" / "b").mkdir(parents=True)
    request_certificate("b", tmp_path / "own")
    request = tmp_path / "own" / "b" / "request.pem"
    for sites, requests in ((["a"], []), ([], [request])):
        certify(CertificateChanges(sites, [], requests, [], []), tmp_path / "certs", 1)
    assert modes(tmp_path / "certs") == modes(request.parent) == PRIVATE


@pytest.mark.parametrize("party", ["a", "server", ""], ids=["site", "coordinator", "authority"])
def test_a_copied_key_is_refused_with_one_command_that_mends_it(tmp_path, party):
    certify(CertificateChanges(["a"], [], [], [], []), tmp_path / "certs", 1)
    copy = opened_up(shutil.copytree(tmp_path / "certs" / party, tmp_path / "my copy"))

    def use():
        if party:
            return Bundle.read(copy, for_server=party == "server")
        return certify(CertificateChanges([], ["localhost"], [], [], []), copy, 1)

    with pytest.raises(InputError, match="Other users .* private key") as refusal:
        use()
    subprocess.run(str(refusal.value).partition("Run: ")[2], shell=True, check=True)
    assert use()
