"""The command lines that put a workload under a profiler."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

from timeloom.formats.base.masking import masked_command, masked_text
from timeloom.recorder.launch import original_environment
from timeloom.workflows.suite.workloads import Workload

OUTPUT = "profile"  # The names of all files that a tool writes begin so.

_PROGRAMS = {
    "callgrind": "valgrind",
    "memcheck": "valgrind",
    "igprof-time": "igprof",
    "igprof-memory": "igprof",
}
_SHELL_SYNTAX = re.compile(r"[|&;<>()$`\\*?\[\]{}#~!\n]")


def environment_of(workload: Workload) -> dict[str, str]:
    return original_environment() | workload.environment


def find_program(workload: Workload, name: str) -> str | None:
    """As the workload's own folder and PATH would find it."""
    if "/" in name:
        return shutil.which(str(workload.folder / name))
    folders = os.get_exec_path(environment_of(workload))
    return shutil.which(name, path=os.pathsep.join(str(workload.folder / folder) for folder in folders))


def missing_profiler(workload: Workload) -> str | None:
    """The program that would measure this workload, if it is not installed."""
    name = "edmEventSize" if workload.command[:1] == ("edmEventSize",) else _PROGRAMS.get(workload.tool)
    return name if name and not find_program(workload, name) else None


def command_words(workload: Workload) -> list[str]:
    """With no shell where none is needed, as a profiler would measure it too."""
    if not isinstance(workload.command, str):
        return list(workload.command)
    if not _SHELL_SYNTAX.search(workload.command):
        try:
            words = shlex.split(workload.command)
        except ValueError:
            words = []
        if words and find_program(workload, words[0]):
            return words
    return [workload.shell, "-c", workload.command]


def command_text(workload: Workload) -> str:
    """As it may be kept and shown."""
    command = workload.command
    return masked_text(command) if isinstance(command, str) else shlex.join(masked_command(command))


def command_line(workload: Workload, outputs: Path) -> list[str]:
    """A workload's own options come after ours, so that they win."""
    output = str(outputs.absolute() / OUTPUT)
    for_each_process = output.replace("%", "%%") + ".%p"
    valgrind = ["valgrind", "--trace-children=yes"]
    match workload.tool:
        case "none":
            return command_words(workload)
        case "record":
            # -P keeps the workload's folder from standing in for a module.
            recorder = [sys.executable, "-P", "-m", "timeloom", "record", "-o", f"{output}.h5"]
            return [*recorder, *workload.options, "--", *command_words(workload)]
        case "callgrind":
            tool = [*valgrind, "--tool=callgrind", f"--callgrind-out-file={for_each_process}"]
        case "memcheck":
            tool = [*valgrind, "--tool=memcheck", "--leak-check=full", "--num-callers=50", "--xml=yes"]
            tool.append(f"--xml-file={for_each_process}.xml")
        case "igprof-time" | "igprof-memory":
            tool = ["igprof", "-pp" if workload.tool == "igprof-time" else "-mp", "-z", "-o", f"{output}.gz"]
    return [*tool, *workload.options, *command_words(workload)]
