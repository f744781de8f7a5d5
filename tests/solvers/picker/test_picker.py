"""The records here are synthetic: toy solvers whose true times follow a rule that their estimates do not know."""

import json
import random
import sys
from dataclasses import dataclass, replace

import lightgbm
import numpy as np
import pytest

from tests.winoconv.cli.running import winoconv
from winoconv.backends.device import named
from winoconv.backends.plan import HostCall, Plan
from winoconv.miopen import command
from winoconv.reference.problem import Problem
from winoconv.solvers import registry
from winoconv.solvers.choice.selection import Selection
from winoconv.solvers.gpu.loops.loop import Tiling
from winoconv.solvers.picker import features, ranking, training
from winoconv.solvers.picker import model as stored
from winoconv.solvers.records import records
from winoconv.solvers.records.records import record_of
from winoconv.solvers.request import Candidate, Request
from winoconv.solvers.solver import Options, Solver

DEVICE = named("gfx942")
WIDE = Problem((8, 512, 20, 20), (64, 512, 1, 1), dtype="float16")


@dataclass(frozen=True)
class Tile:
    size: int
    loop: str = "plain"


@dataclass
class Tiles:
    scale: float = 1.0
    offered: tuple = (Tile(1), Tile(2), Tile(3))

    def objections(self, task):
        return iter(())

    def configs(self, task):
        return iter(self.offered)

    def estimate(self, task, config):
        return task.work.flops * 1e-13 * (1 + config.size / 10) * self.scale

    def plan(self, task, config):
        return Plan((HostCall("toy", {}),), workspace_bytes=config.size)


SOLVERS = (
    registry.NAIVE,
    Solver(9000, "one", "Direct", "", gpu=Tiles()),
    Solver(9001, "two", "Direct", "", gpu=Tiles(1.05)),
)


def true_factor(problem, plan):
    """The first solver's largest tile wins on many channels, and the second solver on few."""
    if problem.in_channels >= 128:
        return 0.5 if (plan.solver, plan.config.size) == ("one", 3) else 1.2
    return 0.7 if plan.solver == "two" else 1.4


def synthetic(factor, noise=0.02):
    rng, found = random.Random(0), []
    for _ in range(160):
        channels, size = 2 ** rng.randint(3, 10), rng.randint(8, 64)
        problem = Problem(
            (2 ** rng.randint(0, 5), channels, size, size), (2 ** rng.randint(4, 8), channels, 1, 1), dtype="float16"
        )
        for plan in Selection(problem, DEVICE, Options()).candidates()[:-1]:
            found.append(
                record_of(
                    problem,
                    DEVICE,
                    Options(),
                    plan,
                    plan.seconds * factor(problem, plan) * rng.lognormvariate(0, noise),
                )
            )
    return found


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The folder with `records` and `model`, and what training printed."""
    folder = tmp_path_factory.mktemp("picker")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "solvers", lambda: SOLVERS)
        records.write(folder / "records", synthetic(true_factor))
        return folder, winoconv("picker train --json", folder / "records", "-o", folder / "model")


@pytest.fixture
def folder(trained, monkeypatch, tmp_path):
    """The model is installed as the user's."""
    monkeypatch.setattr(registry, "solvers", lambda: SOLVERS)
    monkeypatch.setenv("WINOCONV_HOME", str(tmp_path))
    stored.save(stored.load(trained[0] / "model"), ranking.user_path("gfx942:304"))
    return trained[0]


def choice(problem=WIDE, device=DEVICE, **options):
    return Selection(problem, device, Options(**options)).choose()


def edited(change):
    path = ranking.user_path("gfx942:304")
    data = json.loads(path.read_text())
    change(data)
    path.write_text(json.dumps(data))


def test_training_beats_the_cost_model_on_held_out_shapes_and_repeats(trained, folder, tmp_path):
    status, [report] = trained[1].status, trained[1].records
    assert (status, [each["kept"] for each in report["solvers"]]) == (0, [True, True])
    assert 20 < report["held_out"] < 60
    assert report["picker"]["geometric_mean"] < 1.02 < 1.8 < report["cost_model"]["geometric_mean"]
    assert (report["picker"]["share_close"], report["cost_model"]["share_close"]) == (1, 0)
    assert winoconv("picker train", folder / "records", "-o", tmp_path / "again").status == 0
    assert (tmp_path / "again").read_bytes() == (folder / "model").read_bytes()


def test_it_chooses_and_is_evaluated_without_lightgbm(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    [record] = winoconv("explain --arch gfx942 --json", command(WIDE)).records
    assert (record["chosen"], record["chosen_by"], choice().plan.config) == ("one", "picker", Tile(3))
    status, out, _ = winoconv("picker evaluate", folder / "records")
    assert (status, out.count("kept"), "cost model" in out, "within 1.5x" in out) == (0, 2, True, True)
    assert ".[picker]" in winoconv("picker train", folder / "records").err


def test_it_ranks_only_valid_candidates(folder, monkeypatch):
    assert choice(workspace_limit=2).plan.workspace_bytes <= 2
    monkeypatch.setenv("WINOCONV_DISABLE", "one")
    assert choice().plan.solver == "two"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"device": named("gfx942:228")}, "no model for gfx942:228"),
        ({"problem": replace(WIDE, input_shape=(4096, 512, 20, 20))}, "near batch = 4096"),
        ({"problem": replace(WIDE, weight_shape=(64, 512, 3, 3))}, "near taps = 9"),
        ({"problem": replace(WIDE, dtype="float32")}, "no float32 fwd NCHW problem"),
        ({"prepared": True}, "prepared"),
    ],
)
def test_it_abstains_for_what_it_has_not_seen(folder, arguments, words):
    found = choice(**arguments)
    assert (found.by, found.plan.config) == ("cost model", Tile(1))
    assert words in found.why


