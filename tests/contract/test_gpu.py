"""What only a GPU can show. Run with UNSKEW_TEST_DEVICE=cuda."""

import pytest
import torch
from torch import nn

from tests.contract.test_contract import OPTIONS, SIZES, every_method, quick
from tests.helpers import DEVICE, assert_same_weights, clients
from tests.models.plain import NUMBERS, Net, arrays, seeded
from unskew.methods.catalogue import find_method

pytestmark = pytest.mark.skipif(DEVICE != "cuda", reason="it needs a GPU")

# Between them, every kind of layer among the named models.
MODELS = "mlp cnn simple-cnn lenet cnn-dropout cnn-100 alexnet-fedamd vgg11 vgg-fedamd resnet9"
MODELS += " resnet18 resnet18-imagenet resnet18-fedamd"


@every_method
def test_the_gpu_gives_the_cpus_weights(method, run):
    """Without dropout, whose masks each device draws in its own way."""

    def net(shape, classes):
        lone_rows = find_method(method).fixed.get("batch_size") == 1
        norm = nn.GroupNorm(1, 3) if lone_rows else nn.BatchNorm2d(3)
        layers = nn.Conv2d(1, 3, 3), norm, nn.Tanh(), nn.Flatten(), nn.Linear(108, 6), nn.Tanh()
        return nn.Sequential(*layers, nn.Linear(6, classes)).double()

    options = OPTIONS | quick(method) | {"data": clients(SIZES), "model": net, "epochs": 1}
    assert_same_weights(run(**options), run(**options, device="cpu", engine="serial"), 1e-9)


@pytest.mark.parametrize(
    ("model", "precision"), [*((name, "fp32") for name in MODELS.split()), ("resnet9", "bf16")]
)
def test_a_named_model_trains_by_graphs_and_repeats(model, precision, run):
    options = {"data": clients([40, 32], shape=(3, 32, 32)), "model": model, "precision": precision}
    options |= {"rounds": 2, "epochs": 1, "batch_size": 16, "lr": 0.001}
    first = run(**options)
    assert_same_weights(run(**options), first)
    assert not [note for note in first.summary.notes if "slower" in note]


def test_a_model_that_seeds_itself_stays_fast_and_leaves_the_gpus_generator_alone(run):
    before, build = torch.cuda.get_rng_state(), seeded(lambda: Net(lambda net, x: net.head(x)))
    result = run(data=arrays(NUMBERS, sites=2), model=build, rounds=2)
    assert not [note for note in result.summary.notes if "slower" in note]
    assert torch.equal(torch.cuda.get_rng_state(), before)


def test_a_model_that_is_built_on_the_gpu_starts_from_the_runs_seed(run):
    options = {"data": arrays(NUMBERS), "model": lambda *_: nn.Linear(6, 3, device="cuda")}
    first = run(**options, rounds=1)
    torch.rand(3, device="cuda")
    assert_same_weights(run(**options, rounds=1), first)
