"""VGG networks (Simonyan and Zisserman, 2015), as the papers size them."""

from collections.abc import Sequence

from torch import nn

from unskew.models.zoo.adaptive_pool import AdaptiveAvgPool2d
from unskew.models.zoo.parts import ConvStack, Norm, chain, dense_layers, he_normal

Stages = Sequence[Sequence[int]]  # the convolutions' widths, grouped between poolings

VGG11_STAGES = ((64,), (128,), (256, 256), (512, 512), (512, 512))
VGG16_STAGES = ((64, 64), (128, 128), (256, 256, 256), (512, 512, 512), (512, 512, 512))
FEDAMD_STAGES = ((16, 16, 32, 32), (64, 64, 64, 128, 128, 128, 128, 128, 128))


def vgg11(input_shape: Sequence[int], num_classes: int, norm: Norm = "none") -> nn.Module:
    """GC-Fed's VGG-11, with the 4,096-wide classifier."""
    features = _features(input_shape, VGG11_STAGES, norm).then(AdaptiveAvgPool2d(7))
    hidden = [nn.Linear(512 * 7 * 7, 4096), nn.Linear(4096, 4096)]
    _start_small(hidden)
    return _with_classifier(
        features,
        *(part for layer in hidden for part in (layer, nn.ReLU(), nn.Dropout(0.5))),
        nn.Linear(4096, num_classes),
    )


def vgg11_small(input_shape: Sequence[int], num_classes: int, norm: Norm = "none") -> nn.Module:
    """DH-Benchmark's VGG-11, with a 512-wide classifier."""
    return _small(_features(input_shape, VGG11_STAGES, norm), num_classes)


def vgg16_small(input_shape: Sequence[int], num_classes: int, norm: Norm = "none") -> nn.Module:
    """DH-Benchmark's VGG-16, with a 512-wide classifier."""
    return _small(_features(input_shape, VGG16_STAGES, norm), num_classes)


def vgg9_small(input_shape: Sequence[int], num_classes: int) -> nn.Module:
    """DH-Benchmark's VGG-9, whose first hidden layer is 1,024 wide for grey images and else 512."""
    stack = ConvStack(input_shape).conv(32).relu().conv(64).relu().pool()
    stack.conv(128).relu().conv(128).relu().pool().then(nn.Dropout2d(0.05))
    stack.conv(256).relu().conv(256).relu().pool()
    width = 1024 if input_shape[0] == 1 else 512
    return _with_classifier(
        stack,
        *(nn.Dropout(0.1), nn.Linear(stack.size, width), nn.ReLU()),
        *(nn.Linear(width, 512), nn.ReLU()),
        *(nn.Dropout(0.1), nn.Linear(512, num_classes)),
    )


def vgg_fedamd(input_shape: Sequence[int], num_classes: int, norm: Norm = "batch") -> nn.Module:
    """FedAMD's VGG: thirteen narrow convolutions, with two poolings."""
    features = _features(input_shape, FEDAMD_STAGES, norm)
    head = dense_layers([features.size, 256, 128, num_classes], dropout=0.5)
    _start_small([layer for _, layer in head if isinstance(layer, nn.Linear)])
    return chain(features.layers + head)


def _features(input_shape: Sequence[int], stages: Stages, norm: Norm) -> ConvStack:
    stack = ConvStack(input_shape, norm)
    for stage in stages:
        for width in stage:
            stack.conv(width).relu()
        stack.pool()
    he_normal(chain(stack.layers), (nn.Conv2d,), "fan_out")
    return stack


def _small(features: ConvStack, num_classes: int) -> nn.Module:
    return _with_classifier(
        features,
        *(nn.Dropout(0.5), nn.Linear(features.size, 512), nn.ReLU()),
        *(nn.Dropout(0.5), nn.Linear(512, 512), nn.ReLU()),
        nn.Linear(512, num_classes),
    )


def _with_classifier(features: ConvStack, *layers: nn.Module) -> nn.Module:
    head = [("flatten", nn.Flatten()), ("classifier", nn.Sequential(*layers))]
    return chain([*features.layers, *head])


def _start_small(layers: Sequence[nn.Linear]) -> None:
    for layer in layers:
        nn.init.normal_(layer.weight, std=0.01)
        nn.init.zeros_(layer.bias)
