"""Nearest upsampling before a convolution, as a transposed convolution of the small image.

Taps that fall on copies of one pixel are added up first. Doubling an image before a 3x3 filter then costs 4 products
for each output in place of 9, and the large image is never written.
"""

import math
from collections.abc import Callable

from torch import Tensor

from winoconv.api.call import Call
from winoconv.api.staging import merging

LEAST_SAVING = 2  # Winograd saves less than this on the direct form
LEAST_PIXELS_PER_CHANNEL = 4  # below it, adding up the taps costs more than it saves


def pays(call: Call, x: Tensor, w: Tensor) -> bool:
    """`call` has an entry for each axis in its geometry."""
    if call.upsample == 1 or call.padding_mode != "zeros" or call.groups != 1 or call.accuracy == "strict":
        return False
    taps = w.shape[2:]
    is_plain = set(call.stride) == set(call.dilation) == {1}
    fits = all(pads[0] == pads[1] < count for pads, count in zip(call.padding, taps, strict=True))
    products = math.prod((count + factor - 1) / factor for count, factor in zip(taps, call.upsample, strict=True))
    is_large = x.numel() // x.shape[1] >= LEAST_PIXELS_PER_CHANNEL * x.shape[1]
    return is_plain and fits and is_large and LEAST_SAVING * products <= taps.numel()


def as_transposed(call: Call, w: Tensor) -> tuple[Call, Callable[[Tensor], Tensor]]:
    """The equivalent call, and what makes its filter on a GPU."""
    pads = zip(call.padding, w.shape[2:], strict=True)
    padding = tuple((count - 1 - before, count - 1 - after) for (before, after), count in pads)
    return call._replace(transposed=True, stride=call.upsample, upsample=1, padding=padding), merging(call.upsample)
