"""Whole models under `optimize`, untuned, against eager PyTorch: `python benchmarks/models.py [WORKLOAD ...]`.

cuDNN is autotuned, and TF32 is as PyTorch has it. Both sides run in this process on the same weights and data, in
alternating rounds; times are medians, and a ratio is PyTorch's time over ours. "host" is the time that a side takes
to queue a step, so PyTorch's shows how quick the machine is. Memory is the allocator's peak above the model and its
input. An error is the relative L2 distance from a run in fp32 with TF32 off. The first call is cold if WINOCONV_HOME
is empty and CUDA_CACHE_DISABLE=1 turns NVRTC's own cache off.
"""

import argparse
import gc
import statistics
import sys
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter

import torch
from models_workloads import FP32, HEADLINE, WORKLOADS, Workload
from torch import Tensor, nn

import winoconv.torch

ROUNDS, STEPS_PER_ROUND = 5, 3
PROFILED_KERNELS = 16
MIB = 1 << 20
COLUMNS = (
    *("model", "PyTorch, ms", "ours, ms", "ratio", "PyTorch's host, ms", "our host, ms", "torch.compile, ms"),
    *("first call, s", "PyTorch, MiB", "ours, MiB", "PyTorch's error", "our error"),
)

Step = Callable[[], Tensor]


def built(workload: Workload) -> tuple[nn.Module, Tensor]:
    """The same each time. A model with `weight_norm` cannot be copied."""
    torch.manual_seed(0)
    dtype = FP32 if workload.trains else workload.dtype
    layout = torch.channels_last if workload.channels_last else torch.preserve_format
    with torch.device("cuda"):
        model, x = workload.build().train(workload.trains), torch.randn(workload.shape)
    return nn.Module.to(model, "cuda", dtype, memory_format=layout), x.to(dtype, memory_format=layout)


def step(workload: Workload, model: nn.Module, x: Tensor, call: Callable[..., Tensor] | None = None) -> Tensor:
    autocast = torch.autocast("cuda", workload.dtype, enabled=workload.trains and workload.dtype != FP32)
    with torch.set_grad_enabled(workload.trains), autocast:
        y = (call or workload.call)(model, x)
    if workload.trains:
        model.zero_grad()
        y.float().square().mean().backward()
    return y.detach()


def exact_result(workload: Workload) -> Tensor:
    model, x = built(workload)
    with torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
        return seeded(partial(step, workload._replace(dtype=FP32), model.float(), x.float()))


def seeded(run: Step) -> Tensor:
    """So that all sides drop the same paths."""
    torch.manual_seed(0)
    return run()


def error(result: Tensor, exact: Tensor) -> float:
    return float((result.to(exact) - exact).norm() / exact.norm())


def seconds(run: Step, count: int = 1) -> tuple[float, float]:
    """Of one step: until it is queued, and until it is done."""
    torch.cuda.synchronize()
    start = perf_counter()
    for _ in range(count):
        run()
    queued = perf_counter()
    torch.cuda.synchronize()
    return (queued - start) / count, (perf_counter() - start) / count


def median_seconds(steps: Sequence[Step]) -> list[float]:
    rounds = [[seconds(run, STEPS_PER_ROUND)[1] for run in steps] for _ in range(ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def peak_bytes(run: Step) -> int:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    run()
    return torch.cuda.max_memory_allocated() - before


def print_profile(side: str, run: Step) -> None:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        seconds(run)
    events = sorted(profile.key_averages(), key=lambda event: -event.self_device_time_total)
    print(f"{side}: {sum(event.self_device_time_total for event in events):.0f} us on the GPU", file=sys.stderr)
    for event in events[:PROFILED_KERNELS]:
        print(f"{event.self_device_time_total:9.0f} us {event.count:4} x {event.key[:80]}", file=sys.stderr)


def measure(workload: Workload, with_compile: bool, with_profile: bool) -> list[str]:
    model, x = built(workload)
    theirs = partial(step, workload, model, x)
    ours = partial(step, workload, winoconv.torch.optimize(built(workload)[0]), x)
    first_call, exact = seconds(ours)[1], exact_result(workload)
    steps: list[Step] = [theirs, ours]
    if with_compile:
        torch.compiler.reset()
        steps.append(partial(theirs, torch.compile(workload.call)))
    errors = [error(seeded(run), exact) for run in steps]  # this also autotunes and compiles
    peer, own, *compiled = median_seconds(steps)
    hosts = [min(seconds(run)[0] for _ in range(ROUNDS)) for run in (theirs, ours)]
    if with_profile:
        print_profile("PyTorch", theirs)
        print_profile("ours", ours)
    return [
        *(f"{peer * 1e3:.1f}", f"{own * 1e3:.1f}", f"{peer / own:.2f}", *(f"{each * 1e3:.1f}" for each in hosts)),
        *("".join(f"{each * 1e3:.1f}" for each in compiled), f"{first_call:.1f}"),
        *(f"{peak_bytes(run) / MIB:.0f}" for run in (theirs, ours)),
        *(f"{each:.1e}" for each in errors[:2]),
    ]


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=f"{', '.join(WORKLOADS)}; by default the first 15")
    parser.add_argument("--compile", action="store_true", help="also time torch.compile without winoconv")
    parser.add_argument("--profile", action="store_true", help="also list each side's longest kernels")
    parser.add_argument("--shape", type=int, nargs="+", metavar="SIZE", help="of the input, such as 1 16 64 64")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in WORKLOADS]:
        parser.error(f"unknown workload {unknown[0]}; there are {', '.join(WORKLOADS)}")
    if not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU")
    torch.backends.cudnn.benchmark = True
    print(f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}, cuDNN {torch.backends.cudnn.version()}\n")
    print_row(*COLUMNS)
    print_row("---", *["--:"] * (len(COLUMNS) - 1))
    failures = 0
    for name in args.names or HEADLINE:
        workload = WORKLOADS[name]._replace(shape=tuple(args.shape)) if args.shape else WORKLOADS[name]
        try:
            print_row(name, *measure(workload, args.compile, args.profile))
        except Exception:
            traceback.print_exc()
            failures += 1
        gc.collect()
        torch.cuda.empty_cache()
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
