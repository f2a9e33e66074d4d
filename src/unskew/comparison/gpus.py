"""Which GPU each process of a comparison trains on."""

import torch

from unskew.executors.batched.stack_plan import SMALL_MODEL
from unskew.executors.hardware import working_bytes

RUNS_PER_GPU = 3


def gpus_for(parameters: int, data_bytes: int, most: int) -> list[int]:
    """A GPU's number for each of at most `most` processes, beginning with the current GPU.

    Only GPUs of its model are used, since a run's bits must not depend on where it lands. A small
    net leaves a GPU idle while Python works, so several such runs share one.
    """
    current, name = torch.cuda.current_device(), torch.cuda.get_device_name
    others = (gpu for gpu in range(torch.cuda.device_count()) if gpu != current)
    gpus = [current, *(gpu for gpu in others if name(gpu) == name(current))]
    fits = data_bytes <= working_bytes(torch.device("cuda", current))
    return (gpus * (RUNS_PER_GPU if parameters <= SMALL_MODEL and fits else 1))[:most]
