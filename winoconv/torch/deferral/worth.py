"""Where putting operations off pays. Watching those that cannot be fused only costs the host time."""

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
LIGHT_LOAD = 0.5
_CONVOLUTION = nn.modules.conv._ConvNd


def is_usable(device: torch.device) -> bool:
    return _bandwidth(device) < math.inf


def host_load(model: nn.Module) -> float:
    """By how much the size at which fusing pays is multiplied.

    It is 0 for a model that is mostly convolutions and what can be fused with them. Their fused calls cost the host
    about as much as PyTorch's separate ones, and one way for all sizes needs the fewest kernels.
    """
    modules = list(model.modules())
    linear, convolving = (sum(isinstance(each, kind) for each in modules) for kind in (nn.Linear, _CONVOLUTION))
    batch_norms = sum(hasattr(each, "running_var") for each in modules)
    if not convolving:
        return 1
    load = LOAD_OF_A_LINEAR_LAYER * linear / convolving
    return 0 if load + batch_norms / convolving < LIGHT_LOAD else max(1, load)


def is_large(size: int, device: torch.device, load: float) -> bool:
    """`size` is in bytes."""
    return (bandwidth := _bandwidth(device)) < math.inf and size >= load * LEAST_GPU_SECONDS * bandwidth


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
