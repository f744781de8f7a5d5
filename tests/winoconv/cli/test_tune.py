import multiprocessing
import sys
import threading
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.solvers import planted
from tests.solvers.tuning.toys import LINE, PROBLEM, Toy, measured, plant
from tests.winoconv.cli.running import offer_device, winoconv
from winoconv import plan
from winoconv.backends.device import named
from winoconv.backends.executors import executor_for
from winoconv.cli.progress import Progress
from winoconv.solvers.choice.selection import candidates
from winoconv.solvers.measure import timer, tuner, worker
from winoconv.solvers.measure.compilers import Compilers
from winoconv.solvers.records import records
from winoconv.solvers.records.database import Database
from winoconv.solvers.solver import Options

SLOW, FAST = Toy(1, delay=0.04), Toy(2)


@pytest.fixture
def tune(tmp_path, monkeypatch):
    offer_device(tmp_path, monkeypatch, "toy", "tests.solvers.tuning.toys:ToyExecutor")

    def run(options="", batches=(2,)):
        (tmp_path / "problems").write_text("\n".join(map(LINE.format, batches)))
        outcome = winoconv(f"tune --device toy {options}", tmp_path / "problems")
        assert not multiprocessing.active_children()
        return outcome

    return run


def test_every_candidate_is_kept_and_the_fastest_is_used(tune, monkeypatch, tmp_path, own_database):
    plant(
        monkeypatch,
        first=[SLOW, Toy(5)],
        second=[FAST, Toy(2.5, workspace=1 << 40)],
        third=[Toy(7, 0.04)],
        fourth=[Toy(9)],
    )
    [line] = tune(f"--json -o '{tmp_path}/all.jsonl'").records
    stored = Database(own_database).read_all()
    assert (line["solver"], line["timed"], line["failure"]) == ("second", 3, None)
    assert [record.solver for record in stored] == ["first", "second", "third"]
    assert records.read(tmp_path / "all.jsonl") == stored
    assert plan(PROBLEM, "cpu").config == FAST
    assert "chosen by the user database" in winoconv("explain --arch cpu", LINE.format(2)).out


def test_a_casualty_costs_one_candidate_and_is_recorded_as_bad(tune, monkeypatch, tmp_path, own_database):
    mishaps = ["crash", "wrong", "hang", "error", f"killed once {tmp_path}/mark"]
    plant(monkeypatch, toys=[*(Toy(1 + index / 10, 0.01, mishap) for index, mishap in enumerate(mishaps)), FAST])
    status, out, _ = tune("--timeout 3")
    stored = Database(own_database).read_all()
    assert (status, "4 of them bad" in out) == (0, True)
    assert sorted(record.status for record in stored) == ["crashed", "failed", "hung", "ok", "ok", "wrong"]
    assert [each.config.mishap for each in candidates(PROBLEM, named("cpu"), Options(), "toys")] == [mishaps[-1], ""]
    assert "0 candidates tried" in tune().out


def test_it_resumes_after_an_interrupt_and_retunes_when_asked(tune, monkeypatch, tmp_path):
    plant(monkeypatch, toys=[SLOW, FAST])
    take, taken = tuner.Tuning.take, []

    def interrupted(job, outcome):
        taken.append(take(job, outcome))
        if len(taken) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(tuner.Tuning, "take", interrupted)
    output = f"--json --keep best -o '{tmp_path}/best.jsonl'"
    assert tune(output, (1, 2, 3)).status == 130
    assert [(each["resumed"], each["timed"]) for each in tune(output, (2, 3)).records] == [(1, 1), (0, 2)]
    assert [record.problem.batch for record in records.read(tmp_path / "best.jsonl")] == [1, 2, 3]
    assert [(each["resumed"], each["timed"]) for each in tune("--json --retune", (3,)).records] == [(0, 2)]


def test_the_output_keeps_what_others_added_meanwhile_and_other_solvers_records(tune, monkeypatch, tmp_path):
    plant(monkeypatch, first=[FAST], second=[FAST])
    theirs, store = [measured("second", FAST, 1.0), measured("first", FAST, 1.0)], tuner.Tuning.store

    def store_as_another_tuner_ends(job):
        store(job)
        records.write(tmp_path / "team", theirs)

    monkeypatch.setattr(tuner.Tuning, "store", store_as_another_tuner_ends)
    assert tune(f"--solver first -o '{tmp_path}/team'").status == 0
    kept = records.read(tmp_path / "team")
    assert [(record.solver, record.seconds == 1) for record in kept] == [("first", False), ("second", True)]


def test_budgets_are_kept(tune, monkeypatch):
    plant(monkeypatch, toys=[SLOW, FAST])
    outcome = tune("--json --budget 1e-9 --time-limit 1e-9", (1, 2))
    assert [each["timed"] for each in outcome.records] == [1]
    assert "goes on from here" in outcome.err


