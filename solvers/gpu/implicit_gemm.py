"""`implicit_gemm`: the matrix of patches times the filters, with patches gathered as the product needs them."""

from collections.abc import Iterator

from winoconv.backends.plan import Clear, Plan, Pointer
from winoconv.reference.dtypes import ITEM_BYTES
from winoconv.reference.fusion import Epilogue
from winoconv.solvers.forward import as_forward, phase_count
from winoconv.solvers.gpu.launch import Arena, memory_seconds
from winoconv.solvers.gpu.loops.loop import Tiling
from winoconv.solvers.gpu.loops.narrowing import format_arithmetic, gemm_for
from winoconv.solvers.gpu.loops.portable import PortableLoop
from winoconv.solvers.gpu.loops.split_k import Series, SplitK
from winoconv.solvers.gpu.passes.interleave import Interleaving
from winoconv.solvers.gpu.subnormals import minding_subnormals
from winoconv.solvers.gpu.views.patches import patch_product
from winoconv.solvers.gpu.views.phases import joined_products, joins_phases
from winoconv.solvers.gpu.views.pieces import countable_pieces, depth_objections
from winoconv.solvers.solver import Solver, Task, any_epilogue_on_a_gpu, once_per_task


class ImplicitGemm:
    def series(self, task: Task) -> Series:
        return _patch_series(task)

    def objections(self, task: Task) -> Iterator[str]:
        return depth_objections(task)

    def configs(self, task: Task) -> Iterator[Tiling]:
        return self.series(task).heaviest.tilings()

    def estimate(self, task: Task, config: Tiling) -> float:
        interleaving = _interleaving(task)
        clearing = sum(memory_seconds(task.device, step.size) for step in _clearing(task))
        return clearing + self.series(task).seconds(config) + (interleaving.seconds if interleaving else 0)

    @minding_subnormals
    def plan(self, task: Task, config: Tiling) -> Plan:
        interleaving = _interleaving(task)
        workspace = Arena(used=interleaving.arena.size if interleaving else task.reserved)
        steps, scratch_bytes = self.series(task).launches(config, workspace.next)
        workspace.take(scratch_bytes)
        weaving = interleaving.launches() if interleaving else []
        return Plan((*_clearing(task), *steps, *weaving), workspace.size, format_arithmetic(config))


@once_per_task
def _interleaving(task: Task) -> Interleaving | None:
    return Interleaving(task) if Interleaving.pays(task) and not joins_phases(task.work) else None


@once_per_task
def _clearing(task: Task) -> tuple[Clear, ...]:
    """Where at least half of a data gradient's phases meet no tap, zeroing it all is quicker than a launch for each."""
    work = task.work
    if work.direction != "bwd" or joins_phases(work) or _interleaving(task):
        return ()
    live = sum(phase.taps > 0 for phase in as_forward(work))
    size = work.input_elements * ITEM_BYTES[work.result_dtype]
    is_all_zeros = work.x.data == Pointer("out") and work.epilogue.steps == Epilogue()
    return (Clear(work.x.data, size),) if is_all_zeros and 0 < 2 * live <= phase_count(work) else ()


@once_per_task
def _patch_series(task: Task) -> Series:
    if joins_phases(task.work):  # Hopper's loop, which is not simulated, has not been tried on such products
        loops = (PortableLoop(product, task.device) for product in joined_products(task.work))
        return Series([SplitK(loop.product, task.device, {loop.name: loop}) for loop in loops])
    interleaving = _interleaving(task)
    works = interleaving.pieces if interleaving else [task.work]
    if _clearing(task):
        works = [phase for phase in as_forward(task.work) if phase.taps]
    return Series([gemm_for(patch_product(piece), task) for work in works for piece in countable_pieces(work)])


IMPLICIT_GEMM = Solver(
    1002,
    "implicit_gemm",
    "ImplicitGEMM",
    "a matrix product that gathers its patches as it goes; any geometry",
    tuple(f"ConvHipImplicitGemm{rank}Group{way}Xdlops" for rank in ("", "3D") for way in ("Fwd", "Bwd", "Wrw")),
    gpu=ImplicitGemm(),
    fuses=any_epilogue_on_a_gpu,
)
