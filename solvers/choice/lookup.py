"""What the databases say about one request: which plans are known to be bad, and which were measured."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from winoconv.backends.plan import Plan
from winoconv.solvers import registry
from winoconv.solvers.choice.policy import Policy
from winoconv.solvers.records import checks, configs, database, shipped
from winoconv.solvers.records.digests import sources_of
from winoconv.solvers.records.keys import key_of
from winoconv.solvers.records.records import Record, device_name
from winoconv.solvers.request import Request


class Tier(NamedTuple):
    """Times that can be compared with each other."""

    name: str  # "user database", "shipped records" or "nearest device"
    records: list[Record]  # fastest first


class Lookup:
    def __init__(self, request: Request, policy: Policy) -> None:
        self._request, self._device = request, device_name(request.device)
        self._key = key_of(request.problem, request.options)
        self._requests = {(self._key, self._device, request.options.workspace_limit): request}
        self._problems = {self._key: request.problem}
        # A prologue changes the layout for nothing, which the bare convolution's contest did not know.
        if request.problem.layout == "NHWC" or not request.problem.prologue:
            bare = request.problem.bare()
            self._problems.setdefault(key_of(bare, request.options), bare)
        stored = []
        if policy.user_records:
            with database.forgiving() as opened:
                stored = [record for key in self._problems for record in opened.read(key)]
        self._user = [record for record in stored if record.key in self._problems]
        self._shipped = [record for key in self._problems for record in shipped.read(key) if policy.shipped_records]
        here = [record for record in self._user if record.device == self._device]
        self.own = [record for record in here if record.key == self._key]
        self._failures = [
            record
            for key in self._problems
            for record in settled([each for each in here if each.key == key])
            if _is_fault(record)
        ]
        dtype = f"{request.problem.dtype} "
        self._findings = {
            (record.solver, record.digest): record
            for record in stored
            if (record.origin, record.device) == ("selftest", self._device)
            and record.key.startswith(dtype)
            and _is_fault(record)
        }

    @property
    def knows_faults(self) -> bool:
        return bool(self._failures or self._findings)

    def tiers(self) -> Iterator[Tier]:
        """In the order of lookup: the problem's own key, then its bare convolution's, then other chips.

        Of those of this architecture, the nearest in compute units comes first.
        """
        device = self._request.device
        nearby: list[tuple[int, list[Record]]] = []
        sources = ("user database", self._user), ("shipped records", self._shipped)
        for key, (name, records) in itertools.product(self._problems, sources):
            by_units: dict[int, list[Record]] = {}
            for record in sorted(records, key=lambda record: record.seconds or 0.0):
                arch, _, units = record.device.partition(":")
                if record.key == key and record.status == "ok" and arch == device.arch:
                    by_units.setdefault(int(units), []).append(record)
            if device.compute_units in by_units:
                yield Tier(name, by_units.pop(device.compute_units))
            nearby += by_units.items()
        for _, records in sorted(nearby, key=lambda pair: abs(pair[0] - device.compute_units)):
            yield Tier("nearest device", records)

    def fault(self, plan: Plan) -> str | None:
        """Why the plan must not run.

        A failure in tuning counts against that config on that problem. One in `selftest` is taken for a fault of the
        kernel, and counts against every plan of that solver and type that shares a source file with it.
        """
        for record in self._failures:
            same = record.solver == plan.solver and record.config == configs.encode(plan.config)
            if same and _current_sources(record):
                return _fault_text(record)
        for record in self._findings.values():
            family = (plan.solver, registry.lookup(plan.solver).wraps)
            if record.solver in family and _current_sources(record) & sources_of(plan):
                return _fault_text(record)
        return None

    def stale(self) -> list[Record]:
        """The user's records of this problem and device that describe no plan of today's."""
        return [record for record in self.own if self.is_stale(record)]

    def is_stale(self, record: Record) -> bool:
        """One of an unknown solver is not, while a plugin fails to load: that may be its, and be mended."""
        found = self._measured(record)
        return isinstance(found, checks.Finding) and not (found.kind == "unknown-solver" and registry.load_faults())

    def plan_of(self, record: Record) -> Plan | str:
        """The plan here for what the record measured, or why there is none."""
        request, limit = self._request, self._request.options.workspace_limit
        is_here = record.device == self._device
        measured = self._measured(record)
        if isinstance(measured, checks.Finding):
            return f"stale: {measured.message}"
        if is_here and record.workspace_limit == limit and record.key == self._key:
            return measured
        # Splits follow the count of compute units, so another chip's config may be offered only with one change.
        solver = registry.lookup(record.solver)
        similar = [request.candidate(solver, each) for each in configs.closest(record.config, request.configs(solver))]
        plan = request.plan(min(similar, key=lambda candidate: candidate.seconds)) if similar else None
        is_same = plan and (plan.config, plan.workspace_bytes) == (measured.config, measured.workspace_bytes)
        if is_here and record.workspace_limit != limit and not is_same:
            return f"measured with {record.workspace_bytes} bytes of workspace; the limit of {limit} changes the plan"
        return plan or "the solver offers no config like it here"

    def _measured(self, record: Record) -> Plan | checks.Finding:
        request, conditions = self._request, (record.key, record.device, record.workspace_limit)
        if conditions not in self._requests:
            device = replace(request.device, compute_units=int(record.device.partition(":")[2]))
            options = replace(request.options, workspace_limit=record.workspace_limit)
            self._requests[conditions] = Request(self._problems[record.key], device, options)
        return checks.plan_of(record, self._requests[conditions])


def settled(records: list[Record]) -> list[Record]:
    """One problem's records, less errors that no success stands beside: a missing compiler raises for every plan."""
    if any(record.status == "ok" for record in records):
        return records
    return [record for record in records if record.status != "failed"]


def _is_fault(record: Record) -> bool:
    """The last resort may run out of time without being broken."""
    return record.status != "ok" and (record.solver, record.status) != (registry.NAIVE.name, "hung")


def _fault_text(record: Record) -> str:
    remedy = "winoconv selftest" if record.origin == "selftest" else "winoconv tune --retune"
    return f"{checks.failure_text(record)} (`{remedy}` tries it again)"


@lru_cache(maxsize=256)
def _current_sources(record: Record) -> frozenset[str]:
    """Of a fault. None once they have been edited, for it may then be mended."""
    plan = checks.plan_of(record)
    return frozenset() if isinstance(plan, checks.Finding) else sources_of(plan)
