"""Every kernel family, as the solvers plan it, through clang and hipRTC for each AMD architecture.

A family has hundreds of variants, so each family of chips takes a different one, and the compilers take turns.
WINOCONV_TEST_ALL_VARIANTS=1 compiles them all, with both compilers and for every chip.
"""

import re
from collections import defaultdict
from functools import cache
from itertools import product

import pytest

from tests.backends.compile.listing import Listing
from tests.backends.compile.test_compilers import needs_hiprtc
from tests.backends.sim.planted import plant
from tests.backends.sim.test_tiles import PRODUCT
from tests.chips import AMD_FAMILIES, in_turn
from tests.sampling import EVERYTHING
from winoconv.backends.compile.compilers import compile_kernel
from winoconv.backends.compile.source import inlined, kernel_files
from winoconv.backends.device import GPUS
from winoconv.cli.selftest_problems import built_in_problems
from winoconv.reference.dtypes import OPERAND_TYPES, SHORT_NAMES
from winoconv.reference.problem import DIRECTIONS, Problem
from winoconv.solvers.choice.selection import candidates, choose
from winoconv.solvers.gpu.passes.bias_gradient import bias_gradient_plan
from winoconv.solvers.gpu.passes.cast import Cast, cast_launches
from winoconv.solvers.gpu.passes.concatenate import concatenation_launches
from winoconv.solvers.gpu.passes.merge_taps import merging_launches
from winoconv.solvers.solver import Options

FAMILIES = sorted(name for name in kernel_files() if name.endswith(".hip") and not name.startswith("hopper"))
NEEDING_MATRIX_CORES = ("aligned", "thin", "direct_bundle")

TF32 = Options("tf32")  # which adds a format to the default ones
LAYER_OF_WHOLE_VECTORS = Problem((8, 64, 64, 264), (256, 3, 3, 264), dtype="float16", padding=1, layout="NHWC")
# Small problems get small tiles, and it is the large tiles that spill.
LARGE = [
    Problem(x, w, dtype=dtype, direction=direction, padding=1, **geometry)
    for x, w, geometry in (
        ((8, 64, 64, 256), (256, 3, 3, 256), {"layout": "NHWC"}),
        ((8, 256, 64, 64), (256, 256, 3, 3), {}),
        ((32, 56, 56, 128), (128, 7, 7, 1), {"layout": "NHWC", "groups": 128}),
        ((32, 56, 56, 128), (128, 3, 3, 4), {"layout": "NHWC", "groups": 32}),
        ((32, 3, 224, 224), (64, 3, 3, 3), {"stride": 2}),
        ((1, 64, 512, 512), (24, 64, 3, 3), {}),
    )
    for dtype in ("float16", "float32")
    for direction in DIRECTIONS
]

_CDNA = {"fp16": "f32_16x16x16_?f16", "bf16": "f32_16x16x16_?bf16", "fp32": "f32_16x16x4_?f32"}
_RDNA = {"fp16": "f32_16x16x16_f16", "bf16": "f32_16x16x16_bf16", "int8": "i32_16x16x16_iu8"}
INSTRUCTIONS = {
    "gfx908": _CDNA | {"bf16": "f32_16x16x8bf16", "int8": "i32_16x16x16i8"},
    "gfx90a": _CDNA | {"int8": "i32_16x16x16i8"},
    "gfx942": _CDNA | {"int8": "i32_16x16x32_i8"},
    "gfx950": _CDNA | {"fp16": "f32_16x16x32_f16", "bf16": "f32_16x16x32_bf16", "int8": "i32_16x16x64_i8"},
}


def targets(chips, turn):
    """Pairs of a chip and a compiler. The newest hipRTC that can be installed without a GPU, 6.3, lacks some chips."""
    for index, arch in enumerate(chips, start=turn):
        known = ["clang"] if arch in ("gfx950", "gfx1153") else ["clang", "hiprtc"]
        for compiler in known if EVERYTHING else [known[index % len(known)]]:
            yield arch, compiler


def case(arch, compiler, *rest):
    return pytest.param(arch, compiler, *rest, marks=[needs_hiprtc] * (compiler == "hiprtc"))


@cache
def variants(arch):
    """The kernels that plans use, by family."""
    found = defaultdict(dict)
    for plan in (plan for each in (*built_in_problems(), *LARGE) for plan in candidates(each, GPUS[arch], TF32)):
        for launch in plan.launches():
            found[launch.kernel.file][launch.kernel] = None
    for layout, dtype in product(("NCHW", "NHWC"), ("bfloat16", "float64")):
        for launch in bias_gradient_plan(64, 96, 3136, layout, dtype, dtype, GPUS[arch]).launches():
            found[launch.kernel.file][launch.kernel] = None
    casts = cast_launches([Cast("a", "out", 1001)], "float32", "bfloat16", GPUS[arch])
    merges = merging_launches((64, 32, 3, 3), (288, 9, 3, 1), (2, 2), "bfloat16", GPUS[arch])
    for launch in (*casts, *merges, *concatenation_launches(["a", "b"], 1000, [64, 128], GPUS[arch])):
        found[launch.kernel.file][launch.kernel] = None
    return {family: list(kernels) for family, kernels in found.items()}


