import pytest
import torch
from torch import nn

from tests.helpers import clients
from unskew import InputError
from unskew.models.catalogue import MODELS, choices_of

GREY, COLOUR = (1, 28, 28), (3, 32, 32)
ONLY_DEEPER = ("resnet34-fedamd", "resnet101-fedamd", "resnet152-fedamd")  # than 18 and 50

# The counts of the papers' own models.
SIZES = [
    ("logreg", GREY, 10, 7_850),
    ("mlp", GREY, 62, 549_182),
    ("mlp-small", (123,), 2, 4_650),
    ("mlp-small", (47_236,), 2, 1_512_266),
    ("mlp-100", GREY, 10, 79_510),
    ("mlp-deep", (54,), 2, 81_346),
    ("cnn", COLOUR, 10, 2_156_490),
    ("simple-cnn", GREY, 10, 44_426),
    ("simple-cnn", COLOUR, 100, 69_656),
    ("lenet", GREY, 10, 61_706),
    ("cnn-dropout", GREY, 10, 21_840),
    ("cnn-emnist", GREY, 62, 1_018_174),
    ("cnn-pacs", (3, 227, 227), 7, 12_939_335),
    ("cnn-10", COLOUR, 10, 1_182_506),
    ("cnn-100", COLOUR, 100, 5_381_796),
    ("vgg11", (3, 224, 224), 1000, 132_863_336),
    ("vgg11-small", COLOUR, 10, 9_750_922),
    ("resnet9", COLOUR, 10, 30_348_918),
    ("resnet18", COLOUR, 10, 11_173_962),
    ("resnet18-imagenet", (3, 64, 64), 200, 11_279_112),
    ("resnet50", COLOUR, 10, 23_520_842),
    ("vgg9-small", COLOUR, 10, 3_491_530),
    ("vgg9-small", GREY, 10, 4_015_754),
    ("vgg16-small", COLOUR, 10, 15_245_130),
    ("alexnet-fedamd", GREY, 10, 3_868_170),
    ("vgg-fedamd", GREY, 10, 2_562_682),
    ("resnet18-fedamd", GREY, 10, 11_175_370),
    # Pooling has no weights, so these have the published sizes of the ImageNet networks.
    ("resnet34-fedamd", (3, 224, 224), 1000, 21_797_672),
    ("resnet50-fedamd", (3, 224, 224), 1000, 25_557_032),
    ("resnet101-fedamd", (3, 224, 224), 1000, 44_549_160),
    ("resnet152-fedamd", (3, 224, 224), 1000, 60_192_808),
]


@pytest.mark.parametrize(("name", "shape", "classes", "size"), SIZES)
def test_parameter_counts(name, shape, classes, size):
    with torch.device("meta"):
        assert sum(p.numel() for p in MODELS[name](shape, classes).parameters()) == size


@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 21, 34), (1, 2, 3)])
@pytest.mark.parametrize("name", [name for name in MODELS if name not in ONLY_DEEPER])
def test_every_model_fits_any_image(name, shape):
    norms = [{"norm": "batch"}, {"norm": "group"}] if "norm" in choices_of(MODELS[name]) else []
    with torch.device("meta"):
        for choice in [{}, *norms]:
            assert MODELS[name](shape, 7, **choice)(torch.zeros(2, *shape)).shape == (2, 7)


def test_choices_reach_the_model_or_are_refused(run):
    assert "conv1_norm.running_var" in run(model="simple-cnn", norm="batch", rounds=1).state_dict()
    with pytest.raises(InputError, match="logreg has no choice of norm"):
        run(model="logreg", norm="batch")


def outline(name):
    """Each top-level layer's kind, with the channels and side of its output on Fashion-MNIST."""
    with torch.device("meta"):
        x, lines = torch.zeros(2, *GREY), []
        for layer in MODELS[name](GREY, 10):
            x = layer(x)
            if not isinstance(layer, nn.Identity | nn.Flatten):
                lines.append(f"{type(layer).__name__}:{'x'.join(map(str, x.shape[1:3]))}")
    return lines


def normalised(side, *widths):
    return " ".join(
        f"{kind}:{w}x{side}" for w in widths for kind in ("Conv2d", "BatchNorm2d", "ReLU")
    )


@pytest.mark.parametrize(
    ("name", "layers"),
    [
        (
            "alexnet-fedamd",
            "Conv2d:32x28 MaxPool2d:32x14 ReLU:32x14 Conv2d:64x14 MaxPool2d:64x7 ReLU:64x7 "
            "Conv2d:128x7 Conv2d:256x7 Conv2d:256x7 MaxPool2d:256x3 ReLU:256x3 "
            "Linear:1024 Linear:512 Linear:10",
        ),
        (
            "vgg-fedamd",
            f"{normalised(28, 16, 16, 32, 32)} MaxPool2d:32x14 "
            f"{normalised(14, *[64] * 3, *[128] * 6)} MaxPool2d:128x7 "
            "Linear:256 ReLU:256 Dropout:256 Linear:128 ReLU:128 Dropout:128 Linear:10",
        ),
        (
            "resnet18-fedamd",
            f"{normalised(14, 64)} Sequential:64x14 Sequential:128x7 Sequential:256x4 "
            "Sequential:512x2 AdaptiveAvgPool2d:512x1 Linear:10",
        ),
    ],
    ids=["alexnet", "vgg", "resnet18"],
)
def test_fedamds_networks_have_its_authors_layers(name, layers):
    assert outline(name) == layers.split()


def test_fedamds_resnet_starts_from_pytorchs_default_weights():
    for layer in MODELS["resnet18-fedamd"](GREY, 10).modules():
        if isinstance(layer, nn.Conv2d):  # uniform within one over the root of its inputs
            assert layer.weight.abs().max() <= 1.001 * layer.weight[0].numel() ** -0.5


@pytest.mark.slow
@pytest.mark.parametrize("name", ["alexnet-fedamd", "vgg-fedamd"])
def test_fedamd_moves_every_weight_and_statistic_of_its_networks(name, run):
    options = {"data": clients([8, 8], test_rows=4), "model": name, "method": "fedamd", "steps": 2}
    options |= {"param": {"tau": 2}, "lr": 0.01}
    start, end = (run(**options, rounds=rounds).state_dict() for rounds in (1, 2))  # anchors first
    for key, tensor in end.items():
        assert tensor.isfinite().all()
        assert not torch.equal(tensor, start[key]), key
