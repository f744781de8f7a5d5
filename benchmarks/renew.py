"""Renews the shipped records and the picker, for a release.

python benchmarks/renew.py                  # on their GPU: times every job afresh, then trains the picker
python benchmarks/renew.py --picker-only    # no GPU: trains the picker again on the times that it has
python benchmarks/renew.py --check          # no GPU: exits with 1, and names what is missing, void or not offered
"""

import argparse
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from winoconv.backends import settings
from winoconv.backends.executors import executor_for
from winoconv.cli import main as winoconv_main
from winoconv.cli.inputs import in_layouts, load_problems
from winoconv.miopen.reader import problem_line
from winoconv.reference.errors import Error
from winoconv.reference.problem import Problem
from winoconv.solvers.records import checks, records
from winoconv.solvers.records.keys import key_of
from winoconv.solvers.solver import Options

BENCHMARKS = Path(__file__).parent
DEVICE = "sm_90:132"
SHIPPED = BENCHMARKS.parent / "solvers/records/shipped.jsonl"
TRAINING = BENCHMARKS / "records/sm_90-132.jsonl.bz2"
MODEL = BENCHMARKS.parent / "solvers/picker/sm_90-132.json"
HELD_OUT = 0.3


class Job(NamedTuple):
    """One run of `winoconv tune`, whose options the later fields are."""

    files: tuple[str, ...]  # of problems, under benchmarks/
    within: float
    layout: str | None = None
    prepared: bool = False
    accuracy: str = "default"

    def problems(self) -> list[Problem]:
        listed = [problem for file in self.files for problem in load_problems(str(BENCHMARKS / file))]
        return in_layouts(list(dict.fromkeys(listed)), [self.layout] if self.layout else None)

    def record_keys(self) -> list[str]:
        return [key_of(problem, Options(self.accuracy, prepared=self.prepared)) for problem in self.problems()]


def shapes(*names: str) -> tuple[str, ...]:
    return tuple(f"shapes/{name}.txt" for name in names)


SHIPPED_JOBS = (
    Job(shapes("resnet50"), within=2),
    Job(shapes("backward", "cliffs", "depthwise", "diffusion", "fp32"), within=1.5),
    Job(shapes("diffusion"), within=1.3, layout="NHWC"),
    Job(shapes("diffusion"), within=1.3, layout="NHWC", prepared=True),
)
TRAINING_JOBS = (
    *SHIPPED_JOBS,
    Job(("records/real-layers.txt",), within=1.3),
    Job(("records/real-layers-fp32.txt",), within=1.3, accuracy="tf32"),
    Job(("records/sm_90-132.txt",), within=1.4),
)


class Target(NamedTuple):
    path: Path
    jobs: Sequence[Job]
    keep: str  # as `tune --keep`


def targets() -> tuple[Target, ...]:
    return Target(SHIPPED, SHIPPED_JOBS, "solvers"), Target(TRAINING, TRAINING_JOBS, "all")


def renew(database: Path | None) -> int:
    """No file is replaced until every job has ended well."""
    if (present := records.device_name(executor_for("gpu").device)) != DEVICE:
        raise Error(f"the records are of {DEVICE}, but this GPU is {present}")
    for name in ("WINOCONV_DISABLE", "WINOCONV_PORTABLE", "WINOCONV_WORKSPACE_LIMIT"):
        if settings.text(name):
            raise Error(f"unset {name}: shipped records must come from an open contest")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        # `tune` takes a stored time for a measured one, so the user's database must stay out of it.
        with settings.assigned({"WINOCONV_DATABASE": str(database or scratch / "records.sqlite")}):
            for target in targets():
                for job in target.jobs:
                    if status := tune(job, target.keep, scratch / target.path.name):
                        return status
        for path, _, _ in targets():
            others = [record for record in records.read(path) if record.device != DEVICE]
            records.write(path, others + records.read(scratch / path.name))
            print(f"wrote {path}")
    return train()


def tune(job: Job, keep: str, output: Path) -> int:
    listing = output.with_name("problems.txt")
    listing.write_text("".join(f"{problem_line(problem)}\n" for problem in job.problems()))
    options = ["--within", str(job.within), "--accuracy", job.accuracy, *["--prepared"] * job.prepared]
    return winoconv_main(["tune", str(listing), *options, "--keep", keep, "-o", str(output)])


def train() -> int:
    return winoconv_main(["picker", "train", str(TRAINING), "--held-out", str(HELD_OUT), "-o", str(MODEL)])


def faults(target: Target) -> Iterator[str]:
    """A line for each cause, since one change to a solver can void thousands of records."""
    stock = records.read(target.path)
    counts = Counter(
        f"{finding.record.solver}: {finding.message}"
        for finding in checks.check(stock)
        if finding.kind != "bad-candidate"  # a true record of a failure
    )
    yield from (f"{target.path.name}: {count} of {cause}" for cause, count in counts.items())
    timed = {record.key for record in stock if record.device == DEVICE and record.status == "ok"}
    missing = (key for job in target.jobs for key in job.record_keys() if key not in timed)
    yield from (f"{target.path.name}: no record of {key}" for key in missing)


def check() -> int:
    found = [fault for target in targets() for fault in faults(target)]
    print("\n".join(found) or "every job has its records, and all of them count", flush=True)
    gate = winoconv_main(["picker", "evaluate", str(TRAINING), "--model", str(MODEL)])
    if found or gate:
        print(f"\nrenew them: python benchmarks/renew.py{'' if found else ' --picker-only'}")
    return int(bool(found or gate))


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_mutually_exclusive_group().add_argument
    add("--check", action="store_true", help="change nothing, and say whether renewal is due")
    add("--picker-only", action="store_true", help="only train the picker")
    add("--database", type=Path, metavar="FILE", help="keep the times here, so that the same command resumes")
    args = parser.parse_args(argv)
    try:
        return check() if args.check else train() if args.picker_only else renew(args.database)
    except (Error, OSError) as error:
        print(f"renew.py: error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
