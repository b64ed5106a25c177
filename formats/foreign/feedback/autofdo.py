"""clang's sample profile, as text."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from timeloom.formats.base.errors import TimeloomError
from timeloom.formats.base.names import printable, some
from timeloom.formats.foreign.feedback.bodies import NAME, Body
from timeloom.formats.foreign.feedback.call_targets import CallTargets
from timeloom.formats.foreign.feedback.frequencies import frequencies, with_stand_ins
from timeloom.formats.foreign.feedback.samples import Sampled, sampled_module
from timeloom.formats.query.selection import Selection
from timeloom.formats.query.trace import Trace
from timeloom.formats.symbols.debug import dwarf_source, whole_dwarf
from timeloom.formats.symbols.elf import read_symbol_table
from timeloom.formats.symbols.entries import Entry
from timeloom.formats.symbols.inlining import Inlining, Ranges, places_within
from timeloom.formats.symbols.instructions import Code, branch_of
from timeloom.formats.symbols.sections import DAMAGED
from timeloom.formats.symbols.units import Attribute

READS_BINARY = True

_SCALE = 100  # A block's mean is often a fraction of a sample, and the format has whole numbers.
_FLAGS = "-g -fdebug-info-for-profiling"
_REBUILD = f"Build it with {_FLAGS}, and record it again."
_MOST_FOREIGN = 0.05  # The share of the samples that may be in other compilers' code, without a warning.


def _inlining(sampled: Sampled) -> tuple[Inlining, list[str]]:
    """And the debug files that are missing."""
    source = dwarf_source(sampled.elf, sampled.file.name)
    if not source or not source.has_dwarf or not source.path:
        raise TimeloomError(f"{sampled.file} has no debug information. {_REBUILD}")
    table, sections = read_symbol_table(source.path)
    if ".pseudo_probe_desc" in sections or any(row.name == "__llvm_fs_discriminator__" for row in table):
        raise TimeloomError(
            f"{sampled.file} has pseudo-probes or flow-sensitive discriminators, which need a profile of "
            "another kind. Build it without them, and record it again."
        )
    image, missing = whole_dwarf(source, source.path, sampled.file)
    return Inlining(image), missing


class _Profile:
    def __init__(self, trace: Trace, sampled: Sampled, inlining: Inlining) -> None:
        self.bodies = defaultdict[str, Body](Body)
        self.heads = Counter[str]()
        self.used = self._foreign = 0.0  # Samples.
        self._sampled, self._inlining, self._addresses = sampled, inlining, list(sampled.counts)
        self._code = Code(sampled.module.path, sampled.elf, sampled.module)
        self._returns = cache(self._has_return)
        self._targets = CallTargets(trace, sampled)
        self._files = defaultdict[str, set[str]](set)
        self._discriminated = self._is_rust = False
        copies = [self._copy(*found) for found in inlining.functions_at(self._addresses)]
        for (body, line), name, count in self._targets.counts():
            body.targets[line][name] += count
        for name, body in filter(None, copies):  # Clones of a function each did a part of its work.
            self.bodies[name].add(body)

    def _has_return(self, function: int) -> bool:
        return any(each.text.startswith("ret") for each in self._code.function_at(function))

    def _copy(self, function: Entry, ranges: Ranges) -> tuple[str, Body] | None:
        """The name and the counts of one function's code."""
        rows = [row for extent in ranges for row in self._inlining.rows(function, *extent)]
        decoded = [each for extent in ranges for each in self._code.within(range(*extent))]
        code = list(with_stand_ins(decoded, [address for address, _, _ in rows]))
        stacks = self._inlining.stacks(function, rows, [each.address for each in code])
        if not stacks or not stacks[0][0].first_line or not NAME.fullmatch(name := stacks[0][0].function):
            return None
        held = (self._addresses[place] for place in places_within(self._addresses, ranges))
        samples = {address: self._sampled.counts[address] for address in held}
        producer = function.root.text(Attribute.PRODUCER)
        is_llvm = not producer.startswith(("GNU ", "Go "))
        region = self._sampled.module.function(entry := function.starts()[0])
        if not is_llvm and region.symbol.startswith("_Z"):
            name = region.symbol  # gcc gives a function with internal linkage only its bare name.

        body, head = Body(), None
        found = frequencies(code, entry, samples, self._returns)
        for instruction, stack, frequency in zip(code, stacks, found, strict=True):
            if frequency is None:
                continue
            count = round(_SCALE * frequency)
            head = count if head is None and instruction.address >= entry else head
            site = body.count(stack, count, instruction.end - instruction.address, is_llvm)
            if branch := branch_of(instruction):
                leaves = branch.target and not any(start <= branch.target < end for start, end in ranges)
                if leaves or branch.kind == "call":
                    self._targets.add_branch(instruction.address, branch, site, count)
        inlined = {stack[-1].function for stack in stacks if stack[1:]}
        self._targets.add_function(entry, name, head or 0, inlined)
        self.heads[name] += head or 0
        self._files[name].add(region.file)
        self.used += sum(samples.values())
        self._foreign += 0 if is_llvm else sum(samples.values())
        self._discriminated |= self._inlining.has_discriminators(function.unit)
        self._is_rust |= "rustc" in producer
        return name, body

    def warnings(self) -> Iterator[str]:
        name = self._sampled.file.name
        if self._foreign > _MOST_FOREIGN * self.used:
            yield (
                f"{name} was not built by clang, so the profile fits clang's code only roughly. "
                f"Record a build by clang {_FLAGS}."
            )
        elif not self._discriminated:
            remedy = _REBUILD.replace(" -f", " -Z") if self._is_rust else _REBUILD
            yield f"{name} has no discriminators, so the branches within a line get no counts. {remedy}"
        if shared := sorted(function for function, files in self._files.items() if len(files) > 1):
            yield (
                f"Functions of different files share these names, and so a profile: {some(shared, 5)}. "
                "Add -funique-internal-linkage-names to both builds."
            )


def write(trace: Trace, selection: Selection, path: Path, binary: Path | None = None) -> list[str]:
    sampled = sampled_module(trace, selection, binary)
    try:
        inlining, missing = _inlining(sampled)
        profile = _Profile(trace, sampled, inlining)
    except DAMAGED:
        raise TimeloomError(
            f"the debug information of {sampled.file} is damaged, 64-bit DWARF or for 32-bit code. {_REBUILD}"
        ) from None
    lacking = [f"These debug files are gone or from another build: {some(missing, 3)}."] * bool(missing)
    if not profile.bodies:
        remedy = lacking[0] if lacking else _REBUILD
        raise TimeloomError(f"no sampled function of {sampled.file} has a known first line. {remedy}")
    with path.open("w", encoding="utf-8") as file:
        file.write(f"# {printable(sampled.module.path)}, from samples of {printable(sampled.metric.name)}\n")
        for name, body in sorted(profile.bodies.items(), key=lambda each: (-each[1].total, each[0])):
            file.writelines(body.text(f"{name}:{body.total}:{profile.heads[name]}"))
    unplaced = sampled.left_out(profile.used, "code that has no debug information")
    return [*sampled.warnings, *profile.warnings(), *unplaced, *lacking]
