"""Optional dependencies."""

from importlib.util import find_spec

from unskew.core.errors import InputError

MODULES = {
    "sites": ("grpc", "cryptography"),
    "cluster": ("distributed",),
    "onnx": ("onnx", "onnxscript"),
    "privacy": ("dp_accounting",),
    "wandb": ("wandb",),
    "tensorboard": ("tensorboard",),
}


def require(extra: str, purpose: str) -> None:
    if not all(map(find_spec, MODULES[extra])):
        raise InputError(
            f"{purpose} needs the '{extra}' extra. In the unskew folder, run: "
            f'pip install ".[{extra}]"'
        )
