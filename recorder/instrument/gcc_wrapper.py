"""Runs gcc's own programs for it, so that hooks never keep a file from compiling or linking.

A hook takes its function's address. An inline function may have none, as its definition belongs to another
file that need not exist. Hooks also make functions larger, so that they are no longer inlined, and keep
copies of them whose dead code is no longer removed. gcc's dumps show each of these, at little cost.
"""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from timeloom.formats.base.endings import run_to_end
from timeloom.formats.base.names import INLINED_SUFFIX, some
from timeloom.recorder.instrument.exclusions import HEADING, listed
from timeloom.recorder.launch import original_environment, replace_process

_NAME = r"[^\W\d][\w.$]*"
_HOOK = re.compile(rf"__cyg_profile_func_(?:enter|exit) \(\*?({_NAME}),")
_CALL = re.compile(rf"^  (?:\S+ = )?\*?({_NAME}) \(", re.MULTILINE)
_DEFINITION = re.compile(rf"^(?:({_NAME}):|\t\.(?:set|weakref)\t({_NAME}),)", re.MULTILINE)
_DEBUG_SECTION = re.compile(r"^\t\.section\t\.debug_(?:.*\n)+?(?=\t\.(?:section|text|data|bss)\b|\Z)", re.M)
_IN_FUNCTION = re.compile(r"In [\w ]*function ['\u2018][^(\n]*?([\w:]+)[('\u2019]")
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")
_STRUCTOR = re.compile(r"([CD])[0-2](?=[EIB])")
_INLINING_SIZES = (30, 100, 1000)  # In gcc's own units, of which a pair of hooks takes about 10.


def _read(path: Path) -> str:
    return os.fsdecode(path.read_bytes()) if path.exists() else ""


def _bodies(dump: str) -> Iterator[tuple[str, str, str]]:
    """Each function's name, symbol and statements."""
    for text in dump.split("\n;; Function ")[1:]:
        if heading := HEADING.match(f";; Function {text[: text.find(chr(10))]}"):
            yield heading[1], heading[2], text.partition("\n{")[2]


@dataclass
class _Output:
    """What one run of the compiler made."""

    status: int
    messages: bytes
    assembly: str
    first_dump: str  # Before any inlining.
    last_dump: str

    @cached_property
    def _code(self) -> str:
        return _DEBUG_SECTION.sub("", self.assembly)

    def _after(self, directives: str) -> set[str]:
        lines = re.findall(rf"^\s*\.(?:{directives})\s(.*)", self._code, re.MULTILINE)
        return set(re.findall(_NAME, " ".join(lines)))

    @cached_property
    def undefined(self) -> set[str]:
        """The words of operands that the file does not define. Some are registers."""
        defined = {label or alias for label, alias in _DEFINITION.findall(self._code)}
        operands = " ".join(re.findall(r"^\t[a-z]\S*\s(.*)", self._code, re.MULTILINE))
        return (set(re.findall(_NAME, operands)) | self._in_data) - defined - self._after("weak")

    @cached_property
    def _in_data(self) -> set[str]:
        return self._after("quad|long|xword|word|[48]byte|set")

    @cached_property
    def needed(self) -> set[str]:
        """What code that can run refers to, other than by giving it to a hook."""
        bodies = {symbol: body for _, symbol, body in _bodies(self.last_dump)}
        kept_for_hooks = set(_HOOK.findall(self.last_dump)) - self._after("globl|global|weak")
        found, due = set[str](), self._in_data | (bodies.keys() - kept_for_hooks)
        while due:
            found |= due
            text = "\n".join(bodies.get(symbol, "") for symbol in due)
            text = re.sub(r"\n *# DEBUG .*", "", _HOOK.sub("", text))
            due = set(re.findall(_NAME, text)) - found
        return found

    @cached_property
    def without_address(self) -> set[str]:
        return (set(_HOOK.findall(self.last_dump)) & self.undefined) - self.needed

    @cached_property
    def never_called(self) -> set[str]:
        """Undefined functions that only the copies which are kept for hooks call."""
        called = set(_CALL.findall(_HOOK.sub("", self.last_dump)))
        return (called & self.undefined) - self.needed - self.without_address

    @cached_property
    def not_inlined(self) -> dict[str, str]:
        """The names, by symbol, of inline functions with hooks that another file must now define."""
        hooked = {
            _STRUCTOR.sub(r"\1", symbol): name
            for name, symbol, body in _bodies(self.first_dump)
            if "__cyg_profile_func_enter" in body
        }
        families = {symbol: _STRUCTOR.sub(r"\1", symbol) for symbol in self.undefined & self.needed}
        return {symbol: hooked[family] for symbol, family in families.items() if family in hooked}

    def repairs(self, plain: "_Output | None") -> str:
        """Assembly that gives each hook an address, and lets calls that never happen stay undefined."""
        lines = [f"\t.weak\t{name}" for name in sorted(self.never_called - plain.undefined)] if plain else []
        for name in sorted(self.without_address):
            own = name + INLINED_SUFFIX
            lines += ["\t.text", "\t.balign\t4", f"\t.type\t{own}, %function", f"{own}:", f"{name}:"]
            lines += ["\t.long\t0", f"\t.size\t{own}, 4"]
        return "".join(f"{line}\n" for line in lines)


