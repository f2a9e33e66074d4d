"""Random streams keyed by what they are for, so that no draw depends on the order of work."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

Key = int | str


def seed_for(*key: Key) -> int:
    """A 63-bit seed that depends on the key alone."""
    digest = hashlib.blake2b("\x1f".join(map(str, key)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def fit_seed(seed: int, round_index: int, part: int, site: int, ordinal: int) -> int:
    """Of a site's `ordinal`-th fit in a segment, counting from 1."""
    return seed_for(seed, "fit", round_index, part, site, ordinal)


def stream(*key: Key) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64(seed_for(*key)))


def torch_stream(seed: int, device: torch.device | str = "cpu") -> torch.Generator:
    return torch.Generator(device).manual_seed(seed)


def seed_globals(seed: int, device: torch.device) -> None:
    """Seed the generators that users' code draws from without naming one."""
    if device.type == "cpu":
        torch.default_generator.manual_seed(seed)  # far quicker than seeding every device
    else:
        torch.manual_seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)


def globals_state(device: torch.device) -> object:
    """A value that changes whenever a global generator is drawn from."""
    legacy = np.random.get_state(legacy=False)["state"]
    return torch_generators_state(device), legacy["key"].tobytes(), legacy["pos"], random.getstate()


def torch_generators_state(device: torch.device) -> object:
    """As `globals_state`, for PyTorch's generators alone."""
    states = [torch.get_rng_state()]
    if device.type != "cpu":
        states.append(torch.get_device_module(device).get_rng_state())
    return [state.tolist() for state in states]


@contextmanager
def globals_restored(device: torch.device) -> Iterator[None]:
    """Leave the global generators as they were found."""
    numpy_state, python_state = np.random.get_state(), random.getstate()
    devices = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(devices, device_type=device.type):
        try:
            yield
        finally:
            np.random.set_state(numpy_state)
            random.setstate(python_state)
