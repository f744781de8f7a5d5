"""A remembered prediction is the one that would be made afresh."""

from dataclasses import replace

import pytest

from tests.solvers.features import layer
from winoconv.backends.device import GPUS, named
from winoconv.backends.support.cache import CacheWarning
from winoconv.backends.support.home import cache_dir
from winoconv.solvers.choice import remembering
from winoconv.solvers.choice.policy import Policy
from winoconv.solvers.choice.remembering import RememberingSelection
from winoconv.solvers.choice.selection import Selection
from winoconv.solvers.picker import ranking
from winoconv.solvers.solver import Options

PROBLEM = layer(2, 200, (40, 36), 328, (3, 3), "fp32", "NCHW", padding=1)
USUAL = PROBLEM, GPUS["sm_90"], Options(), Policy()


@pytest.fixture(autouse=True)
def surveys(monkeypatch, tmp_path):
    """The predictions that were made afresh."""
    made, rank = [], ranking.rank
    monkeypatch.setenv("WINOCONV_HOME", str(tmp_path))
    monkeypatch.setattr(ranking, "rank", lambda *arguments: made.append(None) or rank(*arguments))
    return made


def test_each_question_is_asked_once_and_keeps_its_own_answer(surveys):
    questions = [
        USUAL,
        (replace(PROBLEM, dtype="float16"), *USUAL[1:]),
        (PROBLEM, named("sm_90:40"), *USUAL[2:]),
        (PROBLEM, GPUS["sm_90"].without("wgmma"), *USUAL[2:]),
        (*USUAL[:2], Options("strict", workspace_limit=0), Policy()),
        (*USUAL[:3], Policy().without([Selection(*USUAL).choose().plan.solver], "off")),
    ]
    afresh = [Selection(*each).choose() for each in questions]
    surveys.clear()
    for _ in range(2):
        assert [RememberingSelection(*each).choose() for each in questions] == afresh
    assert len(surveys) == len(questions)
    assert RememberingSelection(*USUAL).for_any_size().predicted() == Selection(*USUAL).for_any_size().predicted()


def test_other_code_and_a_picker_of_the_users_own_are_asked_anew(surveys, monkeypatch):
    RememberingSelection(*USUAL).choose()
    monkeypatch.setattr(remembering, "_code_stamp", lambda: "another release")
    RememberingSelection(*USUAL).choose()
    (own := ranking.user_path("sm_90:132")).parent.mkdir()
    own.write_bytes((ranking.SHIPPED / own.name).read_bytes())
    RememberingSelection(*USUAL).choose()
    assert len(surveys) == 3


def test_a_damaged_entry_costs_a_warning():
    choice = RememberingSelection(*USUAL).choose()
    [entry] = (cache_dir() / "predictions").iterdir()
    entry.write_bytes(entry.read_bytes()[:-3])
    with pytest.warns(CacheWarning, match="damaged"):
        assert RememberingSelection(*USUAL).choose() == choice
