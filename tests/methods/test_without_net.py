"""`glm` and `boost` never build the run's net, while `auto` and `best` train it."""

import json

import pytest

import unskew
from tests.helpers import clients
from tests.privacy.in_process import Study
from unskew.comparison.pool import pool_places
from unskew.core.errors import InputError
from unskew.methods.glm import Glm
from unskew.options.run import RunConfig
from unskew.runs.inputs import MODEL_LAYERS, Inputs
from unskew.runs.resolve import resolve_run
from unskew.runs.simulation import SimulatedSites

SOURCE = """
def unbuildable(shape, classes):
    raise RuntimeError("the model function was called")
"""
SIZES = [150, 150, 150]
PARAMS = {"glm": {}, "boost": {"trees": 2}}


@pytest.fixture
def model(tmp_path):
    (tmp_path / "own.py").write_text(SOURCE)
    return f"{tmp_path / 'own.py'}:unbuildable"


def simulate(method, model, folder, **options):
    data, param = clients(SIZES, shape=(4,)), PARAMS.get(method, {})
    return unskew.run(
        data=data, method=method, param=param, model=model, out=folder, quiet=True, **options
    )


@pytest.mark.parametrize("engine", ["auto", "serial"])
@pytest.mark.parametrize("method", PARAMS)
def test_a_simulation_never_calls_the_model_function(method, engine, model, tmp_path):
    assert simulate(method, model, tmp_path / "out", engine=engine).summary.status == "finished"


@pytest.mark.parametrize("method", PARAMS)
def test_no_real_party_calls_the_model_function(method, model, tmp_path):
    study = Study(tmp_path, SIZES, model=[model])
    result = study.serve(method=method, param=PARAMS[method], model=model)
    assert result.summary.status == "finished"


@pytest.mark.parametrize("method", ["auto", "best", "fedavg"])
def test_other_methods_build_the_net(method, model, tmp_path):
    with pytest.raises(InputError, match="the model function was called"):
        simulate(method, model, tmp_path / "out")


def test_a_folder_that_records_the_unused_nets_layers_holds_the_same_run(model, tmp_path):
    first = simulate("glm", model, tmp_path / "out")
    path = tmp_path / "out" / "summary.json"
    stored = json.loads(path.read_text())
    stored["fingerprints"][MODEL_LAYERS] = "0" * 16
    path.write_text(json.dumps(stored))
    assert simulate("glm", model, tmp_path / "out").summary.test == first.summary.test


def test_a_fit_without_a_net_is_refused(tmp_path):
    class Fits(Glm):
        def start(self, fed):
            return fed.ask(self.train, fed.sites)

        @unskew.task
        def train(self, site):
            yield unskew.Fit(site.initial)

    with pytest.raises(InputError, match="has no net to fit"):
        simulate(Fits, None, tmp_path / "out")


def test_a_comparison_without_a_net_may_share_the_cores(model):
    options = RunConfig.of({"model": model, "method": "glm", "workers": 2, "device": "cpu"})
    inputs = Inputs(options, {})
    config = resolve_run(options, inputs)
    assert pool_places(config, 2, SimulatedSites(inputs)) == [None, None]
