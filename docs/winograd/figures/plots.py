"""The charts, from the matrices, the emulation, the table of devices and the shipped records."""

import math
from collections import defaultdict

import numpy as np
from matplotlib.figure import Figure
from numpy.polynomial import Polynomial

from docs.winograd.figures.style import BLUE, GREEN, GREY, ORANGE, PURPLE, charts
from winoconv.backends.device import named
from winoconv.reference.winograd import measured_error, noise_gain, transforms
from winoconv.solvers.records import shipped


def interpolation() -> Figure:
    tile = transforms(2, 3)
    g, h = Polynomial([2, 7, 1]), Polynomial([1, -2])
    x, points = np.linspace(-1.35, 1.35, 200), np.array(tile.points, dtype=float)
    figure, (left, right) = charts(2)
    for curve, name, colour in ((g, "g(x)", ORANGE), (h, "h(x)", GREEN), (g * h, "s(x) = g(x) h(x)", PURPLE)):
        left.plot(x, curve(x), color=colour, label=name)
        left.plot(points, curve(points), "o", color=colour)
    scales = [*tile.G[:-1, 0], tile.AT[-1, -1]]
    for point, row, scale, colour in zip(
        (*tile.points, "∞"), tile.BT, scales, (BLUE, ORANGE, GREEN, GREY), strict=True
    ):
        basis = Polynomial((row * scale).astype(float))
        right.plot(x, basis(x), color=colour, label=f"L at {point}")
        right.plot(points, basis(points), "o", color=colour)
    left.set(title="Evaluate and multiply", xlabel="x", xticks=points)
    right.set(title="Interpolate", xlabel="x", xticks=points, yticks=[-1, 0, 1], ylim=(-1.9, 1.7))
    left.legend(loc="lower center")
    right.legend(loc="lower center", ncols=2)
    return figure


def error_against_tile() -> Figure:
    sizes = range(2, 9)
    whole = [0, 1, -1, 2, -2, 3, -3, 4, -4]
    figure, panels = charts(2)
    for axes, dtype in zip(panels, ("fp16", "fp32"), strict=True):
        for name, colour, points in (("0, ±1, ±2, ...", ORANGE, whole), ("default points", BLUE, None)):
            errors = [measured_error(transforms(m, 3, points and points[: m + 1]), dtype) for m in sizes]
            axes.semilogy(sizes, errors, "o-", color=colour, label=name)
        axes.axhline(measured_error(transforms(1, 1), dtype), color=GREY, ls="--", label="direct sum")
        axes.set(title=dtype, xlabel="m of F(m x m, 3x3)", xticks=sizes)
    panels[0].set_ylabel("relative L2 error")
    panels[0].legend()
    return figure


def error_against_points() -> Figure:
    figure, (axes,) = charts(1)
    inner, outer = np.linspace(0.3, 1.1, 25).round(3), np.linspace(1.15, 2.65, 16).round(3)
    gains = [[noise_gain(transforms(4, 3, [0, a, -a, b, -b])) for b in outer] for a in inner]
    levels = [2, 2.25, 2.5, 2.75, 3, 3.5, 4, 5]
    filled = axes.contourf(outer, inner, gains, levels, cmap="Blues", norm="log", extend="max")
    figure.colorbar(filled, label="noise gain N of F(4,3)", format="%g", ticks=levels).minorticks_off()
    for tile, name in ((transforms(4, 3), "default"), (transforms(4, 3, "0 +-1 +-2"), "whole numbers")):
        a, b = sorted(float(point) for point in tile.points if point > 0)
        axes.plot(b, a, "o", color=ORANGE, mec="white")
        box = {"fc": "white", "ec": "none", "pad": 2}
        axes.annotate(f"{name}: {noise_gain(tile):.2f}", (b, a), (9, -3), textcoords="offset points", bbox=box)
    axes.set(title="The points 0, ±a, ±b, ∞", xlabel="b", ylabel="a")
    axes.grid(False)
    return figure


