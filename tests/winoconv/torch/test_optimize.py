"""What `optimize` fuses, reports and holds, and its settings."""

import copy
import gc
import io
import weakref

import accelerate
import pytest
import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn import functional

import winoconv
from tests.winoconv.torch.blocks import Block, pair
from tests.winoconv.torch.families import kl
from tests.winoconv.torch.helpers import assert_close
from winoconv.api.call import Call
from winoconv.api.executable import Executable
from winoconv.backends.device import cpu
from winoconv.solvers.choice.selection import Selection
from winoconv.solvers.choice.sparing import is_sparing
from winoconv.solvers.solver import Options
from winoconv.torch import convert, optimize, optimized_route, report, restore, tuning
from winoconv.torch.deferral import upsampling, worth
from winoconv.torch.spelling import torch_call


@torch.no_grad()
def test_a_block_is_two_calls_and_the_report_says_so(x, ran):
    ours, theirs = pair()
    assert [row.ran_by for row in report(ours)] == ["not called"] * 2
    assert_close(ours(x), theirs(x))
    first, second = ran
    assert (first.prologue.norm.groups, first.activation, second.epilogue.residual) == (2, "silu", True)
    assert [(row.layer, row.fused, row.why_not_more, row.bytes_held) for row in report(ours)] == [
        ("first", ("GroupNorm", "silu", "bias", "then silu"), "", 0),
        ("second", ("bias", "residual"), "", 0),
    ]
    assert str(report(ours)).splitlines()[0].split("  ")[0] == "layer"


@torch.no_grad()
def test_the_report_names_what_ended_a_chain(x):
    ours, _ = pair(torch.tanh)
    ours(x)
    assert [row.why_not_more for row in report(ours)] == ["its result goes to tanh", "its input comes from tanh"]


@torch.no_grad()
def test_a_transformer_block_goes_unwatched_and_may_write_to_what_is_pending(x):
    class Attention(nn.Sequential):
        def forward(self, pending):
            modes.append(torch.overrides._get_current_function_mode_stack())
            source.mul_(2)
            return super().forward(pending)

    modes, source = [], x.clone()
    ours, theirs = pair(Attention(*(nn.Linear(5, 5) for _ in range(4))))
    y, source = ours(source), x.clone()
    assert_close(y, theirs(source))
    assert modes == [[], []]
    assert report(ours)[0].why_not_more == "its result goes to Attention"
    assert type(restore(ours).middle) is Attention


@pytest.mark.parametrize(("channels", "fused"), [(8, ("bias",)), (16, ("silu", "bias"))])
@torch.no_grad()
def test_images_count_for_the_size_at_which_fusing_pays_and_filters_do_not(channels, fused, monkeypatch):
    monkeypatch.setattr(worth, "_bandwidth", lambda device: 1000 / worth.LEAST_GPU_SECONDS)
    model = optimize(nn.Sequential(nn.SiLU(), nn.Conv2d(channels, 8, 3, padding=1), nn.BatchNorm2d(8)))
    model(torch.randn(1, channels, 4, 4))
    assert report(model)[0].fused == fused


@torch.no_grad()
def test_a_call_that_begins_with_many_small_layers_is_left_alone_from_the_first(monkeypatch):
    monkeypatch.setattr(worth, "_bandwidth", lambda device: 1000 / worth.LEAST_GPU_SECONDS)
    for count, fused in ((worth.MOST_SMALL_CONVOLUTIONS - 1, ("silu",)), (worth.MOST_SMALL_CONVOLUTIONS, ())):
        small, large = [nn.Conv2d(1, 1, 1)] * count, nn.Conv2d(16, 1, 1, bias=False)
        norms = nn.BatchNorm2d(16), nn.BatchNorm2d(16)
        model = optimize(nn.Sequential(*small, nn.Conv2d(1, 16, 1), *norms, nn.SiLU(), large))
        model(torch.randn(1, 1, 4, 4))
        assert report(model)[-1].fused == fused


@pytest.mark.parametrize(("linear_layers", "fused"), [(0, ("silu", "bias")), (1, ("bias",))])
@torch.no_grad()
def test_linear_layers_raise_the_size_at_which_fusing_pays(linear_layers, fused, monkeypatch):
    monkeypatch.setattr(worth, "_bandwidth", lambda device: 1000 / worth.LEAST_GPU_SECONDS)
    model = optimize(nn.Sequential(nn.SiLU(), nn.Conv2d(16, 8, 3, padding=1), *[nn.Linear(4, 4)] * linear_layers))
    model(torch.randn(1, 16, 4, 4))
    assert report(model)[0].fused == fused


