"""Residual networks (He, Zhang, Ren and Sun, 2016), as the papers size them."""

from collections.abc import Sequence

from torch import Tensor, nn

from unskew.models.zoo.parts import (
    ConvStack,
    Named,
    Norm,
    chain,
    he_normal,
    image_shape,
    norm_layers,
)

STAGE_WIDTHS = (64, 128, 256, 512)


class Residual(nn.Module):
    def __init__(self, body: nn.Module, shortcut: nn.Module, activation: nn.Module) -> None:
        super().__init__()
        self.body = body
        self.shortcut = shortcut
        self.activation = activation

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.body(x) + self.shortcut(x))


def resnet18(input_shape: Sequence[int], num_classes: int, norm: Norm = "group") -> nn.Module:
    """GC-Fed's ResNet-18: a 3×3 stem without pooling."""
    stem = _unit("1", image_shape(input_shape)[0], 64, 3, 1, norm)
    return _resnet([*stem, ("relu", nn.ReLU())], (2, 2, 2, 2), False, num_classes, norm)


def resnet18_imagenet(
    input_shape: Sequence[int], num_classes: int, norm: Norm = "batch"
) -> nn.Module:
    """Stratify's ResNet-18: the usual 7×7 stem and pooling."""
    stem = _unit("1", image_shape(input_shape)[0], 64, 7, 2, norm)
    stem += [("relu", nn.ReLU()), ("maxpool", nn.MaxPool2d(3, 2, 1))]
    he_normal(chain(stem), (nn.Conv2d,), "fan_out")
    return _resnet(stem, (2, 2, 2, 2), False, num_classes, norm)


def resnet50(input_shape: Sequence[int], num_classes: int, norm: Norm = "batch") -> nn.Module:
    """DH-Benchmark's ResNet-50: a 3×3 stem without pooling."""
    stem = _unit("1", image_shape(input_shape)[0], 64, 3, 1, norm)
    he_normal(chain(stem), (nn.Conv2d,), "fan_out")
    return _resnet([*stem, ("relu", nn.ReLU())], (3, 4, 6, 3), True, num_classes, norm)


def resnet9(input_shape: Sequence[int], num_classes: int, norm: Norm = "batch") -> nn.Module:
    """Stratify's ResNet-9, which has eleven convolutions and is 1,028 wide."""
    stack = ConvStack(input_shape, norm).conv(64).relu()
    for width in (128, 256, 512, 1028):
        stack.conv(width).relu().pool()
        if width != 256:
            body = ConvStack((width, *stack.sides), norm).conv(width).relu().conv(width).relu()
            stack.then(Residual(chain(body.layers), nn.Identity(), nn.Identity()))
    stack.pool()
    head = [("flatten", nn.Flatten()), ("fc", nn.Linear(stack.size, num_classes))]
    return chain([*stack.layers, *head])


def resnet18_fedamd(
    input_shape: Sequence[int], num_classes: int, norm: Norm = "batch"
) -> nn.Module:
    """FedAMD's ResNet-18: a 7×7 stem without pooling."""
    return _fedamd_resnet(input_shape, (2, 2, 2, 2), False, num_classes, norm)


def resnet34_fedamd(
    input_shape: Sequence[int], num_classes: int, norm: Norm = "batch"
) -> nn.Module:
    """FedAMD's ResNet-34: a 7×7 stem without pooling."""
    return _fedamd_resnet(input_shape, (3, 4, 6, 3), False, num_classes, norm)


def resnet50_fedamd(
    input_shape: Sequence[int], num_classes: int, norm: Norm = "batch"
) -> nn.Module:
    """FedAMD's ResNet-50: a 7×7 stem without pooling."""
    return _fedamd_resnet(input_shape, (3, 4, 6, 3), True, num_classes, norm)


def resnet101_fedamd(
    input_shape: Sequence[int], num_classes: int, norm: Norm = "batch"
) -> nn.Module:
    """FedAMD's ResNet-101: a 7×7 stem without pooling."""
    return _fedamd_resnet(input_shape, (3, 4, 23, 3), True, num_classes, norm)


def resnet152_fedamd(
    input_shape: Sequence[int], num_classes: int, norm: Norm = "batch"
) -> nn.Module:
    """FedAMD's ResNet-152: a 7×7 stem without pooling."""
    return _fedamd_resnet(input_shape, (3, 8, 36, 3), True, num_classes, norm)


def _fedamd_resnet(
    input_shape: Sequence[int],
    depths: Sequence[int],
    bottleneck: bool,
    num_classes: int,
    norm: Norm,
) -> nn.Module:
    stem = [*_unit("1", image_shape(input_shape)[0], 64, 7, 2, norm), ("relu", nn.ReLU())]
    return _resnet(stem, depths, bottleneck, num_classes, norm, he_init=False)


def _resnet(
    stem: list[Named],
    depths: Sequence[int],
    bottleneck: bool,
    num_classes: int,
    norm: Norm,
    he_init: bool = True,
) -> nn.Module:
    layers, channels = list(stem), STAGE_WIDTHS[0]
    for number, (width, depth) in enumerate(zip(STAGE_WIDTHS, depths, strict=True), 1):
        stage = nn.Sequential()
        for block in range(depth):
            stride = 2 if number > 1 and block == 0 else 1
            stage.append(_block(channels, width, stride, bottleneck, norm))
            channels = 4 * width if bottleneck else width
        if he_init:
            he_normal(stage, (nn.Conv2d,), "fan_out")
        layers.append((f"layer{number}", stage))
    layers += [("avgpool", nn.AdaptiveAvgPool2d(1)), ("flatten", nn.Flatten())]
    return chain([*layers, ("fc", nn.Linear(channels, num_classes))])


def _block(inputs: int, width: int, stride: int, bottleneck: bool, norm: Norm) -> Residual:
    if bottleneck:
        convolutions = [(inputs, width, 1, 1), (width, width, 3, stride), (width, 4 * width, 1, 1)]
    else:
        convolutions = [(inputs, width, 3, stride), (width, width, 3, 1)]
    body: list[Named] = []
    for number, sizes in enumerate(convolutions, 1):
        body += [*_unit(str(number), *sizes, norm), (f"relu{number}", nn.ReLU())]
    outputs = convolutions[-1][1]
    same_shape = stride == 1 and inputs == outputs
    shortcut = nn.Identity() if same_shape else chain(_unit("", inputs, outputs, 1, stride, norm))
    return Residual(chain(body[:-1]), shortcut, nn.ReLU())


def _unit(tag: str, inputs: int, outputs: int, kernel: int, stride: int, norm: Norm) -> list[Named]:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return [(f"conv{tag}", conv), *norm_layers(f"norm{tag}", norm, outputs)]
