"""`report`: what became of each layer."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import nn

from winoconv.reference.problem import Problem
from winoconv.torch.entries import entry_of
from winoconv.torch.fallback import reasons_for
from winoconv.torch.modules import LAYERS, label_of, route_of
from winoconv.torch.optimized_route import OptimizedRoute
from winoconv.torch.optimizing import models_of
from winoconv.torch.route import Route


class Row(NamedTuple):
    """One layer, as of its latest call."""

    layer: str
    ran_by: str  # "winoconv" with the solver, "PyTorch" or "not called"
    fused: tuple[str, ...]
    why_not_more: str
    bytes_held: int

    def __str__(self) -> str:
        return "  ".join(filter(None, _cells(self)))


class Rows(list[Row]):
    """It prints as a table."""

    def __repr__(self) -> str:
        lines = [("layer", "ran by", "fused", "bytes held", "why not more"), *map(_cells, self)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def report(target: Any) -> Rows:
    """A printable list with a row for each convolution layer: who ran it, what was fused, why not more, bytes held."""
    return Rows(row for prefix, model in models_of(target, "report").items() for row in _rows(model, prefix))


def _rows(model: nn.Module, prefix: str) -> Iterator[Row]:
    for name, module in model.named_modules(prefix=prefix):
        if (entry := entry_of(module)) and entry.route.site.latest:
            yield _row(entry.route.label, entry.route)
        if route := route_of(module):
            yield _row(name or "the model", route)
        elif isinstance(module, LAYERS) or reasons_for(label_of(name, module)):
            reasons = reasons_for(label_of(name, module)) or ["it has not been converted"]
            yield Row(name or "the model", "PyTorch", (), "; ".join(reasons), 0)


def _row(name: str, route: Route) -> Row:
    held, latest = route.kept.preparations.bytes if route.kept else 0, route.site.latest
    notes = route.notes if isinstance(route, OptimizedRoute) else {}
    listed = reasons_for(str(latest.problem) if latest else route.label)
    if reason := route.refusal or getattr(route, "why_pytorch", "") or "; ".join(listed):
        return Row(name, "PyTorch", (), reason, held)
    if latest is None:
        return Row(name, "not called", (), "or only in compiled or traced code", held)
    reasons = [f"its {side} {notes[side]}" for side in ("input", "result") if notes.get(side)]
    if not isinstance(route, OptimizedRoute):
        reasons.append("convert fuses only the bias")
    if route.frozen and route.freezer.objection:
        reasons.append(f"its weight is not frozen, as {route.freezer.objection}")
    before = route.fused_before if isinstance(route, OptimizedRoute) else ()
    fused = tuple(dict.fromkeys((*before, *_steps(latest.problem))))
    return Row(name, f"winoconv {latest.plan.solver}", fused, "; ".join(reasons), held)


def _steps(problem: Problem) -> Iterator[str]:
    after = problem.epilogue
    if after.bias:
        yield "bias per image" if after.bias_per_image else "bias"
    if after.activation:
        yield f"then {after.activation.name}"
    yield from ["scale"] * (after.scale != 1) + ["residual"] * after.residual


def _cells(row: Row) -> tuple[str, ...]:
    return row.layer, row.ran_by, ", ".join(row.fused), str(row.bytes_held), row.why_not_more