@torch.no_grad()
def test_a_model_with_little_else_than_what_can_be_fused_is_fused_at_any_size(monkeypatch):
    monkeypatch.setattr(worth, "_bandwidth", lambda device: 1000 / worth.LEAST_GPU_SECONDS)
    model = optimize(nn.Sequential(nn.SiLU(), nn.Conv2d(8, 8, 3, padding=1)))
    model(torch.randn(1, 8, 4, 4))
    assert report(model)[0].fused == ("silu", "bias")


def test_only_the_first_call_of_each_purpose_gets_the_best_kernels_at_any_price(x):
    model, seen = optimize(Block()), []
    model.norm.register_forward_hook(lambda *_: seen.append(is_sparing.get()))
    for records, size in ((False, 5), (False, 4), (True, 4), (True, 5)):
        with torch.set_grad_enabled(records):
            model(x[..., :size])
    assert (seen, is_sparing.get()) == ([False, True, False, True], False)


def test_restore_undoes_all_and_nothing_global_is_patched(x, transforms):
    gc.collect()
    ours, theirs = pair()
    with torch.no_grad():
        ours(x)
        assert not transforms
        assert "data" not in vars(nn.Parameter)
        optimize(ours, freeze=True)(x)
    assert all(row.bytes_held for row in report(ours))
    assert restore(ours) is ours
    assert "data" not in vars(nn.Parameter)
    for mine, original in zip(ours.modules(), theirs.modules(), strict=True):
        assert (type(mine), vars(mine).keys()) == (type(original), vars(original).keys())
    assert type(restore(convert(nn.Conv1d(1, 1, 1)))) is nn.Conv1d


@torch.no_grad()
def test_copies_and_pickles_stay_optimized(x, ran):
    (ours, theirs), file = pair(), io.BytesIO()
    ours(x)
    torch.save(ours, file)
    for each in (copy.deepcopy(ours), torch.load(io.BytesIO(file.getvalue()), weights_only=False)):
        assert_close(each(x), theirs(x))
        assert ran[-1].prologue or ran[-2].activation
    assert len(ran) == 6


def test_a_pipeline_is_reached_through_decode_whole_and_tiled(ran):
    import diffusers

    unet = diffusers.UNet2DModel(
        sample_size=8, in_channels=4, out_channels=4, block_out_channels=(8,), norm_num_groups=4, add_attention=False,
        down_block_types=("DownBlock2D",), up_block_types=("UpBlock2D",), layers_per_block=1,
    )  # fmt: skip
    pipeline = diffusers.LDMPipeline(vqvae=kl().eval(), unet=unet.eval(), scheduler=diffusers.DDIMScheduler())
    pipeline.set_progress_bar_config(disable=True)
    pipeline.vqvae.tile_latent_min_size, pipeline.vqvae.tile_sample_min_size = 4, 8

    def images():
        for is_tiled in (False, True):
            pipeline.vqvae.use_tiling = is_tiled
            yield pipeline(generator=torch.Generator().manual_seed(0), num_inference_steps=2, output_type="np").images

    expected = list(images())
    assert optimize(pipeline) is pipeline
    torch.testing.assert_close(list(images()), expected, rtol=0, atol=1e-3)
    fused = {row.layer: row.fused for row in report(pipeline)}
    assert "GroupNorm" in fused["vqvae.decoder.conv_out"]
    assert "GroupNorm" in fused["unet.conv_out"]
    count = len(ran)
    restore(pipeline)
    next(images())
    assert len(ran) == count


class Casting(nn.Conv2d):
    """As ComfyUI's layers do."""

    def forward(self, x):
        return self._conv_forward(x, self.weight.to(x.dtype)[:, : x.shape[1]], self.bias.to(x.dtype))


def test_layers_that_cast_their_weights_under_inference_mode_fuse_and_see_a_merge(x, ran):
    with torch.inference_mode():
        theirs = Block(functional.silu, Casting)
        theirs.first.half()
        ours = optimize(copy.deepcopy(theirs), strict=True)
        for _ in range(2):
            assert_close(ours(x), theirs(x))
            for model in (ours, theirs):
                model.first.weight.data += 0.125
    assert [bool(problem.prologue) for problem in ran] == [True, False] * 2


@pytest.mark.parametrize("offloads_first", [False, True])
@torch.no_grad()
def test_offloaded_weights_are_let_go(offloads_first, x, ran):
    theirs, onloaded = Block(), []
    ours = copy.deepcopy(theirs)
    steps = [optimize, lambda model: accelerate.cpu_offload(model, torch.device("cpu"))]
    for step in steps[::-1] if offloads_first else steps:
        step(ours)
    inner = ours.first._old_forward
    ours.first._old_forward = lambda x: onloaded.append(weakref.ref(ours.first.weight)) or inner(x)
    assert_close(ours(x), theirs(x))
    assert len(ran) == 2
    assert [each() for each in onloaded] == [None]


