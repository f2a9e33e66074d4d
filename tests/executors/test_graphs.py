"""The executor for CUDA: on a CPU with imitated graphs, or with UNSKEW_TEST_DEVICE=cuda on a GPU."""

import gc
from itertools import count

import numpy as np
import pytest
import torch
from torch import nn

from tests import nets
from tests.executors import fake_graphs
from tests.executors.fake_graphs import Graph, Watcher
from tests.helpers import DEVICE, assert_same_weights, clients
from unskew.executors import journal
from unskew.executors.graphs.capture import capture
from unskew.executors.graphs.capture_check import NotCapturable, check_capturable
from unskew.executors.graphs.executor import NO_GRAPH, STACKED_GRAPH, STREAM_GRAPHS, GraphExecutor
from unskew.executors.graphs.job import GraphJob
from unskew.methods.fedavg import FedAvg

imitated = pytest.mark.skipif(DEVICE == "cuda", reason="it looks inside the imitated graphs")
real = pytest.mark.skipif(DEVICE != "cuda", reason="only CUDA itself can show it")

# Unequal clients, with a one-row tail and a one-row client, and a rate that changes every round.
OPTIONS = {
    "data": clients([17, 28, 4, 12, 1]),
    "rounds": 3,
    "epochs": 2,
    "batch_size": 8,
    "per_round": 3,
    "lr": 0.05,
    "lr_decay": 0.7,
    "momentum": 0.9,
    "weight_decay": 1e-3,
}


@pytest.fixture(autouse=True)
def _graphs(monkeypatch):
    if DEVICE != "cuda":
        fake_graphs.install(monkeypatch)


def dense(shape, classes):
    layers = nn.Linear(64, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Dropout(0.3), nn.Linear(6, classes)
    return nn.Sequential(nn.Flatten(), *layers).double()


def plans(result):
    return {plan for rule, plan in result.summary.plans.items() if rule.endswith("on CUDA")}


def slow_notes(result):
    return [note for note in result.summary.notes if "CUDA graph" in note]


def beside_serial(run, **options):
    found, reference = (run(**OPTIONS | options, engine=engine) for engine in ("auto", "serial"))
    assert reference.status == "finished"
    assert_same_weights(found, reference, 1e-9)
    assert found.cost == reference.cost
    losses = [[line["train_loss"] for line in result.metrics] for result in (found, reference)]
    assert losses[0] == pytest.approx(losses[1])
    return found


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (dense, {"method": "fedprox", "augment": True}),
        (dense, {"method": "scaffold", "optimizer": "adam", "momentum": 0, "lr": 0.01}),
        (dense, {"method": "fedsol"}),
        (dense, {"method": "fedlc", "optimizer": "adamw", "momentum": 0, "lr": 0.01}),
        (dense, {"method": "ditto"}),
        (nets.batch_norm_doubles, {"method": "feddyn"}),
        (nets.batch_norm_doubles, {"method": "fedntd", "augment": True}),
        (nets.batch_norm_doubles, {"method": "local"}),
        (nets.batch_norm_doubles, {"method": "fedpage", "momentum": 0, "weight_decay": 0}),
    ],
    ids=lambda value: getattr(value, "__name__", None) or value["method"],
)
def test_graphs_give_the_references_weights(model, options, run):
    found = beside_serial(run, model=model, **options)
    assert plans(found) == {STACKED_GRAPH if model is dense else STREAM_GRAPHS}
    assert not slow_notes(found)


@pytest.mark.parametrize("model", [dense, nets.batch_norm_doubles])
def test_more_fits_than_lanes_or_streams_take_turns(model, run, monkeypatch):
    monkeypatch.setattr(GraphExecutor, "_room", lambda self, spec: 2)
    assert not slow_notes(beside_serial(run, model=model, per_round=5, rounds=1))


