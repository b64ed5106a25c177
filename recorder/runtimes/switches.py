"""Turning on a runtime's map for perf where the program would not notice, and removing it afterwards."""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from timeloom.formats.symbols.perf_maps import Untrusted, owned_file

# These spellings are nobody else's, so they tell that a process has the setting from us.
_NODE = "--perf_basic_prof_only_functions --interpreted_frames_native_stack"
_DOTNET, _DOTNET_ON = "DOTNET_PerfMapEnabled", "03"
_DOTNETS_OWN = "COMPlus_PerfMapEnabled"
_NODES_OWN = re.compile(r"--(no[-_]?)?(perf[-_](basic[-_])?prof|jitless|interpreted[-_]frames)")
# A later one also writes a log into its working folder, and to its standard output if it cannot.
_LAST_QUIET_NODE = 22
_IS_NODE = re.compile(r"node(js)?")
_SNIFFED_BYTES = 1 << 20
# In node's map, our first flag leaves out the former, and our second names interpreted functions twice.
_NOT_A_FUNCTION = re.compile(rb"^\w+ \w+ BytecodeHandler:", re.MULTILINE)
_NAMED_TWICE = re.compile(rb"^\w+ \w+ (\w+:~.*\n)\w+ \w+ \1", re.MULTILINE)


def _starts_node(program: str) -> bool:
    with suppress(OSError), open(program, "rb") as file:
        return bool(re.match(rb"#!.*\bnode\b", file.read(128)))
    return False


def _node_version(command: Sequence[str], environment: Mapping[str, str]) -> int | None:
    """Of the node that the command would run. Other programs must not wait for one to start."""
    path = environment.get("PATH")
    named = next((word for word in command if _IS_NODE.fullmatch(os.path.basename(word))), None)
    if not (node := shutil.which(named or "node", path=path)):
        return None
    with suppress(OSError):
        header = Path(node).resolve().parent.parent / "include/node/node_version.h"
        if version := re.search(rb"NODE_MAJOR_VERSION (\d+)", header.read_bytes()):
            return int(version[1])
    if named == command[0] or _starts_node(shutil.which(command[0], path=path) or ""):
        with suppress(OSError, subprocess.SubprocessError):
            said = subprocess.run([node, "--version"], input=b"", capture_output=True, timeout=5, check=False)
            if version := re.match(rb"v(\d+)", said.stdout):
                return int(version[1])
    return None


def map_switches(command: Sequence[str], environment: Mapping[str, str]) -> dict[str, str]:
    """What to add to a program's environment. A choice of the user's own stands."""
    if environment.get("TIMELOOM_PERF_MAPS") == "0":
        return {}
    added, options = {}, environment.get("NODE_OPTIONS", "")
    if _DOTNET not in environment and _DOTNETS_OWN not in environment:
        added[_DOTNET] = _DOTNET_ON
    version = _node_version(command, environment)
    if version and 12 <= version <= _LAST_QUIET_NODE and not _NODES_OWN.search(" ".join([options, *command])):
        added["NODE_OPTIONS"] = f"{options} {_NODE}".lstrip()
    return added


def is_ours(start: bytes, environment: Mapping[str, str], command: Sequence[str]) -> bool:
    """Whether only our switch made a process write the map that begins so."""
    if _NAMED_TWICE.search(start) and not _NOT_A_FUNCTION.search(start):
        options = environment.get("NODE_OPTIONS", "")
        return _NODE in options and not _NODES_OWN.search(" ".join([options.replace(_NODE, ""), *command]))
    is_dotnet = b"[System.Private.CoreLib]" in start or b"stub<" in start
    return is_dotnet and environment.get(_DOTNET) == _DOTNET_ON and _DOTNETS_OWN not in environment


def remove_if_ours(
    path: str, users: frozenset[int], environment: Mapping[str, str], command: Sequence[str]
) -> bool:
    with suppress(OSError, Untrusted):
        with owned_file(path, users) as descriptor:
            start = os.pread(descriptor, _SNIFFED_BYTES, 0)
        if is_ours(start, environment, command):
            os.unlink(path)
            return True
    return False
