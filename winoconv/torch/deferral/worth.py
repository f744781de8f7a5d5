"""Where putting an operation off pays. Even from a tape, it costs the host more than queuing the operation would."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import Parameter

from winoconv.api.arrays.tensors import kind_on
from winoconv.torch.deferral.placeholder import Placeholder
from winoconv.torch.fallback import gpu_objection

# To read a tensor once. A block's dozen reads and writes and its convolution then last as long as the host's work.
LEAST_GPU_SECONDS = 4e-6
# A call that begins with so many small ones waits for the host, and a few large ones at its end will not change that.
MOST_SMALL_CONVOLUTIONS = 48
LOAD_OF_A_LINEAR_LAYER = 2  # with the attention, norms and reshaping that come with it
_CONVOLUTION = nn.modules.conv._ConvNd


def is_usable(device: torch.device) -> bool:
    return _bandwidth(device) < math.inf


def host_load(model: nn.Module) -> float:
    """How many times a decoder's work the host has for each convolution. Transformer blocks keep it busy."""
    linear, convolving = (sum(isinstance(each, kind) for each in model.modules()) for kind in (nn.Linear, _CONVOLUTION))
    return max(1, LOAD_OF_A_LINEAR_LAYER * linear / convolving) if convolving else 1


def is_large(size: int, device: torch.device, load: float) -> bool:
    """`size` is in bytes."""
    return size >= load * LEAST_GPU_SECONDS * _bandwidth(device)


def has_large(arguments: Sequence[Any], load: float) -> bool:
    """Any placeholder counts, since running its operation now would cut a chain short."""
    for each in arguments:
        kind = type(each)
        if kind is Tensor or kind is Parameter:
            if is_large(each.numel() * each.itemsize, each.device, load):
                return True
        elif kind is Placeholder or ((kind is list or kind is tuple) and has_large(each, load)):
            return True
    return False


@cache
def _bandwidth(device: torch.device) -> float:
    """0 for the CPU, which does not work beside the host. Infinite where our kernels cannot run."""
    if device.type == "cpu":
        return 0
    return (
        kind_on(device).executor.device.bandwidth
        if device.type == "cuda" and not gpu_objection(device.index)
        else math.inf
    )
