"""The regions that the names in a foreign file stand for."""

from timeloom.formats.model import FIXED_REGIONS, Region, RegionKind

# An export writes these as it does functions with no module and no file.
FIXED_BY_NAME = {region.name: region for region in FIXED_REGIONS}

Origin = tuple[str, str, str, int]  # Symbol, module, file and line.
ORIGIN = "timeloom_origin"  # The key under which an export gives that of a function that has a namesake.


def region_from(name: str, origin: object) -> Region | None:
    """None unless `origin` is one."""
    match origin:
        case [str(symbol), str(module), str(file), int(line)] if 0 <= line < 2**31:
            return Region(name, symbol, module, file, line)
    return None


def region_named(
    name: str, module: str = "", file: str = "", line: int = 0, kind: RegionKind = RegionKind.NATIVE
) -> Region:
    """A mangled name is demangled, and kept as the symbol."""
    plain = name
    if name.startswith(("_Z", "_R")):  # The demangler is slow to import, and most files need none.
        from timeloom.formats.symbols.module import demangle

        plain = demangle(name)
    return Region(plain, name if plain != name else "", module, file, line, kind)
