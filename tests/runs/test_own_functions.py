import random
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import unskew
from tests.helpers import assert_same_weights
from tests.runs.test_experiments import DATA, by_pytorch, one_client  # noqa: F401
from unskew import InputError
from unskew.core.fingerprint import function_digest
from unskew.core.worker_payload import WorkerPayload
from unskew.outcomes.own_loss import OwnLoss
from unskew.outcomes.regression import Regression

FUNCTIONS = """
import random
import numpy as np
import torch.nn.functional as F

def smoothed(output, y):
    return F.cross_entropy(output, y, label_smoothing=0.2)

def right(output, y):
    return (output.argmax(1) == y).float().mean()

def natural_order(y, clients, rng):
    return np.array_split(np.random.permutation(len(y)), clients)

def any_two(fed):
    return random.sample(fed.sites, 2)
"""


@pytest.fixture
def run(tmp_path):
    options = {"data": DATA, "model": "logreg", "rounds": 4, "workers": 1, "quiet": True}
    return lambda out="run", **more: unskew.run(**options | more, out=tmp_path / out)


def focal(output, y):
    log_p = output.log_softmax(1).gather(1, y[:, None])
    return -((1 - log_p.exp()) ** 2 * log_p).mean()


@pytest.mark.parametrize("loss", [focal, torch.nn.CrossEntropyLoss(torch.tensor([1.0, 2, 3, 9]))])
def test_a_loss_trains_as_in_pytorch(one_client, loss):  # noqa: F811
    start, options = one_client
    expected = by_pytorch(start, 3, torch.optim.SGD, loss)
    result = unskew.run(**options, loss=loss, momentum=0)
    torch.testing.assert_close(result.state_dict(), expected, rtol=0, atol=1e-5)


def test_a_method_that_never_calls_the_loss_is_refused(run):
    class Replaces(unskew.FedAvg):
        def direction(self, step):
            return step.gradient(lambda out: F.nll_loss(out.logits.log_softmax(1), step.y))

    class Adds(unskew.FedAvg):
        def direction(self, step):
            return step.gradient() + step.gradient(lambda out: F.cross_entropy(out.logits, step.y))

    assert run("adds", method=Adds, loss=focal).status == "finished"
    with pytest.raises(InputError, match="Replaces has a loss of its own"):
        run(method=Replaces, loss=focal)


def test_a_regressions_loss_gets_standardised_labels_and_reaches_a_worker():
    loss = WorkerPayload(OwnLoss(Regression(10, 2), F.l1_loss)).load()
    assert loss.loss(torch.tensor([[0.0], [1.0]]), torch.tensor([14.0, 12.0])) == 1
    assert loss.n_outputs == 1


def test_functions_in_a_file_resume_exactly_and_an_edit_is_refused(run, tmp_path, interrupt_after):
    (file := tmp_path / "mine.py").write_text(FUNCTIONS)
    np.savez(data := tmp_path / "d.npz", **DATA)
    names = {"loss": "smoothed", "own_metric": "right", "sampler": "any_two"}
    options = {k: f"{file}:{name}" for k, name in names.items()} | {"data": data, "clients": 3}
    options["partition"] = f"{file}:natural_order+noise:0.1"
    whole = run("whole", **options)
    assert whole.summary.partition == "own:natural_order+noise:0.1"
    assert [site.n_train for site in whole.sites] == [54, 53, 53]
    for scores in (whole.test, *whole.sites):
        assert scores.own_metrics == {"right": pytest.approx(scores.accuracy)}
    assert [line["test_right"] for line in whole.metrics] == pytest.approx(
        [line["test_accuracy"] for line in whole.metrics]
    )
    interrupt_after(2)
    with pytest.raises(KeyboardInterrupt):
        run(**options)
    random.seed(5)
    assert_same_weights(unskew.resume(tmp_path / "run", quiet=True), whole)
    file.write_text(FUNCTIONS.replace("0.2", "0.3"))
    with pytest.raises(InputError, match="run: the code of the loss has changed. Undo"):
        run(**options)


