import pytest
from synthetic import add_samples

from timeloom.formats.build.builder import Builder
from timeloom.formats.model import KIND_BITS, LEAVE, PROBE, TRUNCATED, Metric, Region, RegionKind
from timeloom.formats.query.slices import sample_picks
from timeloom.formats.query.trace import Trace

SPECIAL = {
    "[truncated]": TRUNCATED,
    "[timeloom]": PROBE,
    "eval": Region("_PyEval_EvalFrameDefault", module="python"),
    "api": Region("api", module="python"),
    "region": Region("region", kind=RegionKind.MANUAL),
}


def region(name):
    kind = RegionKind.PYTHON if name.startswith("py_") else RegionKind.NATIVE
    return SPECIAL.get(name, Region(name, module="other", kind=kind))


@pytest.mark.parametrize(
    ("opened", "unwound", "expected"),
    [
        ("py_f py_g", "start api eval api", "py_f py_g"),
        ("py_f region", "start eval api dot api blas", "py_f region dot blas"),
        ("py_f py_key", "start eval sort api eval api malloc", "py_f py_key malloc"),
        ("py_f solve", "start api eval api glue solve step", "py_f glue solve step"),
        ("main py_f", "start main api eval dot", "start main py_f dot"),
        ("py_f", "start api api malloc", "py_f malloc"),
        ("py_f", "[truncated] eval api dot", "py_f dot"),
        ("py_f", "[truncated] dot api malloc", "py_f [truncated] dot malloc"),
        ("py_f", "start eval api [timeloom] api", "py_f [timeloom]"),
        ("", "start api", "start api"),
    ],
)
def test_a_sample_hangs_below_the_python_function_without_the_interpreter(
    tmp_path, opened, unwound, expected
):
    with Builder(tmp_path / "t.h5") as builder:
        builder.region(SPECIAL["eval"])
        thread, metric = builder.thread("host", 1, 1), builder.metric(Metric("cycles", "count", "sampled"))
        add_samples(builder, thread, metric, [(5, 1, [region(name) for name in unwound.split()])])
        enters = [builder.region(region(name)) << KIND_BITS for name in opened.split()]
        builder.add_events(thread, [0] * len(enters) + [9] * len(enters), enters + [LEAVE] * len(enters))
    with Trace(tmp_path / "t.h5") as trace:
        stack = trace.stacks.regions_of(sample_picks(trace, 0, 0, 10, 1).stack[0])
        assert " ".join(trace.regions[index].name for index in stack) == expected
