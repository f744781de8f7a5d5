"""The one database key: a problem with its accuracy, determinism and whether its filter is prepared, as text."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from winoconv.reference.activations import activation_of
from winoconv.reference.errors import ProblemError
from winoconv.reference.fusion import Norm
from winoconv.reference.problem import Problem
from winoconv.solvers.solver import ACCURACIES, Options

_NUMBERS = "[0-9]{1,18}(?:,[0-9]{1,18}){0,5}"
_KEY = re.compile(
    rf"(?P<dtype>\w+) (?P<direction>\w+) (?P<layout>\w+),(?P<weight_layout>\w+),(?P<output_layout>\w+)"
    rf" x=(?P<x>{_NUMBERS}) w=(?P<w>{_NUMBERS}) pad=(?P<pad>{_NUMBERS}) stride=(?P<stride>{_NUMBERS})"
    rf" dilation=(?P<dilation>{_NUMBERS}) groups=(?P<groups>[0-9]{{1,18}})(?: transposed=(?P<extra>{_NUMBERS}))?"
    r"(?: norm=(?P<norm>group|rms)\((?P<parts>[0-9]{1,18}),(?P<eps>[0-9.e+-]+)(?P<weight>,weight)?(?P<shift>,bias)?\))?"
    rf"(?: pre_activation=(?P<pre_activation>\S+))?(?: upsample=(?P<upsample>{_NUMBERS}))?"
    r"(?: padding_mode=(?P<padding_mode>\w+))?(?P<bias> bias(?P<per_image>=per_image)?)?"
    r"(?: activation=(?P<activation>\S+))?(?: scale=(?P<scale>[0-9.e+-]+))?(?P<residual> residual)?"
    rf" accuracy=(?P<accuracy>{'|'.join(ACCURACIES)})"
    r"(?P<deterministic> deterministic)?(?P<prepared> prepared)?"
)


def key_of(problem: Problem, options: Options) -> str:
    """As in "float16 fwd NHWC,NHWC,NHWC x=8,56,56,64 w=64,3,3,64 pad=1,1,1,1 stride=1,1 ... accuracy=default"."""
    return (
        f"{problem.dtype} {problem.direction} {problem.layout},{problem.weight_layout},{problem.output_layout}"
        f" x={_listed(problem.input_shape)} w={_listed(problem.weight_shape)}"
        f" pad={_listed(side for pair in problem.padding for side in pair)} stride={_listed(problem.stride)}"
        f" dilation={_listed(problem.dilation)} groups={problem.groups}"
        + f" transposed={_listed(problem.output_padding)}" * problem.transposed
        + f" norm={problem.norm}" * bool(problem.norm)
        + f" pre_activation={activation_of(problem.pre_activation)}" * bool(problem.pre_activation)
        + f" upsample={_listed(problem.upsample)}" * (problem.upsample != (1,))
        + f" padding_mode={problem.padding_mode}" * (problem.padding_mode != "zeros")
        + " bias" * problem.bias
        + "=per_image" * problem.bias_per_image
        + f" activation={activation_of(problem.activation)}" * bool(problem.activation)
        + f" scale={problem.scale!r}" * (problem.scale != 1)
        + " residual" * problem.residual
        + f" accuracy={options.accuracy_for(problem.dtype)}"
        + " deterministic" * options.deterministic
        + " prepared" * options.prepared
    )


@lru_cache(maxsize=256)
def parse_key(key: str) -> tuple[Problem, Options]:
    """The inverse of `key_of`, with the default workspace limit. Any other spelling raises `ProblemError`."""
    match = _KEY.fullmatch(key)
    if not match:
        raise ProblemError(f"{key[:200]!r} is not a key")

    def numbers(name: str) -> list[int]:
        return [int(number) for number in (match[name] or "0").split(",")]

    def real(text: str) -> float:
        try:
            return float(text)
        except ValueError:
            raise ProblemError(f"{text[:40]!r} in a key is not a number") from None

    def activation(text: str | None) -> Any:
        name, _, given = (text or "").removesuffix(")").partition("(")
        return (name, *map(real, given.split(","))) if given else text

    pads, norm = numbers("pad"), None
    if match["norm"]:
        norm = Norm(match["norm"], int(match["parts"]), real(match["eps"]), bool(match["weight"]), bool(match["shift"]))
    problem = Problem(
        numbers("x"),
        numbers("w"),
        padding=list(zip(pads[::2], pads[1::2], strict=False)),
        stride=numbers("stride"),
        dilation=numbers("dilation"),
        groups=int(match["groups"]),
        transposed=bool(match["extra"]),
        output_padding=numbers("extra"),
        bias=bool(match["bias"]),
        bias_per_image=bool(match["per_image"]),
        norm=norm,
        pre_activation=activation(match["pre_activation"]),
        upsample=numbers("upsample") if match["upsample"] else 1,
        padding_mode=match["padding_mode"] or "zeros",
        activation=activation(match["activation"]),
        scale=real(match["scale"] or "1"),
        residual=bool(match["residual"]),
        dtype=match["dtype"],
        direction=match["direction"],
        layout=match["layout"],
        weight_layout=match["weight_layout"],
        output_layout=match["output_layout"],
    )
    options = Options(match["accuracy"], bool(match["deterministic"]), bool(match["prepared"]))
    if key_of(problem, options) != key:
        raise ProblemError(f"the key {key!r} should be spelt {key_of(problem, options)!r}")
    return problem, options


def _listed(numbers: Iterable[int]) -> str:
    return ",".join(map(str, numbers))
