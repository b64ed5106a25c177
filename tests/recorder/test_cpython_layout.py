"""What timeloom knows of each CPython's memory, held against that CPython."""

import pytest
from pythons import python
from support import PROGRAMS, ROOT, long, missing, run

VERSIONS = ["3.11", "3.13", *long("3.12"), *long("3.13t"), *long("3.14"), "3.14t"]


@pytest.fixture(scope="module", params=VERSIONS)
def built(request, tmp_path_factory):
    """An interpreter, and the library that was built with its headers."""
    interpreter, library = python(request.param), tmp_path_factory.mktemp("layout") / "layout.so"
    include = run(interpreter, "-c", "import sysconfig; print(sysconfig.get_path('include'), end='')").stdout
    if not (ROOT / include / "Python.h").exists():
        missing(f"the headers of Python {request.param}")
    folders = [f"-I{include}{folder}" for folder in ("", "/internal", "/internal/mimalloc")]
    sources = PROGRAMS / "cpython_layout.c", *ROOT.glob("recorder/native/cpython/*.c")
    run("gcc", "-w", "-shared", "-fPIC", *folders, *sources, "-o", library)
    return interpreter, library


def test_the_table_of_offsets_is_that_of_the_headers(built):
    interpreter, library = built
    check = "import ctypes, sys; sys.exit(ctypes.PyDLL(sys.argv[1]).check() < 25)"
    assert run(interpreter, "-c", check, library).stdout == ""


def test_generated_methods_are_named_after_their_classes(built):
    interpreter, library = built
    names = ["Point.__init__", "Point.__repr__", "Größe.__init__", "名前", "wrapper", "Pair.__new__"]
    output = run(interpreter, PROGRAMS / "generated_methods.py", library).stdout
    assert output.splitlines() == [f"__main__ {name}" for name in names]
