"""One device at work: a process that verifies and times, compilers ahead of it, and a lock that keeps others off."""

import hashlib
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial

from filelock import FileLock, Timeout

from winoconv.backends.executor import Backend
from winoconv.backends.plan import Plan
from winoconv.backends.support.home import cache_dir
from winoconv.reference.errors import ProblemError
from winoconv.reference.problem import Problem
from winoconv.solvers.measure.compilers import Compilers
from winoconv.solvers.measure.harness import VerificationError, new_harness
from winoconv.solvers.measure.worker import Outcome, Worker

LONG_WAIT_SECONDS = 60


class Timer:
    def __init__(self, device_name: str | None, compilers: int | None = None) -> None:
        """Raises if the device cannot be opened, or keeps no time."""
        with ExitStack() as stack:
            self._worker = stack.enter_context(closing(Worker(device_name)))
            self.machine = self._worker.start()
            if remarks := self.machine.facts.get("warnings"):
                warnings.warn(remarks, stacklevel=1)
            if self.machine.is_simulated:
                raise ProblemError("the simulator keeps no time; tune runs on cpu or gpu")
            self._compilers = stack.enter_context(closing(Compilers(device_name, self.machine.device, compilers)))
            self._stack = stack.pop_all()

    def expect(self, plans: Sequence[Plan]) -> None:
        """Starts to compile plans that `measure` will be given later."""
        self._compilers.submit(plans)

    def measure(
        self, problem: Problem, plans: Sequence[Plan], timeout: float, budget: float | None = None
    ) -> Iterator[Outcome]:
        """An outcome for each plan. None is started later than `budget` seconds after the first that passes."""
        self._compilers.wait(plans, timeout)
        with exclusive(self.machine.address):
            yield from self._worker.run(partial(timing_setup, budget=budget), problem, plans, timeout)

    def is_ahead(self) -> bool:
        """Whether `measure`'s next outcome is already there."""
        return self._worker.has_answered()

    def close(self) -> None:
        self._stack.close()


def timing_setup(executor: Backend, problem: Problem, budget: float | None = None) -> Callable[[Plan], Outcome]:
    """Runs in the worker."""
    executor.release_memory()  # the last problem's, which have other sizes
    harness, deadline = new_harness(problem, executor), None
    passed: list[tuple[Plan, Outcome]] = []

    def attempt(plan: Plan) -> Outcome:
        nonlocal deadline
        unsigned = replace(plan, solver="", seconds=0)  # two solvers may plan the very same, as for a 1x1 filter
        for earlier, outcome in passed:
            if earlier == unsigned:
                return outcome
        if deadline is not None and time.monotonic() >= deadline:
            return Outcome("not run", "the budget is spent")
        try:
            measurement = harness.measure(plan)
        except VerificationError as error:
            return Outcome("wrong", str(error).partition(f"{problem}: ")[2])
        if deadline is None and budget is not None:
            deadline = time.monotonic() + budget
        outcome = Outcome("passed", "", measurement.error, measurement.seconds, measurement.samples)
        passed.append((unsigned, outcome))
        return outcome

    return attempt


@contextmanager
def exclusive(address: str) -> Iterator[None]:
    """Waits until no other tuner of this user times on the device. Without a folder to lock in, it does not wait."""
    lock = FileLock(cache_dir() / "locks" / hashlib.sha256(address.encode()).hexdigest()[:16])
    try:
        lock.acquire(LONG_WAIT_SECONDS)
    except Timeout:
        warnings.warn("waiting for another process that is tuning on this device", stacklevel=1)
        lock.acquire()
    except OSError:
        pass
    try:
        yield
    finally:
        lock.release()
