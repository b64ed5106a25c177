"""Which executable or library a profile is of, and the very file that ran."""

import os
import re
from collections import Counter
from pathlib import Path

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.names import some
from timeloom.formats.query.selection import module_name
from timeloom.formats.query.trace import Trace
from timeloom.formats.symbols.elf import Elf, read_elf
from timeloom.formats.symbols.recorded import ANYWHERE, possible_files
from timeloom.formats.symbols.resolver import same_build

_SYSTEM = re.compile(r"/(usr/(?!local/|src/)|s?bin/|lib(32|64)?/|nix/store/)")
_LIBRARY = re.compile(r"\.so(\.\d+)*$")
_NOTABLE = 0.01  # A share of the samples.


def no_samples(trace: Trace, where: str) -> TimeloomError:
    return TimeloomError(
        f"the chosen part of {trace.path} has no samples in {where}. "
        "Record a longer run, or choose another module, window or thread."
    )


def paths_of_build(trace: Trace, build_id: str) -> set[str]:
    return {path for path, other in trace.run.build_ids.items() if other and same_build(other, build_id)}


def busiest_module(trace: Trace, samples: Counter[str], narrowed: bool) -> tuple[str, list[str]]:
    """And a warning if there were others.

    The user's own modules come before the system's programs. The system's libraries must be asked for, and
    `narrowed` says that something was.
    """
    ranked = sorted(samples, key=lambda path: (bool(_SYSTEM.match(path)), -samples[path], path))
    usual = [path for path in ranked if not (_SYSTEM.match(path) and _LIBRARY.search(path))]
    if not usual and not (narrowed and len(ranked) == 1):
        raise no_samples(trace, "that code" if narrowed else "the program's own code")
    path = (usual or ranked)[0]
    copies = paths_of_build(trace, trace.run.build_ids.get(path, "")) | {path}
    rivals = [each for each in usual if each not in copies and samples[each] >= _NOTABLE * samples.total()]
    names = [module_name(each) if module_name(each) != module_name(path) else each for each in rivals]
    return path, [f"The profile is of {path} alone. Pass --module for: {some(names, 5)}."] * bool(rivals)


def file_that_ran(trace: Trace, path: str) -> Elf:
    build_id = trace.run.build_ids.get(path, "")
    for file, _ in possible_files(trace, path, ANYWHERE):
        if (elf := read_elf(file)) and same_build(elf.build_id, build_id):
            return elf
    if not build_id:
        raise TimeloomError(
            f"{path} has no build id, and may no longer be the file that ran. "
            "Link it with -Wl,--build-id, and record it again."
        )
    state = "has been rebuilt since it ran" if os.path.isfile(path) else "is not on this machine"
    raise TimeloomError(
        f"{path} {state}. Record it again, or pass --binary with a copy of the build {build_id}."
    )


def named_file(trace: Trace, binary: Path) -> tuple[str, Elf]:
    """With a path under which it ran."""
    if not (elf := read_elf(binary)):
        raise TimeloomError(f"{binary} is missing, or is no ELF file. Name the program or library that ran.")
    if not elf.build_id:
        raise TimeloomError(
            f"{binary} has no build id, so nothing shows that it is what ran. Link it with -Wl,--build-id."
        )
    if not (paths := paths_of_build(trace, elf.build_id)):
        raise TimeloomError(
            f"{trace.path} has no module with the build id of {binary}. Name the very build that ran."
        )
    if not any(section.executable and section.stored for section in elf.sections):
        raise TimeloomError(
            f"{binary} has no code. Name the program, and put a debug file's folder in TIMELOOM_DEBUG_DIRS."
        )
    return min(paths), elf
