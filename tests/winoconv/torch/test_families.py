"""`optimize` on models as libraries spell them."""

import pytest
import torch

import winoconv
from tests.winoconv.torch.families import FAMILIES, build
from winoconv.torch import optimize, report

# The operations that must not be left to PyTorch, and steps that the report must show.
FUSED = {
    "kl decoder": ("silu upsample_nearest2d", "GroupNorm, silu, upsample, residual"),
    "kl encoder": ("silu constant_pad_nd", "GroupNorm, silu, pad zeros, residual"),
    "unet": ("upsample_nearest2d", "GroupNorm, bias per image, residual"),
    "wan": ("constant_pad_nd", "pad zeros, residual"),
    "qwen": ("constant_pad_nd", "pad zeros, residual"),
    "hunyuan": ("silu replication_pad3d", "GroupNorm, silu, pad replicate, residual"),
    "ltx": ("", "residual"),
    "esrgan": ("leaky_relu upsample_nearest2d", "then leaky_relu, scale, residual, upsample"),
    "hifigan": ("leaky_relu", "leaky_relu, then leaky_relu, residual"),
    "dac": ("sin", "snake, residual"),
}


def error(result, exact):
    return float((result.to(exact) - exact).norm() / exact.norm())


def operations_and_result(call, x):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True) as profile:
        y = call(x)
    return {event.name.removeprefix("aten::") for event in profile.events()}, y


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_a_family_gives_eager_values_with_its_chains_fused(family, departures):
    model, call, x = build(family)
    expected = call(x)
    optimize(model, strict=True)
    call(x)
    operations, y = operations_and_result(call, x)
    assert (type(y), y.stride()) == (torch.Tensor, expected.stride())
    assert error(y, expected) < 2e-5
    assert error(call(x), expected) < 2e-5
    assert departures[-1] is None
    gone, steps = FUSED[family]
    assert not {"convolution", *gone.split()} & operations
    assert set(steps.split(", ")) <= {step for row in report(model) for step in row.fused}


def check_in_16_bits(family, device, where):
    model, call, x = build(family)
    exact = call(x)
    torch.nn.Module.to(model, device, torch.bfloat16)
    x = x.to(device, torch.bfloat16)
    expected = call(x)
    optimize(model, strict=True)
    with where:
        y, again = call(x), call(x)
    assert error(again, exact) < 2 * error(expected, exact)
    assert y.stride() == expected.stride()
    assert error(y, exact) < 2 * error(expected, exact)
    return {step for row in report(model) for step in row.fused}


@pytest.mark.parametrize("family", ["wan", "esrgan"])
@torch.no_grad()
def test_kernels_write_into_concatenations(family):
    steps = check_in_16_bits(family, "cpu", winoconv.device("sim:gfx942"))
    assert steps >= ({"cat", "RMSNorm", "silu"} if family == "wan" else {"cat"})


@torch.no_grad()
def test_copies_of_the_first_and_last_frames_are_a_padding():
    assert check_in_16_bits("ltx", "cpu", winoconv.device("sim:gfx942")) >= {"RMSNorm", "silu", "pad replicate"}


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs PyTorch for a GPU")
@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_a_family_on_a_gpu(family, monkeypatch):
    pytest.importorskip("diffusers")
    monkeypatch.setattr("winoconv.torch.deferral.worth.LEAST_GPU_SECONDS", 0)
    assert check_in_16_bits(family, "cuda", torch.device("cuda")) >= set(FUSED[family][1].split(", ")) - {"upsample"}