class _Compiler:
    """A command line of cc1 or cc1plus, which can be run several times."""

    def __init__(self, command: Sequence[str], folder: Path) -> None:
        at = command.index("-o")
        self.target, self._words = command[at + 1], [*command[:at], *command[at + 2 :]]
        self._files = [folder / name for name in ("out.s", "first", "last")]
        self._source = sys.stdin.buffer.read() if {"-", "/dev/stdin"} & set(self._words) else None
        self.lto = any(re.fullmatch("-flto(=.*)?", word) for word in command)

    def run(self, *flags: str) -> _Output:
        for path in self._files:
            path.unlink(missing_ok=True)
        assembly, first, last = self._files
        ours = [f"-fdump-tree-cfg-asmname={first}", f"-fdump-tree-optimized-asmname={last}"]
        if os.isatty(2) and os.environ.get("TERM", "dumb") != "dumb":
            ours.append("-fdiagnostics-color=always")
        command = [self._words[0], *ours, *self._words[1:], *flags, "-o", str(assembly)]
        done = subprocess.run(command, input=self._source, stderr=subprocess.PIPE, env=original_environment())
        return _Output(done.returncode, done.stderr, *map(_read, self._files))


def _repaired(compiler: _Compiler) -> tuple[_Output, list[str]]:
    """The output with as many hooks as can be had, and the functions that had to lose theirs."""
    base = ["-fno-lto"] * compiler.lto  # Else there is no code to look at, or to repair.
    output, plain, flags, lost = compiler.run(*base), None, list[str](), list[str]()
    if output.status or output.never_called or output.not_inlined:
        plain = compiler.run(*base, "-fno-instrument-functions")
        if plain.status:
            return compiler.run("-fno-instrument-functions") if compiler.lto else plain, []
        sizes = list(_INLINING_SIZES)
        while True:
            output = compiler.run(*base, *flags, *listed("function", lost))
            if output.status and "-w" not in flags:
                flags.append("-w")  # With -Werror, a warning that only the hooks cause.
                continue
            if output.status:
                culprits = set(_IN_FUNCTION.findall(_COLOUR.sub("", os.fsdecode(output.messages))))
            else:
                culprits = {name for key, name in output.not_inlined.items() if key not in plain.undefined}
                if not culprits:
                    break
                if sizes:
                    flags.append(f"--param=max-inline-insns-size={sizes.pop(0)}")
                    continue
            if culprits <= set(lost):
                return compiler.run("-fno-instrument-functions"), ["all functions of this file"]
            flags, lost = [flag for flag in flags if flag == "-w"], sorted({*lost, *culprits})
        output.messages = plain.messages
    repairs = output.repairs(plain)
    if compiler.lto and not (repairs or flags or lost):
        return compiler.run(), []
    output.assembly += repairs
    return output, lost


def main(command: Sequence[str]) -> int:
    """`command` is that of cc1 or cc1plus."""
    makes_code = "-o" in command and not any(
        word in ("-E", "-fsyntax-only") or word.startswith(("--output-pch", "/dev/fd/", "/proc/"))
        for before, word in zip(["", *command], command, strict=False)
        if before != "-o"
    )
    if not makes_code:
        replace_process(command, original_environment())
    with tempfile.TemporaryDirectory(prefix="timeloom-") as folder:
        compiler = _Compiler(command, Path(folder))
        output, lost = _repaired(compiler)
    if lost:
        warning = f"gcc cannot build {some(lost, 3)} with hooks, so such calls will not be logged."
        output.messages += os.fsencode(f"timeloom: warning: {warning}\n")
    with suppress(OSError):
        os.write(2, output.messages)
    if not output.status:
        with open(1 if compiler.target == "-" else compiler.target, "wb") as target:
            target.write(os.fsencode(output.assembly))
    return output.status if output.status >= 0 else 128 - output.status


if __name__ == "__main__":
    run_to_end(lambda: main(sys.argv[1:]))
