"""Sending small tensors from the host to the device that trains."""

import torch
from torch import Tensor


def send_to(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy `tensor` to `device` without waiting for the steps that are queued there.

    CUDA has read unpinned memory by the time the call returns. MPS may read it later, so it waits.
    """
    return tensor.to(device, non_blocking=device.type != "mps")
