"""What methods declare, and what a subclass or a real site makes of it."""

import pytest

import unskew
from unskew.core import plugins
from unskew.deployment.tasks import tasks_of
from unskew.methods.catalogue import METHODS, find_method
from unskew.runs.privacy.coverage import objection

SOURCE = """
import unskew

@unskew.task
def {name}(site):
    return site.size

class Own(unskew.FedAvg):
    pass
"""


def test_a_privacy_claim_is_not_inherited():
    class Reads(unskew.FedAvg):
        sum_only = False

    class Validates(METHODS["fedprox"]):
        needs_validation = True

    class Claims(Reads):
        epsilon_units = ("site",)

    assert objection(unskew.FedAvg, "site") is None and objection(METHODS["moon"], "row")
    assert objection(Reads, "site") and objection(Validates, "row")
    assert objection(Claims, "site") and objection(Claims, "row")


def test_small_updates_of_any_part_count():
    assert find_method("stratify+finetune").small_updates
    assert not find_method("fedprox+finetune").small_updates


@pytest.mark.parametrize("name", ["fedavg", "glm", "race"])
def test_a_method_has_no_tasks_of_other_methods(name):
    homes = {task.__module__.rpartition(".")[2] for task in tasks_of(METHODS[name]()).values()}
    assert homes and not homes & {"boost", "ckks", "mixtures", "discriminators", "measures"}


def test_a_files_tasks_are_those_that_it_now_declares(tmp_path):
    for name in ("first", "second"):
        (tmp_path / "own.py").write_text(SOURCE.format(name=name))
        with plugins.path_restored():
            kind = plugins.load(f"{tmp_path / 'own.py'}:Own", "method")
        assert tasks_of(kind()).keys() == {"FedAvg.train", f":{name}"}
