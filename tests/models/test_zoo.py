import pytest
import torch

from unskew import InputError
from unskew.models.catalogue import MODELS, choices_of

GREY, COLOUR = (1, 28, 28), (3, 32, 32)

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
]


@pytest.mark.parametrize(("name", "shape", "classes", "size"), SIZES)
def test_parameter_counts(name, shape, classes, size):
    with torch.device("meta"):
        assert sum(p.numel() for p in MODELS[name](shape, classes).parameters()) == size


@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 21, 34), (1, 2, 3)])
@pytest.mark.parametrize("name", MODELS)
def test_every_model_fits_any_image(name, shape):
    norms = [{"norm": "batch"}, {"norm": "group"}] if "norm" in choices_of(MODELS[name]) else []
    with torch.device("meta"):
        for choice in [{}, *norms]:
            assert MODELS[name](shape, 7, **choice)(torch.zeros(2, *shape)).shape == (2, 7)


def test_choices_reach_the_model_or_are_refused(run):
    assert "conv1_norm.running_var" in run(model="simple-cnn", norm="batch", rounds=1).state_dict()
    with pytest.raises(InputError, match="logreg has no choice of norm"):
        run(model="logreg", norm="batch")
