"""The workloads that `models.py` times, with random weights. They need diffusers, transformers and torchvision."""

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

FP16, BF16, FP32 = torch.float16, torch.bfloat16, torch.float32


class Workload(NamedTuple):
    """A training step keeps fp32 weights, and has `dtype` through autocast."""

    build: Callable[[], nn.Module]
    shape: tuple[int, ...]
    dtype: torch.dtype
    call: Callable[[Any, Tensor], Tensor] = lambda model, x: model(x)
    channels_last: bool = False
    trains: bool = False


def diffusers_model(name: str, **settings: Any) -> Callable[[], Any]:
    return lambda: getattr(importlib.import_module("diffusers"), name)(**settings)


def torchvision_model(name: str) -> Callable[[], Any]:
    return lambda: importlib.import_module("torchvision").models.get_model(name)


def hifigan() -> Any:
    import transformers

    return transformers.SpeechT5HifiGan(transformers.SpeechT5HifiGanConfig(initializer_range=0.02))


def dac() -> Any:
    import transformers

    return transformers.DacModel(transformers.DacConfig()).decoder


class Dense(nn.Module):
    """ESRGAN's block."""

    def __init__(self) -> None:
        super().__init__()
        self.growing = nn.ModuleList(nn.Conv2d(64 + 32 * index, 32, 3, padding=1) for index in range(4))
        self.last = nn.Conv2d(192, 64, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        seen = [x]
        for conv in self.growing:
            seen.append(nn.functional.leaky_relu(conv(torch.cat(seen, 1)), 0.2))
        return x + 0.2 * self.last(torch.cat(seen, 1))


def esrgan() -> nn.Module:
    head = nn.Upsample(scale_factor=2), nn.Conv2d(64, 64, 3, padding=1), nn.Conv2d(64, 3, 3, padding=1)
    return nn.Sequential(nn.Conv2d(3, 64, 3, padding=1), *(Dense() for _ in range(12)), *head)


def unet3d() -> nn.Module:
    def block(channels: int, filters: int, stride: int = 1) -> tuple[nn.Module, ...]:
        return nn.Conv3d(channels, filters, 3, stride, 1), nn.InstanceNorm3d(filters), nn.LeakyReLU()

    down = *block(1, 32), *block(32, 32), *block(32, 64, 2), *block(64, 64), *block(64, 128, 2), *block(128, 128)
    up = nn.ConvTranspose3d(128, 64, 2, 2), *block(64, 64), nn.ConvTranspose3d(64, 32, 2, 2), *block(32, 32)
    return nn.Sequential(*down, *up, nn.Conv3d(32, 4, 1))


def decode(model: Any, x: Tensor) -> Tensor:
    return model.decode(x).sample


def decode_frames(model: Any, x: Tensor) -> Tensor:
    return model.decode(x, num_frames=len(x)).sample


def encode(model: Any, x: Tensor) -> Tensor:
    return model.encode(x).latent_dist.mean


def denoise(model: Any, x: Tensor) -> Tensor:
    return model(x, x.new_full((), 500), x.new_ones(len(x), 77, 768)).sample


def flux_decoder() -> Any:
    return flux_vae().decoder


def training(name: str, batch: int, dtype: torch.dtype, channels_last: bool = False) -> Workload:
    return Workload(torchvision_model(name), (batch, 3, 224, 224), dtype, channels_last=channels_last, trains=True)


FOUR_LEVELS = {
    "block_out_channels": (128, 256, 512, 512),
    "layers_per_block": 2,
    "down_block_types": ("DownEncoderBlock2D",) * 4,
}
flux_vae = diffusers_model("AutoencoderKL", latent_channels=16, up_block_types=("UpDecoderBlock2D",) * 4, **FOUR_LEVELS)
svd_vae = diffusers_model("AutoencoderKLTemporalDecoder", **FOUR_LEVELS)
sd_unet = diffusers_model("UNet2DConditionModel", cross_attention_dim=768)

HEADLINE = {
    "flux-vae": Workload(flux_decoder, (1, 16, 128, 128), BF16),
    "flux-vae-nhwc": Workload(flux_decoder, (1, 16, 128, 128), BF16, channels_last=True),
    "flux-vae-fp32": Workload(flux_decoder, (1, 16, 96, 96), FP32),
    "sd-unet": Workload(sd_unet, (8, 4, 64, 64), FP16, denoise),
    "wan-vae": Workload(diffusers_model("AutoencoderKLWan"), (1, 16, 3, 60, 104), BF16, decode),
    "esrgan": Workload(esrgan, (1, 3, 360, 640), FP16),
    "hifigan": Workload(hifigan, (8, 800, 80), FP16),
    "dac": Workload(dac, (4, 1024, 430), FP32),
    "resnet50-infer-b1": Workload(torchvision_model("resnet50"), (1, 3, 224, 224), FP16),
    "resnet50-train": training("resnet50", 128, BF16, channels_last=True),
    "resnet50-train-fp32": training("resnet50", 64, FP32),
    "convnext-train": training("convnext_tiny", 128, BF16, channels_last=True),
    "efficientnet-train": training("efficientnet_b0", 128, FP16),
    "regnet-train": training("regnet_y_3_2gf", 96, BF16, channels_last=True),
    "unet3d-train": Workload(unet3d, (2, 1, 96, 128, 128), FP16, trains=True),
}
OTHERS = {
    "flux-encoder": Workload(flux_vae, (1, 3, 1024, 1024), BF16, encode),
    "flux-vae-512": Workload(flux_decoder, (1, 16, 64, 64), FP16),
    "sd-unet-b2": Workload(sd_unet, (2, 4, 64, 64), FP16, denoise),
    "wan-encoder": Workload(diffusers_model("AutoencoderKLWan"), (1, 3, 9, 480, 832), BF16, encode),
    "qwen-vae": Workload(diffusers_model("AutoencoderKLQwenImage"), (1, 16, 1, 128, 128), BF16, decode),
    "hunyuan-vae": Workload(diffusers_model("AutoencoderKLHunyuanVideo"), (1, 16, 3, 40, 64), BF16, decode),
    "ltx-vae": Workload(diffusers_model("AutoencoderKLLTXVideo"), (1, 128, 5, 16, 24), BF16, decode),
    "cogvideox-vae": Workload(diffusers_model("AutoencoderKLCogVideoX"), (1, 16, 3, 60, 90), BF16, decode),
    "mochi-vae": Workload(diffusers_model("AutoencoderKLMochi"), (1, 12, 2, 40, 64), BF16, decode),
    "tiny-vae": Workload(diffusers_model("AutoencoderTiny"), (4, 4, 128, 128), FP16, decode),
    "oobleck": Workload(diffusers_model("AutoencoderOobleck"), (2, 64, 256), FP16, decode),
    "flux2-vae": Workload(diffusers_model("AutoencoderKLFlux2"), (1, 32, 96, 160), BF16, decode),
    "svd-vae": Workload(svd_vae, (4, 4, 72, 128), FP16, decode_frames),
    "hunyuan15-vae": Workload(diffusers_model("AutoencoderKLHunyuanVideo15"), (1, 32, 3, 20, 32), BF16, decode),
    "ltx2-vae": Workload(diffusers_model("AutoencoderKLLTX2Video"), (1, 128, 5, 16, 24), BF16, decode),
    "cosmos-vae": Workload(diffusers_model("AutoencoderKLCosmos"), (1, 16, 5, 60, 104), BF16, decode),
    "dc-vae": Workload(diffusers_model("AutoencoderDC"), (1, 32, 32, 32), BF16, decode),
}
WORKLOADS = HEADLINE | OTHERS
