"""Optional dependencies."""

from importlib.util import find_spec

from unskew.core.errors import InputError

MODULES = {
    "sites": ("grpc", "cryptography"),
    "cluster": ("distributed",),
    "wandb": ("wandb",),
    "tensorboard": ("tensorboard",),
}


def require(extra: str, purpose: str) -> None:
    if not all(map(find_spec, MODULES[extra])):
        raise InputError(f"{purpose} needs the '{extra}' extra: pip install 'unskew[{extra}]'.")