def savings() -> Figure:
    figure, (left, right) = charts(2)
    for r, colour in ((5, PURPLE), (3, BLUE), (2, GREY)):
        sizes = range(1, 9)
        left.plot(sizes, [(m * r / len(transforms(m, r).G)) ** 2 for m in sizes], "o-", color=colour, label=f"r = {r}")
    outputs = np.arange(1, 41)
    for m, colour in ((6, ORANGE), (4, GREEN), (2, BLUE)):
        products = np.ceil(outputs / m) * len(transforms(m, 3).G)
        right.plot(outputs, (3 * outputs / products) ** 2, color=colour, label=f"m = {m}")
    right.axhline(1, color=GREY, ls="--")
    left.set(title="Whole tiles of F(m x m, r x r)", xlabel="m", ylabel="direct products / Winograd's", ylim=(0, 12))
    right.set(title="A 3x3 filter, with partial tiles", xlabel="output height and width", ylim=(0, 6.2))
    left.legend(loc="upper left")
    right.legend(loc="upper center", ncols=3, columnspacing=1)
    return figure


def roofline() -> Figure:
    """The model of chapter 8, for one pixel of a large fp16 image with as many filters as channels."""
    device, points = named("sm_90"), len(transforms(2, 3).G)
    channels = np.geomspace(8, 4096, 200)
    direct = 2 * 9 * channels**2 / device.flops("float16")  # seconds
    x = y = 2 * channels / device.bandwidth
    v, m = points**2 / 4 * x, points**2 / 4 * 2 * y  # M is kept in fp32
    figure, (axes,) = charts(1)
    for name, colour, style, seconds in (
        ("fused F(2,3)", BLUE, "-", np.maximum(direct * points / 6, x + y)),
        ("direct", "black", "--", np.maximum(direct, x + y)),
        ("three-pass F(2x2,3x3)", ORANGE, "-", (x + v) + np.maximum(direct * points**2 / 36, v + m) + (m + y)),
    ):
        axes.loglog(channels, direct / seconds, style, color=colour, label=name)
    axes.set(xlabel="channels, and as many filters", ylabel="bound on speed\n(1 = a direct sum at peak rate)")
    axes.set_xticks(ticks := [8, 32, 128, 512, 2048], map(str, ticks))
    axes.set_yticks(heights := [0.03, 0.1, 0.3, 1, 1.5, 2.25], [f"{height:g}" for height in heights])
    axes.set(ylim=(0.02, 2.6), title="A model from an H100's nominal rates, not a measurement")
    axes.minorticks_off()
    above = axes.secondary_xaxis("top", xlabel="operations for each byte in a direct sum")
    above.set_xticks(ticks, [f"{2 * 9 * count / 4:g}" for count in ticks])
    above.minorticks_off()
    axes.legend(loc="lower right")
    return figure


def fused_against_multipass() -> Figure:
    times, problems = defaultdict(dict), {}
    for record in shipped.read_all():
        if "winograd" in record.solver:
            best, kind = times[record.key], "multipass" if "multipass" in record.solver else "fused"
            best[kind], problems[record.key] = min(best.get(kind, math.inf), record.seconds), record.problem
    dots = defaultdict(list)
    for key, problem in problems.items():
        if len(times[key]) == 2:
            is_huge = math.prod(problem.input_shape) > 1e8
            kind = "fp32" if problem.dtype == "float32" else "16 bits, huge image" if is_huge else "16 bits"
            channels = problem.weight_shape[-1 if problem.weight_layout.endswith("C") else 1]
            dots[kind].append((channels, times[key]["fused"] / times[key]["multipass"]))
    figure, (axes,) = charts(1)
    for kind, style, colour in (("16 bits", "o", BLUE), ("16 bits, huge image", "s", GREEN), ("fp32", "^", ORANGE)):
        axes.loglog(*zip(*dots[kind], strict=True), style, color=colour, alpha=0.8, label=kind)
    axes.axhline(1, color=GREY, ls="--")
    axes.text(9, 1.4, "multipass is faster", color=GREY)
    axes.text(9, 0.7, "fused is faster", color=GREY)
    axes.set(xlabel="input channels of a filter", ylabel="fused time / multipass time", title="Measured on an H200")
    axes.set_xticks(ticks := [8, 32, 128, 512, 2048], map(str, ticks))
    axes.set_yticks(heights := [0.5, 1, 2, 4, 8], map(str, heights))
    axes.minorticks_off()
    axes.legend(loc="upper left")
    return figure


