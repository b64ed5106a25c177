"""Python's packages: `--module` takes one whole, and `--by package` sums by them."""

import sys

import pytest
from support import rows_by_name, run, timeloom, timeloom_json
from synthetic import add_samples

import timeloom as api
from timeloom.formats.build.builder import Builder
from timeloom.formats.model import Metric, Region, RegionKind

SUFFIX = ".cpython-313-x86_64-linux-gnu.so"


def python(name, module, file):
    return Region(name, module=module, file=file, kind=RegionKind.PYTHON)


def write(path, site="/ve/lib/python3.13/site-packages"):
    main = python("main", "__main__", "/work/run.py")
    frame = python("apply", "pandas.core.frame", f"{site}/pandas/core/frame.py")
    own = python("solve", "mine.solver", "/work/mine/solver.py")
    umath = Region("dot", module=f"{site}/numpy/_core/_umath{SUFFIX}")
    stacks = [
        [main, python("<module>", "pandas", f"{site}/pandas/__init__.py")],
        [main, frame],
        [main, frame, Region("sort", module=f"{site}/pandas/_libs/algos{SUFFIX}", file="algos.pyx")],
        [main, frame, own, frame, umath],
        [main, frame, umath, Region("dgemm", module=f"{site}/numpy.libs/libopenblas-1a2b.so")],
        [main, frame, Region("memcpy", module="/lib/libc.so.6")],
        [main, own, Region("step", module=f"/work/mine/fast/_step{SUFFIX}")],
        [main, python("read", "pandas_gbq", f"{site}/pandas_gbq.py")],
        [main, Region("call", module=f"/usr/lib/python3/dist-packages/_cffi_backend{SUFFIX}")],
    ]
    with Builder(path) as builder:
        metric = builder.metric(Metric("cycles", "count", "sampled"))
        samples = [(at, 2**at, stack) for at, stack in enumerate(stacks)]
        add_samples(builder, builder.thread("host", 1, 1), metric, samples)
    return path


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    return write(tmp_path_factory.mktemp("packages") / "t.h5")


def figures(*arguments):
    rows = timeloom_json("profile", *arguments, "--by", "package")["rows"]
    return {row["name"]: (row["exclusive"], row["inclusive"]) for row in rows}


@pytest.mark.parametrize(
    "module, total",
    [
        ("pandas", 7), ("pandas.core", 2), ("pandas._libs", 4), ("pandas._libs.algos", 4), ("algos", 4),
        ("numpy", 24), ("numpy._core", 8), ("libopenblas-1a2b.so", 16), ("libc", 32), ("mine", 64),
        ("mine.fast", 64), ("pandas_gbq", 128), ("_cffi_backend", 256),
    ],
)  # fmt: skip
def test_a_package_has_all_that_is_below_it(trace, module, total):
    assert timeloom_json("profile", trace, "--module", module)["total"] == total


def test_a_misspelt_package_is_refused_with_the_closest_first(trace):
    assert (
        "are: pandas.core.frame, "
        in timeloom("profile", trace, "--module", "pandas.core.fram", status=2).stderr
    )


def test_a_package_that_is_entered_twice_counts_once(trace):
    assert figures(trace) == {
        "__main__": (0, 511), "pandas": (7, 63), "numpy": (24, 24), "libc.so.6": (32, 32), "mine": (64, 72),
        "pandas_gbq": (128, 128), "_cffi_backend": (256, 256),
    }  # fmt: skip
    assert figures(trace, "--module", "pandas.core") == {"pandas": (2, 62)}


def test_a_package_is_one_wherever_it_is_installed(tmp_path, trace):
    other = write(tmp_path / "other.h5", "/opt/conda/lib/python3.13/site-packages")
    assert figures(trace, other) == {
        name: (2 * own, 2 * whole) for name, (own, whole) in figures(trace).items()
    }
    rows = rows_by_name(timeloom_json("diff", trace, other, "--by", "package"))
    assert (rows["numpy"]["base"], rows["numpy"]["new"]) == (24, 24)
    assert {row.name: row.change for row in api.diff(trace, other, by="package").rows}["pandas"] == 0


def test_an_export_keeps_a_package_and_a_report_lists_them(tmp_path, trace):
    timeloom("convert", trace, "--module", "numpy", "-o", tmp_path / "numpy.folded")
    assert "dot;dgemm 16" in (tmp_path / "numpy.folded").read_text()
    timeloom("report", trace, "-o", tmp_path / "r.html")
    section = (tmp_path / "r.html").read_text().partition('id="packages"')[2].partition('id="modules"')[0]
    assert "pandas" in section and "pandas.core" not in section


def test_a_recording_and_a_cprofile_file_have_packages(tmp_path):
    (script := tmp_path / "s.py").write_text("import json\njson.loads(json.dumps([1], indent=1))\n")
    recorded, profiled = tmp_path / "t.h5", tmp_path / "t.pstats"
    run(sys.executable, "-m", "cProfile", "-o", profiled, script)
    timeloom("record", "--no-sample", "-o", recorded, "--", sys.executable, script)
    for file in (recorded, profiled):
        with api.open(file) as opened:
            inside = opened.profile(module="json")
            assert {"decoder.py", "encoder.py", "__init__.py"} <= {
                row.file.rpartition("/")[2] for row in inside.rows
            }
            assert [row.exclusive for row in opened.profile(by="package").rows if row.name == "json"] == [
                inside.total
            ]
