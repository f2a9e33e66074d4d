"""An export that does not predict as `predict` does is refused, and nothing is written."""

import sys
from dataclasses import replace

import numpy as np
import pytest
from torch import nn
from typer.testing import CliRunner

import unskew
from tests.learners.tables import TREES, study
from unskew.cli.main import app
from unskew.exporting import onnx_categories, onnx_model, onnx_trees, splits, xgboost_model

WRITERS = {"onnx": onnx_trees, "xgboost": xgboost_model}
BROKEN_NODES = {
    "cut": lambda node: replace(node, cut=float(np.nextafter(np.float32(node.cut), np.inf))),
    "missing": lambda node: replace(node, missing_left=True),
    "category": lambda node: replace(node, right_codes=node.right_codes and node.right_codes[:1]),
    "leaf": lambda node: replace(node, value=1.01 * node.value),
}


@pytest.fixture(scope="module")
def trees(tmp_path_factory):
    """The folder of a run of `boost`."""
    options = {"out": tmp_path_factory.mktemp("trees"), "quiet": True, "workers": 1}
    return unskew.run(**study("two"), **TREES, **options, threshold=0.3).folder


def assert_refused(predictor, kind, folder, message):
    with pytest.raises(unskew.InputError, match=f"{message}.* Nothing was written"):
        predictor.export(folder / "new" / {"onnx": "m.onnx", "xgboost": "m.json"}[kind], kind)
    assert not (folder / "new").exists()


def change_nodes(monkeypatch, kind, change):
    def changed(*arguments):
        trees = splits.trees_of(*arguments)
        return [(margin, list(map(change, nodes))) for margin, nodes in trees]

    pytest.importorskip("xgboost")
    monkeypatch.setattr(WRITERS[kind], "trees_of", changed)


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("fault", BROKEN_NODES)
def test_trees_that_are_written_a_little_wrongly(fault, kind, trees, tmp_path, monkeypatch):
    change_nodes(monkeypatch, kind, BROKEN_NODES[fault])
    assert_refused(unskew.load(trees), kind, tmp_path, "differs from predict by up to")


def test_a_file_that_does_not_load(trees, tmp_path, monkeypatch):
    def emptied(node):
        return replace(node, right_codes=node.right_codes and [])

    change_nodes(monkeypatch, "xgboost", emptied)
    assert_refused(unskew.load(trees), "xgboost", tmp_path, "xgboost cannot load")


def test_a_misread_spelling_is_named(trees, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_categories, "SPACE", "_")
    assert_refused(unskew.load(trees), "onnx", tmp_path, "as where '(ward|code)' is '  ")


def test_right_probabilities_with_a_wrong_threshold(trees, tmp_path, monkeypatch):
    predict = onnx_model._predict

    def without_threshold(graph, trained, outputs):
        predict(graph, replace(trained, threshold=None), outputs)

    monkeypatch.setattr(onnx_model, "_predict", without_threshold)
    assert_refused(unskew.load(trees), "onnx", tmp_path, "differs from predict in its prediction")


@pytest.mark.parametrize(("kind", "package"), [("onnx", "onnxruntime"), ("xgboost", "xgboost")])
def test_the_card_and_the_command_say_whether_it_was_checked(kind, package, trees, monkeypatch):
    def export():
        result = CliRunner().invoke(app, ["export", str(trees), "--model", kind])
        return result.stderr, (trees / result.stdout.split()[1]).read_text()

    version = pytest.importorskip(package).__version__
    said, card = export()
    assert not said and f"was run in {package} {version}" in card
    monkeypatch.setitem(sys.modules, package, None)
    said, card = export()
    unchecked = f"not checked against unskew predict, as {package} is not installed"
    assert unchecked in said and unchecked in card and "was run in" not in card


class Counting(nn.Linear):
    def forward(self, x):
        return super().forward((x.reshape(len(x), -1) % 7).float())


class OddAlone(nn.Linear):
    def forward(self, x):
        return super().forward(x if x.shape[0] > 1 else -x)


class HalfFrozen(nn.Linear):
    def __init__(self, inputs, classes):
        super().__init__(inputs, classes)
        self.base = nn.Linear(inputs, inputs).bfloat16().requires_grad_(False)

    def forward(self, x):
        return super().forward(self.base(x.to(self.base.weight.dtype)).float())


def trained_net(kind, run, x):
    def factory(shape, classes):
        return kind(shape[0], classes)

    data = x, np.arange(40) % 2
    result = run(data=data, model=factory, clients=2, rounds=1, engine="serial")
    return unskew.load(result.folder, model=factory)


def test_a_net_that_counts_its_rows_and_reads_the_last_digits_of_large_numbers(run):
    onnxruntime = pytest.importorskip("onnxruntime")
    x = 3 * 10**9 + np.arange(80).reshape(40, 2)
    predictor = trained_net(Counting, run, x)
    found = onnxruntime.InferenceSession(predictor.export()[0]).run(["probabilities"], {"x": x})
    assert found[0] == pytest.approx(predictor.predict_proba(x), abs=1e-5)


@pytest.mark.parametrize(
    ("kind", "message"), [(OddAlone, "1 of a batch of 1 "), (HalfFrozen, "onnxruntime cannot load")]
)
def test_a_net_that_onnxruntime_runs_otherwise_or_not_at_all(kind, message, run, tmp_path):
    x = np.random.default_rng(0).normal(size=(40, 4)).astype(np.float32)
    assert_refused(trained_net(kind, run, x), "onnx", tmp_path, message)
