"""Figures that each fit in 64 bits, and whose sums do not."""

import json

import pytest
from reports import figures, opener

from timeloom.formats.base.errors import TimeloomError

opened = opener()

HUGE = 4 * 10**18


def long_threads(count):
    return json.dumps([{"ph": "X", "name": "f", "tid": n, "ts": 0, "dur": 10**15} for n in range(count)])


TOO_MUCH = {
    "sizes": "File a.root Events 1\n" + f"jets 1 {HUGE}\n" * 3,
    "stacks": "P=(ID=1 N=(a) T=0)\n" + f"C1 FN0+0 V0=(MEM_TOTAL):(1,{HUGE},0)\n" * 3,
    "samples": f"app 7 1.000000: {10**18 - 1} cycles:\n\t1145 f (/app)\n\n" * 10,
    "threads": "events: A\n" + "".join(f"thread: {n}\nfn=f\n1 {HUGE}\n" for n in range(3)),
    "calls": "events: A\nfn=f\n1 1\n" + "".join(f"cfn=g{n}\ncalls={HUGE} 1\n1 0\n" for n in range(3)),
    "lifetimes": long_threads(10),
}


@pytest.mark.parametrize("kind", TOO_MUCH)
def test_a_sum_that_would_wrap_around_is_refused(opened, kind):
    with pytest.raises(TimeloomError, match="does not fit in 64 bits"):
        opened(TOO_MUCH[kind])


def test_a_sum_just_below_the_limit_is_exact(opened):
    assert figures(opened(long_threads(8))) == {"f": 8 * 10**18}


def test_inclusive_costs_of_different_functions_are_not_taken_for_a_sum(opened):
    chain = "".join(f"fn=f{n}\ncfn=f{n + 1}\ncalls=1 1\n1 {HUGE}\n" for n in range(3))
    assert figures(opened(f"events: A\n{chain}fn=f3\n1 {HUGE}\n"), column="inclusive")["f0"] == HUGE