@pytest.mark.parametrize("kind", ["sum in place", "narrowing cast"])
@torch.no_grad()
def test_pending_work_lets_go_of_large_temporaries(kind, x):
    class Model(nn.Sequential):
        def forward(self, x):
            results, terms = [self[0](x)], []
            for _ in range(6):
                terms.append(weakref.ref(term := x.exp()))
                results += [results[0].add_(term)] if kind == "sum in place" else [term.half(), self[0](x)]
            return sum(each() is not None for each in terms)

    assert optimize(Model(nn.Conv2d(8, 8, 1)))(x) <= 2


@pytest.mark.filterwarnings("ignore::winoconv.SlowFallbackWarning")
@torch.no_grad()
def test_out_of_memory_it_retries_with_less_workspace(monkeypatch):
    def scarce(self, arrays):
        asked.append(self.plan.workspace_bytes)
        if asked[-1] or is_full:
            raise torch.OutOfMemoryError("no room")
        return run(self, arrays)

    asked, run, is_full = [], Executable.run, False
    monkeypatch.setattr(Executable, "run", scarce)
    theirs, x = nn.Sequential(nn.Conv2d(64, 64, 3)), torch.randn(1, 64, 32, 32)
    ours = optimize(copy.deepcopy(theirs))
    assert_close(ours(x), theirs(x))
    assert asked[0] > asked[-1] == 0
    is_full = True
    with pytest.raises(torch.OutOfMemoryError):
        ours(x)


@torch.no_grad()
def test_tuning_records_winners_and_lets_pytorch_win(x, ran, monkeypatch):
    times = iter([[1.0], [2.0], [2.0], [1.0]])  # ours and PyTorch's, for each layer
    monkeypatch.setattr(tuning, "_verdicts", {})
    monkeypatch.setattr(tuning, "host_samples", lambda runs, seconds: next(times))
    ours, theirs = pair(tune=True)
    for _ in range(2):
        assert_close(ours(x), theirs(x))
    assert [row.ran_by.split()[0] for row in report(ours)] == ["winoconv", "PyTorch"]
    assert Selection(ran[-1], cpu(), Options()).choice().by == "user database"


ARRANGEMENTS = {
    "packed": lambda w: w,
    "channels last": lambda w: w.movedim(1, -1).contiguous().movedim(-1, 1),
    "with gaps": lambda w: torch.stack([w, w], -1)[..., 1],
}


@pytest.mark.parametrize(("taps", "factors"), [((3, 3), (2, 2)), ((3, 3, 3), (1, 2, 2)), ((7,), (4,))])
@pytest.mark.parametrize("arranged", ARRANGEMENTS)
def test_upsampling_before_a_filter_is_a_transposed_convolution(taps, factors, arranged):
    rank = len(taps)
    x, w = torch.randn(2, 20, *(9, 10, 3)[:rank]).double(), torch.randn(15, 20, *taps).double()
    call = torch_call("default", (1,) * rank, ((1, 1),) * rank, (1,) * rank, 1)._replace(upsample=factors)
    assert upsampling.pays(call, x[:, :2], w)
    transposed, merge = upsampling.as_transposed(call, w)
    with winoconv.device("sim:gfx942"):
        merged = merge(ARRANGEMENTS[arranged](w))
    y = winoconv.conv_transpose(x, merged, stride=transposed.stride, padding=transposed.padding)
    assert_close(y, getattr(functional, f"conv{rank}d")(functional.interpolate(x, scale_factor=factors), w, padding=1))


@pytest.mark.parametrize(
    ("allowed", "chosen", "accuracy"), [(1, None, "tf32"), (0, None, "default"), (1, "strict", "strict")]
)
def test_the_switch_for_tf32_is_followed_unless_an_accuracy_is_chosen(allowed, chosen, accuracy, monkeypatch):
    monkeypatch.setattr(optimized_route, "_has_tf32", lambda gpu: True)
    route = optimize(nn.Conv1d(1, 1, 1), accuracy=chosen)._winoconv
    with FakeTensorMode(), torch.backends.cudnn.flags(allow_tf32=bool(allowed)):
        assert route.as_switched(Call(accuracy=route.accuracy), torch.empty(1, device="cuda")).accuracy == accuracy


def test_mistakes_get_clear_errors(x):
    with pytest.raises(winoconv.ProblemError, match=r"optimize takes a torch\.nn\.Module or a pipeline.*got str"):
        optimize("vae")
    with pytest.raises(winoconv.ProblemError, match="workspace_limit"):
        optimize(Block(), workspace_limit=-1)
    with torch.no_grad(), pytest.raises(RuntimeError, match="to have 8 channels, but got 3"):
        optimize(Block(lambda h: h[:, :3]))(x)
