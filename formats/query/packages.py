"""Which Python package a function is part of, be it Python's own or that of an extension."""

import re
from collections.abc import Iterable, Sequence
from functools import cache

from timeloom.formats.model import Region, RegionKind
from timeloom.formats.query.trace import Trace

_INSTALLED = re.compile(r".*(?:^|/)(?:site|dist)-packages/(?:[^/]+\.egg/)?(.+)")
_STANDARD = re.compile(r".*/lib(?:64)?/python3\.\d+t?/(.+\.py)$")
_BUNDLED = ".libs"  # A wheel keeps the libraries that it brings in a folder beside its package.


def _is_python(region: Region) -> bool:
    """Most other tools' formats do not keep a region's kind, so its file may have to tell."""
    named = "/" not in region.module
    return named and (region.kind == RegionKind.PYTHON or region.file.endswith(".py"))


def _dotted(path: str) -> str:
    """`numpy/_core/_simd.cpython-313-x86_64-linux-gnu.so` as `numpy._core._simd`."""
    *folders, file = path.split("/")
    parts = [*(folder.removesuffix(_BUNDLED) for folder in folders), file.partition(".")[0]]
    return ".".join(parts).removesuffix(".__init__")


def _package_folders(modules: Iterable[tuple[str, str]]) -> set[str]:
    """From Python's modules and their files, the folders of the outermost packages."""
    found = set()
    for module, file in modules:
        path = module.replace(".", "/")
        for tail in (f"{path}/__init__.py", f"{path}.py"):
            if "/" in tail and file.endswith(f"/{tail}"):
                found.add(file.removesuffix(tail) + tail.partition("/")[0])
    return found


def _import_names(regions: Sequence[Region]) -> list[str]:
    folders = _package_folders({(r.module, r.file) for r in regions if r.module and _is_python(r)})

    @cache
    def of_file(path: str) -> str:
        if found := _INSTALLED.match(path) or _STANDARD.match(path):
            return _dotted(found[1])
        parts = path.split("/")  # A package that is being worked on is not installed.
        for last in range(len(parts) - 1):
            if "/".join(parts[: last + 1]).removesuffix(_BUNDLED) in folders:
                return _dotted("/".join(parts[last:]))
        return ""

    return [r.module or of_file(r.file) if _is_python(r) else of_file(r.module) for r in regions]


def import_names(trace: Trace) -> list[str]:
    """For each region, its module as `import` spells it, or nothing if it is no part of a Python one."""
    return trace.remembered("import names", None, lambda: _import_names(trace.regions))


def packages(trace: Trace) -> list[str]:
    """For each region, its outermost package, or nothing."""
    return [name.partition(".")[0] for name in import_names(trace)]
