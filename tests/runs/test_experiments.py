import shutil
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file

import unskew
from tests.helpers import assert_same_weights, clients
from unskew import InputError
from unskew.methods.fedprox import FedProx

DATA = clients([40, 40, 40, 40], shape=(6,), test_rows=200)


@pytest.fixture
def study(compare):
    return lambda **options: compare(**{"data": DATA, "model": "logreg"} | options)


@pytest.mark.parametrize("length", [{"rounds": 6}, {"rounds": None, "budget_gradients": 1000}])
def test_the_last_rounds_are_averaged_unless_the_model_follows_them(study, length):
    options = {"methods": "fedavg,finetune", "lr": 0.05, "per_round": 2} | length
    plain = study(**options).runs
    result = study(**options, last_rounds=3, eval_every=0, out=plain[0].folder.parent / "last")
    scores = {entry.method: entry.accuracy for entry in result.ranking}
    curve = [line["test_accuracy"] for line in plain[0].metrics]
    assert scores["fedavg"] == pytest.approx(np.mean(curve[-3:])) != curve[-1]
    assert scores["finetune"] == plain[1].test.accuracy
    assert result.runs[0].test == plain[0].test
    assert "means over the last 3 rounds" in result.to_latex()


def softmax_regression(shape, classes):
    return torch.nn.Linear(shape[0], classes)


def by_pytorch(start, rounds, optimizer, loss=F.cross_entropy, cosine=False):
    """One client's full-batch rounds of 48 steps, which is enough to be replayed."""
    net = softmax_regression((6,), 4)
    net.load_state_dict(start)
    clock = torch.optim.SGD([torch.zeros(1)], 0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(clock, rounds)
    for _ in range(rounds):
        own = optimizer(net.parameters(), schedule.get_last_lr()[0] if cosine else 0.05)
        for _ in range(48):
            own.zero_grad()
            loss(net(torch.tensor(DATA["x"])), torch.tensor(DATA["y"])).backward()
            own.step()
        clock.step()
        schedule.step()
    return net.state_dict()


@pytest.fixture
def one_client(tmp_path):
    start = {"weight": torch.linspace(-1, 1, 24).view(4, 6), "bias": torch.zeros(4)}
    save_file(start, tmp_path / "start.safetensors")
    options = {"data": DATA, "model": softmax_regression, "init": tmp_path / "start.safetensors"}
    options |= {"partition": "iid", "clients": 1, "batch_size": 160, "epochs": 48, "lr": 0.05}
    return start, options | {"rounds": 3, "workers": 1, "quiet": True, "out": tmp_path / "run"}


@pytest.mark.parametrize("engine", ["serial", "auto"])
def test_adamw_under_a_cosine_schedule_is_pytorchs(one_client, engine):
    start, options = one_client
    options |= {"optimizer": "adamw", "weight_decay": 0.5, "lr_schedule": "cosine"}
    result = unskew.run(**options, engine=engine)
    expected = by_pytorch(start, 3, partial(torch.optim.AdamW, weight_decay=0.5), cosine=True)
    torch.testing.assert_close(result.state_dict(), expected, rtol=0, atol=1e-4)


def test_variants_of_one_method_share_a_table(study, tmp_path):
    methods = {"fedavg": "fedavg", "none": FedProx(mu=0), "mu 0.5": "fedprox", "slow": "fedprox"}
    result = study(methods=methods, param={"fedprox.mu": 0.5, "slow.lr": 0.001})
    plain, none, half, slow = result.runs
    assert_same_weights(plain, none, 1e-6)
    assert [(r.summary.config["param"], r.summary.config["lr"]) for r in (half, slow)] == [
        ({"mu": 0.5}, 0.01),
        ({"mu": 0.5}, 0.001),
    ]
    assert result.to_frame().method.tolist() == list(methods)
    table = result.to_latex().split(r"\end{table}")[0]
    for text in ("\nFedAvg &", "\nmu 0.5 &", "vs FedAvg", "slow is FedProx (lr=0.001, mu=0.5)."):
        assert text in table


def test_models_and_clients_stand_side_by_side(study, tmp_path):
    options = {"methods": "fedavg", "partition": "iid", "per_round": 2, "rounds": 2}
    result = study(**options, model=["mlp-100", softmax_regression], clients="2,4")
    frame = result.to_frame()
    assert list(zip(frame.model_name, frame.clients, strict=True)) == [
        (model, n) for model in ("mlp-100", "softmax_regression") for n in (2, 4)
    ]
    assert frame.chosen.all() and len(result.ranking) == 4
    alone = study(**options, model=softmax_regression, clients=4, out=tmp_path / "one")
    assert_same_weights(result.runs[3], alone.runs[0])
    assert "by model and clients. Data data, partition iid, 2 rounds." in result.to_latex()


def test_a_sweep_of_models_resumes_from_its_folder(study):
    result = study(data="digits", methods="a=fedavg", model="logreg,mlp-100", rounds=1)
    shutil.rmtree(result.runs[1].folder)
    again = unskew.resume(result.folder, quiet=True)
    assert [entry.score for entry in again.ranking] == [entry.score for entry in result.ranking]


def test_rounds_and_bytes_to_a_target_which_can_change_without_training(study):
    run = study(methods="fedavg", rounds=5).runs[0]
    curve = [line["test_accuracy"] for line in run.metrics]
    assert curve[2] > max(curve[:2])
    result = study(methods="fedavg", rounds=5, target=curve[2])
    row = result.to_frame().iloc[0]
    assert (row.rounds_to_target, row.bytes_to_target) == (3, 3 * 4 * 2 * 28 * 4)
    assert result.runs[0].summary.seconds == run.summary.seconds
    assert "not reached" in str(study(methods="fedavg", rounds=5, target=1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": 80}, "Give a fraction"),
        ({"methods": "a=fedavg,a=fedprox"}, "has a twice"),
        ({"methods": "fedavg=fedprox"}, "another name"),
        ({"methods": "solo=local"}, "keeps its name"),
        ({"methods": {"a,b": "fedavg"}}, "cannot be named"),
        ({"per_round": "2,2"}, "--per-round has 2 twice"),
        ({"lr_schedule": "cosine", "rounds": None, "converge": True}, "Give --rounds"),
    ],
)
def test_an_experiment_that_cannot_work_is_refused(study, options, message):
    with pytest.raises(InputError, match=message):
        study(**{"methods": "fedavg"} | options)


def test_read_gives_back_each_kind_of_result_and_writes_nothing(study, tmp_path):
    result = study(methods="fedavg")
    diagnosis = unskew.diagnose(data=DATA, out=tmp_path / "diagnosis", quiet=True)
    files = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    for made in (result, result.runs[0], diagnosis):
        again = unskew.read(made.folder)
        assert (type(again), str(again)) == (type(made), str(made))
    assert files == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    with pytest.raises(InputError, match="holds no run"):
        unskew.read(tmp_path)