def findings(kernel, arch, compiler):
    device = GPUS[arch]
    binary = compile_kernel(kernel, device, compiler)
    needs, listing = binary.resources, Listing(binary.listing)
    if needs.spills or needs.scratch_bytes:
        yield f"spills or scratch: {needs}"
    if needs.lds_bytes + kernel.shared_bytes > device.shared_bytes:
        yield f"{needs.lds_bytes} bytes of LDS"
    if needs.wave_size != device.wave_size:
        yield f"waves of {needs.wave_size}"
    if unguarded := listing.unguarded_barriers():
        yield f"no LDS wait before the barriers at instructions {unguarded}"
    if not listing.where("s_endpgm") or listing.where("s_swappc|s_setpc"):
        yield "calls or far jumps, which these checks cannot follow"
    if '"tile.h"' in inlined(kernel.file):
        dtype = next(short for short in SHORT_NAMES.values() if f"ELEMENT_{short.upper()}" in dict(kernel.defines))
        expected = INSTRUCTIONS.get(arch, _RDNA if device.matrix else {}).get(dtype)
        used = {listing.instructions[at].split()[0] for at in listing.where("v_mfma|v_wmma")}
        if len(used) != bool(expected) or not all(re.match(f"v_{device.matrix}_{expected}", each) for each in used):
            yield f"matrix instructions {used} in place of {expected}"


def family_cases():
    for turn, family in enumerate(FAMILIES):
        chips = in_turn(AMD_FAMILIES, turn % 2)  # planning for a chip costs as much as compiling several kernels
        for index, (arch, compiler) in enumerate(targets(chips, turn)):
            if GPUS[arch].matrix or not family.startswith(NEEDING_MATRIX_CORES):
                yield case(arch, compiler, family, index / (len(chips) - 1))


@pytest.mark.parametrize(("arch", "compiler", "family", "share"), list(family_cases()))
@pytest.mark.sweep
def test_a_family_compiles_to_sound_code(arch, compiler, family, share):
    kernels = variants(arch).get(family)
    assert kernels, "no problem here, nor in the self-test, reaches this family"
    if not EVERYTHING:
        kernels = [kernels[int((len(kernels) - 1) * share)]]
    found = [f"{finding} in {kernel}" for kernel in kernels for finding in findings(kernel, arch, compiler)]
    assert not found, "\n".join(found)


@pytest.mark.parametrize("arch", [a for a in GPUS if "sm_" in a] if EVERYTHING else ["sm_75", "sm_90", "sm_120"])
@pytest.mark.sweep
def test_every_family_compiles_with_nvrtc(arch):
    families = variants(arch)
    assert set(families) - set(FAMILIES) == (
        {"hopper_product.hip", "hopper_winograd.hip", "hopper_narrowing.hip"} if arch == "sm_90" else set()
    )
    for kernel in (kernels[-1] for kernels in families.values()):
        assert compile_kernel(kernel, GPUS[arch]).resources.lds_bytes + kernel.shared_bytes <= GPUS[arch].shared_bytes


@pytest.mark.parametrize("arch", in_turn(AMD_FAMILIES, 2))
@pytest.mark.parametrize("dtype", OPERAND_TYPES)
def test_each_type_gets_its_matrix_instruction(monkeypatch, arch, dtype):
    kernel = plant(monkeypatch, PRODUCT, dtype=dtype, threads=GPUS[arch].wave_size, header="tile.h").kernel
    assert not list(findings(kernel, arch, "clang"))


@pytest.mark.parametrize(("arch", "compiler"), [case(*each) for each in targets(["gfx942", "gfx1100", "gfx1201"], 0)])
def test_the_portable_loop_moves_whole_vectors_16_bytes_at_a_time_through_two_stages(arch, compiler):
    plan = choose(LAYER_OF_WHOLE_VECTORS, GPUS[arch], Options(), "implicit_gemm")
    kernel = max(plan.launches(), key=lambda launch: launch.seconds).kernel
    listing = Listing(compile_kernel(kernel, GPUS[arch], compiler).listing)
    loop = listing.loop_around(listing.where("v_mfma|v_wmma")[0])
    loads = {line.split()[0] for line in loop if re.match("(global|flat|buffer)_load", line)}
    assert loads in ({"global_load_dwordx4"}, {"global_load_b128"})
    assert {line.split()[0] for line in loop if line.startswith("ds_")} in (
        {"ds_read_b128", "ds_write_b128"},
        {"ds_load_b128", "ds_store_b128"},
    )
    # A single stage would need a second barrier, between its reading and its writing.
    assert sum(bool(re.match(r"s_barrier(_signal|$)", line)) for line in loop) == 1


def test_rdna2_multiplies_fp16_in_pairs(monkeypatch):
    kernel = plant(monkeypatch, PRODUCT, dtype="float16", threads=32, header="tile.h").kernel
    listing = Listing(compile_kernel(kernel, GPUS["gfx1030"]).listing)
    assert len(listing.where("v_dot2c?_f32_f16")) >= 16
    assert not listing.where("v_fma")