@imitated
@pytest.mark.parametrize("model", [dense, nets.batch_norm_doubles])
def test_a_job_never_meets_the_host_and_graphs_do_not_pile_up(model, run, monkeypatch):
    """The run's own check of a step is not trusted here."""
    seen, made, advance = set(), [], GraphJob.advance

    def watched(job, runner):
        made.append(Graph.made)
        with Watcher(lambda func, *_: seen.add(func.overloadpacket.__name__)):
            advance(job, runner)

    monkeypatch.setattr(GraphJob, "advance", watched)
    run(**OPTIONS | {"model": model, "method": "fedprox", "per_round": 5})
    assert {"native_batch_norm_backward", "index_select", "bernoulli_"} <= seen
    assert not seen & {"_local_scalar_dense", "equal", "lift_fresh", "nonzero", "masked_select"}
    assert made[len(made) // 3] == made[-1] < Graph.replays / 3
    gc.collect()
    assert not Graph.alive


FAULTS = {
    "reads a tensor's values": lambda step: 1 + 0 * step.y.sum().item(),
    "values in Python": lambda step: 1 + 0 * sum(step.y.tolist()),
    "from values on the host": lambda step: step.x.new_tensor([0.5, 0.5]).sum(),
    "depends on the values": lambda step: 1 + 0 * step.y[step.y > 0].sum(),
    "other random numbers": lambda step: (
        1 + 0 * torch.rand((), generator=torch.Generator(step.x.device), device=step.x.device)
    ),
    "change their form": lambda step: setattr(step, "carry", step.y.sum()) or 1,
}


def scaled_by(scale):
    class Scaled(FedAvg):
        def direction(self, step):
            return step.gradient() * scale(step)

    return Scaled


def test_a_step_that_does_something_else_each_time_is_not_captured():
    calls, device = count(), torch.device(DEVICE)
    with pytest.raises(NotCapturable, match="something else each time"):
        check_capturable(lambda: torch.ones(2 + next(calls), device=device).mean(), device)


def test_graphs_follow_a_value_that_changes_between_rounds(run):
    rounds = [0]
    method = scaled_by(lambda step: 1 / (1 + rounds[0] % 2))
    options = {"rounds": 2, "callback": lambda end: rounds.__setitem__(0, end.round)}
    found = beside_serial(run, model=dense, method=method, **options)
    assert NO_GRAPH not in plans(found) and not slow_notes(found)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_rule_that_no_graph_can_hold_trains_without_one_and_says_why(fault, run):
    options = {"method": scaled_by(FAULTS[fault]), "rounds": 1}
    found = beside_serial(run, model=nets.batch_norm_doubles, **options)
    assert plans(found) == {NO_GRAPH}
    assert [fault in note for note in slow_notes(found)] == [True]


class ReadsShortBatches(FedAvg):
    def direction(self, step):
        return step.gradient() * (step.y.max().item() if len(step.y) == 4 else 1)


def test_a_fault_at_one_batch_size_is_found_too(run):
    found = beside_serial(run, model=dense, method=ReadsShortBatches, per_round=5, rounds=1)
    assert slow_notes(found)


@imitated
@pytest.mark.parametrize("good_graphs", [0, 1])
@pytest.mark.parametrize("fault", ["error", "result"])
def test_a_capture_that_fails_or_computes_wrongly_is_not_used(fault, good_graphs, run, monkeypatch):
    replay = Graph.replay

    def broken(graph):
        if Graph.made > good_graphs:
            if fault == "error":
                raise RuntimeError("operation not permitted when stream is capturing")
            graph.operations = [op for op in graph.operations if "addcmul_" not in str(op[0])]
        replay(graph)

    monkeypatch.setattr(Graph, "replay", broken)
    found = beside_serial(run, model=dense, rounds=1)
    assert plans(found) == {STACKED_GRAPH if good_graphs else NO_GRAPH}
    assert ("not permitted" if fault == "error" else "another result") in slow_notes(found)[0]


@imitated
def test_a_capture_has_its_own_workspace_and_lets_go_of_its_pool_if_it_fails(monkeypatch):
    events, pool = [], object()
    monkeypatch.setattr(torch._C, "_cuda_clearCublasWorkspaces", lambda: events.append("cleared"))
    monkeypatch.setattr(torch._C, "_cuda_endAllocateToPool", lambda _, ended: events.append(ended))

    def refused():
        events.append("collecting" if gc.isenabled() else "step")
        raise RuntimeError("operation not permitted when stream is capturing")

    with pytest.raises(RuntimeError, match="not permitted"):
        capture(refused, torch.cuda.Stream(), pool)
    assert events == ["cleared", "step", pool, "cleared"]
    assert gc.isenabled()


@real
def test_a_graph_outlives_another_of_its_stream():
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        x = torch.randn(
            32768, 64, device=DEVICE
        )  # a long inner side, so cuBLAS needs its workspace
        expected = x.T @ x
        found = torch.empty_like(expected)
        kept, dropped = (capture(lambda: found.copy_(x.T @ x), stream, None) for _ in range(2))
        del dropped
        torch.cuda.empty_cache()
        bystanders = [torch.ones(2**23, device=DEVICE) for _ in range(8)]
        kept.replay()
        assert torch.equal(found, expected)
        assert all(bool((tensor == 1).all()) for tensor in bystanders)


@real
def test_training_goes_on_after_cuda_refuses_a_capture(run):
    waiting = scaled_by(lambda step: torch.cuda.current_stream().synchronize() or 1)
    found = beside_serial(run, model=dense, method=waiting, rounds=1)
    assert plans(found) == {NO_GRAPH} and "captur" in slow_notes(found)[0]
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    assert torch.rand(8, device=DEVICE).std() > 0
    assert plans(beside_serial(run, model=dense, rounds=1)) == {STACKED_GRAPH}


@real
@pytest.mark.parametrize("model", [dense, nets.batch_norm_doubles])
def test_ordinary_operations_can_be_asked_for(model, run):
    assert not plans(beside_serial(run, model=model, replay=False))


def test_a_static_step_that_departs_from_the_plain_one_is_not_used(run, monkeypatch):
    monkeypatch.setattr("unskew.executors.graphs.inputs.Masks.draw", lambda *_: None)
    assert "another result" in slow_notes(beside_serial(run, model=dense, rounds=1))[0]


def test_a_lazy_data_set_trains_without_a_graph(run):
    class Rows(torch.utils.data.Dataset):
        def __len__(self):
            return 40

        def __getitem__(self, row):
            return np.full((1, 8, 8), row / 40, np.float32), row % 2

    found = run(data=Rows(), model=dense, clients=2, partition="iid", rounds=1)
    assert "a batch at a time" in slow_notes(found)[0]


@pytest.mark.parametrize("model", [dense, nets.batch_norm_doubles])
def test_augmented_batches_reach_their_steps_across_windows(model, run, monkeypatch):
    monkeypatch.setattr("unskew.executors.graphs.job.WINDOW_STEPS", 3)
    assert not slow_notes(beside_serial(run, model=model, augment=True, per_round=5, rounds=1))


@pytest.mark.parametrize("augment", [False, True])
@pytest.mark.parametrize("model", [dense, nets.batch_norm_doubles])
def test_a_run_that_stops_in_the_middle_of_a_fit_resumes_to_the_same_bits(
    model, augment, run, monkeypatch, tmp_path
):
    options = OPTIONS | {"model": model, "method": "scaffold", "rounds": 2, "augment": augment}
    whole = run(**options)
    monkeypatch.setattr(journal, "SLICE_SECONDS", 0)
    monkeypatch.setattr(journal, "INTERVAL_SECONDS", 0)
    monkeypatch.setattr(journal, "WORK_PER_SAVING", 0)
    run_slice, restore, slices, restored = journal.Journal.run_slice, GraphJob.restore, count(), []

    def crashing(self, entry, runner):
        if self._segment[0] == 1 and next(slices) == 3:
            raise SystemError
        run_slice(self, entry, runner)

    monkeypatch.setattr(journal.Journal, "run_slice", crashing)
    monkeypatch.setattr(GraphJob, "restore", lambda *both: restored.append(restore(*both)))
    with pytest.raises(SystemError):
        run(**options, out=tmp_path / "stopped")
    assert_same_weights(run(**options, out=tmp_path / "stopped"), whole)
    assert restored
