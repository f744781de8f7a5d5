"""The passes that build an image with its channels last."""

import pytest
import torch

import winoconv
from winoconv.api.staging import concatenation

NEEDS_GPU = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs PyTorch for a GPU")]


def image(shape, dtype, device):
    return torch.randn(shape[0], *shape[2:], shape[1], device=device).to(dtype).movedim(-1, 1)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
@pytest.mark.parametrize(
    ("axis", "sizes", "dtype", "is_ours"),
    [
        (1, [64, 32, 8, 8, 24, 8, 16, 8], torch.float16, True),
        (2, [2, 1], torch.bfloat16, True),
        (0, [1, 2], torch.float32, True),
        (4, [1, 5], torch.float32, True),
        (1, [8, 4], torch.float16, False),  # half a vector
        (1, [8] * 9, torch.float16, False),
    ],
)
def test_a_concatenation_is_exact(device, axis, sizes, dtype, is_ours, monkeypatch):
    shape, join = (2, 8, 3, 7, 9), concatenation(axis)
    parts = [image((*shape[:axis], size, *shape[axis + 1 :]), dtype, device) for size in sizes]
    expected, shorter = torch.cat(parts, axis), [each[:, :, :, 1:] for each in parts]
    with winoconv.device("sim:gfx942" if device == "cpu" else "gpu"):
        with monkeypatch.context() as patch:
            if is_ours:
                patch.delattr(torch, "cat")
            for _ in range(2):
                assert torch.equal(join(*parts), expected)
        assert torch.equal(join(*shorter), expected[:, :, :, 1:])