def complex_points() -> Figure:
    figure, (left, right) = charts(2, width_ratios=(2, 3))
    circle = np.exp(2j * np.pi * np.linspace(0, 1, 121))
    left.plot(circle.real, circle.imag, color=GREY, lw=0.8)
    for name, roots, colour in (
        ("x, x ± 1", np.array([0, 1, -1]), BLUE),
        ("x² + 1", np.roots([1, 0, 1]), ORANGE),
        ("x² ± x + 1", np.roots([1, 0, 1, 0, 1]), GREEN),
    ):
        left.plot(roots.real, roots.imag, "o", color=colour, label=name)
    left.set(title="The roots of the moduli", aspect="equal", xticks=[-1, 0, 1], xlim=(-1.4, 1.4), ylim=(-2.3, 1.3))
    left.set_yticks([-1, 0, 1], ["\N{MINUS SIGN}i", "0", "i"])
    left.legend(loc="lower center")
    with_moduli = {4: "0 +-1 x^2+1", 6: "0 +-1 x^2+1 x^2+x+1", 8: "0 +-1 x^2+1 x^2+x+1 x^2-x+1"}
    for name, style, colour, tiles in (
        ("real points", "o-", BLUE, [transforms(m, 3) for m in range(2, 7)]),
        ("with moduli", "s", ORANGE, [transforms(m, 3, points) for m, points in with_moduli.items()]),
    ):
        dots = [((3 * tile.m / len(tile.G)) ** 2, noise_gain(tile)) for tile in tiles]
        right.plot(*zip(*dots, strict=True), style, color=colour, label=name)
        for tile, dot in zip(tiles, dots, strict=True):
            right.annotate(tile.m, dot, (6, -9), textcoords="offset points", color=colour)
    right.set(title="F(m,3), labelled with m", xlabel="saving on two axes", ylabel="noise gain N", ylim=(1, 5))
    right.legend(loc="upper left")
    return figure


def winograd_and_fft() -> Figure:
    figure, panels = charts(2)
    for axes, r in zip(panels, (3, 7), strict=True):
        small, sizes = np.arange(r + 1, 13), np.arange(r + 1, 65, 2)
        axes.plot(small, small / (small - r + 1), "o-", color=BLUE, ms=4, label="real points, up to 12")
        axes.plot(sizes, (3 * sizes / 2 - 1) / (sizes - r + 1), color=ORANGE, label="FFT")
        axes.axhline(r, color=GREY, ls="--", label="direct sum")
        axes.set(title=f"{r} taps", xlabel="inputs in a tile", ylim=(0, 1.1 * r))
    panels[0].set_ylabel("real multiplications for each output")
    panels[0].legend(loc="lower right")
    return figure


def integer_bits() -> Figure:
    def bits(matrix: np.ndarray) -> int:
        rows = [(row * math.lcm(*(entry.denominator for entry in row))).astype(int) for row in matrix]
        return 8 + math.ceil(2 * math.log2(max(abs(row).sum() // math.gcd(*row) for row in rows)))

    choices = ((2, "0, ±1"), (4, "0, ±1, ±2"), (4, "0, ±2/3, ±3/2"), (4, "0, ±1, x²+1"))
    tiles, places = [transforms(m, 3, points) for m, points in choices], np.arange(len(choices))
    figure, (axes,) = charts(1)
    for shift, name, matrix, colour in ((-0.18, "inputs", "BT", BLUE), (0.18, "taps", "G", ORANGE)):
        heights = [bits(tile.matrices[matrix]) for tile in tiles]
        axes.bar_label(axes.bar(places + shift, heights, 0.34, color=colour, label=name), color="white", padding=-14)
    for width in (8, 16):
        axes.axhline(width, color=GREY, ls="--", zorder=0.9)
    axes.set_xticks(places, [f"F({m}x{m},3x3)\n{points}" for m, points in choices])
    axes.set(ylabel="bits after the transform", yticks=[0, 8, 16, 24])
    axes.legend(loc="upper left")
    return figure