@pytest.mark.parametrize(
    ("planner", "words"),
    [(Tiles(1.01), "cost model has changed"), (Tiles(offered=(Tile(1, "new"),)), "seen no config.loop=new")],
)
def test_it_abstains_for_a_solver_that_has_changed(folder, monkeypatch, planner, words):
    monkeypatch.setattr(registry, "solvers", lambda: (registry.NAIVE, replace(SOLVERS[1], gpu=planner)))
    assert choice().by == "cost model"
    assert words in choice().why


def test_a_new_kind_of_config_keeps_its_estimate_and_the_others_their_predictions(folder, monkeypatch):
    before, planner = choice(), Tiles(offered=(*Tiles.offered, Tile(4, "new")))
    solvers = registry.NAIVE, replace(SOLVERS[1], gpu=planner), SOLVERS[2]
    monkeypatch.setattr(registry, "solvers", lambda: solvers)
    assert before.by == "picker"
    assert choice() == before


def test_it_abstains_for_another_kernel_version_and_a_new_solver(folder):
    edited(lambda data: (data["solvers"].pop("two"), data["solvers"]["one"]["sources"].update({"toy.py": "old+1"})))
    assert choice().by == "cost model"
    assert "toy.py has been revised" in choice().why
    assert "no model of the solver" in choice().why


def test_a_deliberately_bad_model_is_rejected(folder, tmp_path):
    def invert(data):
        forest = data["solvers"]["two"]["forest"]
        forest["value"] = [
            -value if left < 0 else value for value, left in zip(forest["value"], forest["left"], strict=True)
        ]

    edited(invert)
    outcome = winoconv("picker evaluate --json", folder / "records")
    assert outcome.status == 1
    assert {each["solver"]: each["kept"] for each in outcome.records[0]["solvers"]} == {"one": True, "two": False}


def test_a_model_that_only_ties_with_the_cost_model_is_not_written(folder, tmp_path):
    records.write(tmp_path / "records", synthetic(lambda *_: 2.0, noise=0))
    status, out, _ = winoconv("picker train", tmp_path / "records", "-o", tmp_path / "model")
    assert (status, out.count("REJECTED"), (tmp_path / "model").exists()) == (1, 2, False)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data.update(format=2),
        lambda data: data.pop("reach"),
        lambda data: data["solvers"]["one"]["forest"]["left"].__setitem__(0, 10**9),
        lambda data: data["solvers"]["one"]["forest"].update(depth=10**9),
        lambda data: data["solvers"]["one"].update(features=[]),
    ],
)
def test_a_damaged_model_costs_a_warning(folder, damage):
    edited(damage)
    with pytest.warns(ranking.PickerWarning, match="not a usable picker"):
        assert choice().by == "cost model"


@pytest.mark.parametrize(("kept", "words"), [(0, "no records"), (1, "no problem has two"), (30, "too few records")])
def test_too_few_records_are_refused(folder, tmp_path, kept, words):
    records.write(tmp_path / "few", records.read(folder / "records")[:kept])
    status, _, err = winoconv("picker train", tmp_path / "few")
    assert status == 2
    assert words in err


@pytest.mark.parametrize(("factor", "size"), [(0.82, 1), (0.75, 3)])
def test_a_config_with_a_higher_estimate_must_be_predicted_to_win_clearly(folder, monkeypatch, factor, size):
    """The estimates of sizes 1 and 3 are 1.1 and 1.3, so the larger is predicted to win below 0.846."""
    monkeypatch.setenv("WINOCONV_DISABLE", "two")
    monkeypatch.setattr(stored.SolverModel, "corrections", lambda _, rows: np.array([1, 1, factor])[: len(rows)])
    assert choice().plan.config == Tile(size)


@pytest.mark.parametrize(
    ("direction", "rows", "columns", "depth"), [("fwd", 200, 96, 360), ("bwd", 800, 40, 864), ("wrw", 360, 96, 200)]
)
def test_the_trees_see_how_tiles_cover_the_product(direction, rows, columns, depth):
    problem = Problem((2, 40, 20, 20), (96, 40, 3, 3), dtype="float16", stride=2, padding=1, direction=direction)
    request, solver = Request(problem, DEVICE, Options()), registry.lookup("implicit_gemm")
    config = Tiling("portable", 128, 64, splits=2)
    tabulate = features.Tabulator([*features.TILING, *features.config_features(config)])
    [row] = tabulate(request, {}, [Candidate(solver, config, 1.0)])
    down, across = -(-rows // 128), -(-columns // 64)
    sizes = np.log2([down * across * 2, down, across, 128 * 64, depth / 2])
    assert row[:6] == pytest.approx([*sizes, rows * columns / (down * across * 128 * 64)], abs=features.STEP)


def test_our_trees_predict_what_lightgbms_do():
    rows = np.round(np.random.default_rng(0).normal(size=(600, 5)) * 64) * features.STEP
    data = lightgbm.Dataset(rows[:400], np.sin(rows[:400, 0]) * rows[:400, 1], params=training.PARAMETERS)
    booster = lightgbm.train(training.PARAMETERS, data, 40)
    np.testing.assert_allclose(training.forest_of(booster).predict(rows), booster.predict(rows), atol=3e-4)


def test_every_shipped_model_opens_under_its_devices_name():
    """Whether it still passes the gate is for `benchmarks/renew.py --check` to say."""
    models = {path.name: stored.load(path) for path in ranking.SHIPPED.glob("*.json")}
    assert list(models) == [ranking.user_path(model.device).name for model in models.values()] != []
