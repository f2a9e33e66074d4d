"""A real site runs the tasks that a method takes from other files, and no others."""

import pkgutil
import sys
from importlib import import_module

import pytest

from tests.privacy.in_process import Study
from unskew import skew
from unskew.deployment.tasks import tasks_in
from unskew.skew.diagnosis.tasks import TASK_MODULES

HELPERS = """
import unskew

@unskew.task
def count(site):
    return site.size
"""
METHOD = """
import unskew
{imports}

class Counting(unskew.FedAvg):
    {declaration}

    def start(self, fed):
        fed.note(f"{{fed.sum({task}, fed.sites)}} rows")
        return fed.initial
"""


@pytest.mark.parametrize(
    ("imports", "declaration", "task"),
    [
        ("from counting_tasks import count", "", "count"),
        ("import counting_tasks", "task_modules = (counting_tasks,)", "counting_tasks.count"),
    ],
)
def test_a_method_asks_for_a_task_from_another_file(imports, declaration, task, tmp_path):
    (tmp_path / "counting_tasks.py").write_text(HELPERS)
    source = METHOD.format(imports=imports, declaration=declaration, task=task)
    (tmp_path / "own.py").write_text(source)
    method = f"{tmp_path / 'own.py'}:Counting"
    try:
        study = Study(tmp_path, [50, 50], names="ab", method=[method])
        summary = study.serve(method=method, rounds=1).summary
    finally:
        sys.modules.pop("counting_tasks", None)
    assert f"{sum(site.n_train for site in summary.sites)} rows" in summary.notes


def test_a_diagnosis_declares_every_task_of_its_package():
    names = [module.name for module in pkgutil.walk_packages(skew.__path__, "unskew.skew.")]
    assert tasks_in(TASK_MODULES) == tasks_in(map(import_module, names))