def test_a_problem_without_a_winner_fails_alone(tune, monkeypatch, own_database):
    plant(monkeypatch, toys=[FAST])
    outcome = tune("--json", (2_000_000_000, 2))
    assert outcome.status == 1
    assert "too little memory" in outcome.records[0]["failure"]
    assert [record.problem.batch for record in Database(own_database).read_all()] == [2]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--device sim:gfx942", "keeps no time"),
        ("--within 0.5", "1 or more"),
        ("--workers 2", "needs --ray"),
        ("--solver 34", "no counterpart"),
        ("-o missing/records.jsonl", "cannot write"),
        (f"-o '{__file__}'", "holds no record"),
    ],
)
def test_bad_input_is_refused_before_any_timing(tune, options, words):
    status, out, err = tune(options)
    assert (status, out) == (2, "")
    assert words in err


def test_the_bar_is_drawn_on_a_terminal_alone(monkeypatch, capsys):
    Progress().show(1, 4, "now")
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    Progress().show(1, 4, "now")
    assert f"[{'#' * 6}{'.' * 18}] 1/4" in capsys.readouterr().err


def test_one_device_times_one_thing_at_a_time(tmp_path):
    events = []

    def second():
        with timer.exclusive(str(tmp_path)):
            events.append("second")

    with timer.exclusive(str(tmp_path)), timer.exclusive("another device"):
        thread = threading.Thread(target=second)
        thread.start()
        time.sleep(0.3)
        events.append("first")
    thread.join()
    assert events == ["first", "second"]


def test_compilers_take_each_kernel_once_and_outlive_one_that_fails(monkeypatch, tmp_path):
    planted.plant(monkeypatch, {planted.does_not_compile: [1], planted.right: [2]})
    compiled = tmp_path / "compiled"
    offer_device(tmp_path, monkeypatch, "noting", "tests.solvers.tuning.toys:NotingExecutor")
    plans = candidates(PROBLEM, named("gfx942"), Options()) + candidates(
        replace(PROBLEM, dtype="float16"), named("gfx942"), Options()
    )
    compilers = Compilers(f"noting:{compiled}", named("gfx942"), 2)
    try:
        compilers.submit(plans + plans)
        compilers.wait(plans, 60)
    finally:
        compilers.close()
    sound = {launch.kernel.name for each in plans if each.solver == "right" for launch in each.launches()}
    assert sorted(compiled.read_text().split()) == sorted(sound)


def test_solvers_that_plan_the_same_steps_share_one_timing():
    executor = executor_for("cpu")
    [own] = candidates(PROBLEM, executor.device, Options(), "naive")
    attempt = timer.timing_setup(executor, PROBLEM)
    first = attempt(own)
    assert first.status == "passed"
    assert attempt(replace(own, solver="gemm", seconds=1.0)) is first
    assert attempt(replace(own, steps=own.steps * 2)) is not first


def test_on_a_gpu_the_worker_goes_on_after_all_but_a_fault(monkeypatch, stand_in):
    cupy = stand_in("gfx1201")
    pool = SimpleNamespace(**vars(cupy.get_default_memory_pool()) | {"free_all_blocks": lambda: None})
    monkeypatch.setattr(cupy, "get_default_memory_pool", lambda: pool)
    makers = (planted.does_not_compile, planted.needs_too_much, planted.drops_a_channel, planted.right)
    planted.plant(monkeypatch, {make: [index + 1] for index, make in enumerate(makers)})
    executor = executor_for("gpu")
    plans = candidates(PROBLEM, executor.device, Options(workspace_limit=1 << 60))[:4]
    answers = list(worker.answers(executor, timer.timing_setup, PROBLEM, plans))[1:]
    assert [(outcome.status, sound) for outcome, sound in answers] == [
        (each, True) for each in ("failed", "not run", "wrong", "passed")
    ]

    def faulted(_):
        raise RuntimeError("hipErrorIllegalAddress")

    monkeypatch.setattr(type(cupy.cuda.get_current_stream()), "synchronize", faulted)
    [(outcome, sound)] = list(worker.answers(executor, timer.timing_setup, PROBLEM, plans[3:] * 2))[1:]
    assert (outcome.status, sound) == ("crashed", False)


@pytest.mark.gpu
def test_a_real_gpu_is_tuned():
    line = "convfp16 -n 8 -c 64 -H 28 -W 28 -k 64 -y 1 -x 1 -F 1 -I NHWC -f NHWC -O NHWC"
    [record] = winoconv("tune --device gpu --within 1.5 --json", line).records
    assert (record["failure"], record["bad"], record["timed"] > 1) == (None, [], True)
    [explained] = winoconv("explain --device gpu --json", line).records
    assert (explained["chosen"], explained["chosen_by"]) == (record["solver"], "user database")
