"""Plain convolutional models."""

from collections.abc import Sequence

from torch import nn

from unskew.models.zoo.parts import ConvStack, Norm, chain, dense_layers, he_normal


def cnn(input_shape: Sequence[int], num_classes: int, norm: Norm = "none") -> nn.Module:
    """GC-Fed's CNN: 5×5 convolutions of 32 and 64, and a hidden layer of 512."""
    stack = ConvStack(input_shape, norm).conv(32, 5, 2).relu().pool().conv(64, 5, 2).relu().pool()
    model = chain(stack.layers + dense_layers([stack.size, 512, num_classes]))
    he_normal(model, (nn.Conv2d, nn.Linear), "fan_in")
    return model


def simple_cnn(input_shape: Sequence[int], num_classes: int, norm: Norm = "none") -> nn.Module:
    """DH-Benchmark's simple CNN, which is also FedAMD's LeNet."""
    stack = ConvStack(input_shape, norm).conv(6, 5, 0).relu().pool().conv(16, 5, 0).relu().pool()
    return chain(stack.layers + dense_layers([stack.size, 120, 84, num_classes]))


def lenet(input_shape: Sequence[int], num_classes: int) -> nn.Module:
    """Stratify's LeNet, with tanh."""
    stack = ConvStack(input_shape).conv(6, 5, 2).then(nn.Tanh()).pool()
    stack.conv(16, 5, 0).then(nn.Tanh()).pool()
    return chain(stack.layers + dense_layers([stack.size, 120, 84, num_classes], nn.Tanh))


def cnn_dropout(input_shape: Sequence[int], num_classes: int) -> nn.Module:
    """FedAMD's CNN for Fashion-MNIST, with channel dropout."""
    stack = ConvStack(input_shape).conv(10, 5, 0).pool().relu()
    stack.conv(20, 5, 0).then(nn.Dropout2d(0.5)).pool().relu()
    return chain(stack.layers + dense_layers([stack.size, 50, num_classes], dropout=0.5))


def cnn_emnist(input_shape: Sequence[int], num_classes: int) -> nn.Module:
    """FedAMD's CNN for EMNIST."""
    stack = ConvStack(input_shape).conv(32, 3, 0).relu().pool()
    stack.conv(64, 3, 0).relu().then(nn.Dropout(0.25))
    return chain(stack.layers + dense_layers([stack.size, 128, num_classes], dropout=0.5))


def cnn_pacs(input_shape: Sequence[int], num_classes: int) -> nn.Module:
    """Stratify's CNN for PACS."""
    stack = ConvStack(input_shape)
    for width in (32, 64, 128):
        stack.conv(width).relu().pool()
    return chain(stack.layers + dense_layers([stack.size, 128, num_classes]))


def cnn_10(input_shape: Sequence[int], num_classes: int) -> nn.Module:
    """Stratify's eight-layer CNN for CIFAR-10."""
    blocks = ((32, 0.1), (64, 0.2), (128, 0.3), (256, 0.4))
    return _double_blocks(input_shape, num_classes, blocks, layer_norm=False)


def cnn_100(input_shape: Sequence[int], num_classes: int) -> nn.Module:
    """Stratify's eight-layer CNN for CIFAR-100, with layer norm."""
    blocks = ((64, 0.2), (128, 0.3), (256, 0.4), (512, 0.5))
    return _double_blocks(input_shape, num_classes, blocks, layer_norm=True)


def alexnet_fedamd(input_shape: Sequence[int], num_classes: int) -> nn.Module:
    """FedAMD's AlexNet, which has a ReLU only after each of its three poolings."""
    stack = ConvStack(input_shape).conv(32).pool().relu().conv(64).pool().relu()
    stack.conv(128).conv(256).conv(256).pool(3).relu()
    return chain(stack.layers + dense_layers([stack.size, 1024, 512, num_classes], nn.Identity))


def _double_blocks(
    input_shape: Sequence[int],
    num_classes: int,
    blocks: Sequence[tuple[int, float]],
    layer_norm: bool,
) -> nn.Module:
    stack = ConvStack(input_shape)
    for width, dropout in blocks:
        for _ in range(2):
            stack.conv(width)
            if layer_norm:
                stack.then(nn.LayerNorm([width, *stack.sides]))
            stack.relu()
        stack.pool().then(nn.Dropout(dropout))
    return chain(stack.layers + dense_layers([stack.size, num_classes]))