def test_a_functions_digest_follows_what_it_holds():
    def closing_over(weights):
        return lambda output, y: F.cross_entropy(output, y, torch.as_tensor(weights))

    for make in (
        lambda v: closing_over([1.0, v]),
        lambda v: closing_over(np.array([1, v])),
        lambda v: torch.nn.CrossEntropyLoss(torch.tensor([1, v])),
        lambda v: torch.nn.CrossEntropyLoss(label_smoothing=v),
        lambda v: partial(F.cross_entropy, label_smoothing=v),
    ):
        assert (
            function_digest(make(0.1)) == function_digest(make(0.1)) != function_digest(make(0.2))
        )
    assert function_digest(F.l1_loss) != function_digest(F.mse_loss)


def test_a_sampler_is_its_schedule_and_a_callback_only_watches(run, tmp_path):
    (schedule := tmp_path / "s.json").write_text("[[0, 3], [1, 3], [2, 3], [0, 3]]")
    seen = []

    def meddle(end):
        seen.append((end.metrics, end.state_dict()))
        for tensor in end.state_dict().values():
            tensor.normal_()

    result = run(sampler=lambda fed: {3, fed.round % 3}, callback=meddle)
    assert_same_weights(result, run("replayed", schedule=schedule))
    assert [line for line, _ in seen] == result.metrics
    torch.testing.assert_close(seen[-1][1], result.state_dict(), rtol=0, atol=0)


def test_a_comparison_shows_own_metrics_by_own_partition(compare):
    ended = []
    result = compare(
        data=DATA,
        model="logreg",
        methods="fedavg,fedprox+fedavgm",
        clients=4,
        partition=["iid", lambda y, clients, rng: y],
        own_metric={"error": lambda output, y: (output.argmax(1) != y).float().mean()},
        callback=lambda end: ended.append(end.method),
        last_rounds=2,
        workers=2,
    )
    assert result.runs[2].sites[1].label_counts == [0, (DATA["y"] == 1).sum(), 0, 0]
    assert len(ended) == 12
    for entry in result.ranking:
        assert entry.own_metrics["error"] == pytest.approx(1 - entry.accuracy)
    frame = result.to_frame()
    assert frame.test_error.tolist() == pytest.approx(1 - frame.accuracy)
    assert "| error |" in result.to_markdown()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": partial(F.cross_entropy, reduction="none")}, "tensor of one number"),
        ({"loss": lambda output, y: (output.argmax(1) != y).float().mean()}, "has a gradient"),
        ({"loss": torch.nn.CrossEntropyLoss}, "is not a function"),
        ({"loss": focal, "method": "fedlc+fedadam"}, "loss of its own"),
        ({"loss": focal, "method": "glm"}, "loss of its own"),
        ({"loss": focal, "epsilon": 1}, "--epsilon rules out --loss"),
        ({"own_metric": {"auc": focal}}, "named auc already"),
        ({"own_metric": lambda output, y: output}, "returns one number"),
        ({"sampler": lambda fed: [0, 0]}, "distinct client numbers"),
        ({"sampler": lambda fed: [4]}, "from 0 to 3"),
        ({"sampler": lambda fed: None}, "returned None"),
        ({"sampler": lambda fed: [0], "secure_aggregation": True}, "Drop --sampler"),
        ({"partition": lambda y, clients, rng: y}, "fewer than 1 rows"),
        ({"partition": lambda y, clients, rng: y[1:]}, "each of the 160 rows"),
        ({"partition": lambda y, clients, rng: y - 1}, "names clients -1"),
        ({"partition": lambda y, clients, rng: [[0, 1], [1]]}, "exactly one client"),
        ({"loss": "mine.py:loss", "engine": "sites", "data": "digits"}, "for simulations"),
    ],
)
def test_a_function_that_cannot_work_is_refused(run, options, message):
    with pytest.raises(InputError, match=message):
        run(**options)
