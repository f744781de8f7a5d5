"""CI has twenty minutes on two cores, so the widest sweeps take a seeded sample unless all cases are asked for."""

import os
import random
import zlib

import pytest

EVERYTHING = bool(os.environ.get("WINOCONV_TEST_ALL_VARIANTS"))


def sampled(cases, count, seed):
    cases = list(cases)
    return cases if EVERYTHING or count >= len(cases) else random.Random(seed).sample(cases, count)


def mark_the_rest_of_sweeps(items):
    """A plain run takes about a third of a sweep's cases, and CI takes the rest in a run of its own."""
    for item in items:
        if item.get_closest_marker("sweep") and not EVERYTHING and zlib.crc32(item.name.encode()) % 3:
            item.add_marker(pytest.mark.rest_of_sweeps)
