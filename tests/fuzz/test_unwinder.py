"""The sampler's unwinder under AddressSanitizer and UBSan, on damaged binaries, stacks and expressions."""

import operator
import os
import platform
import struct
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from elf_damage import IN_PLACE, damaged_in, parts_of, replace_file
from fuzzing import cases, damaged
from support import PROGRAMS, ROOT, require, run

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 stacks are unwound"),
]

WORD = 2**64
USER, TRUNCATED = WORD - 512, WORD - 4000
REGISTERS = struct.Struct("17Q")
SP, PC = 7, 16
SOURCES = sorted(ROOT.glob("recorder/native/unwind/*.c"))
# Some kernels put a position-independent program where AddressSanitizer wants its heap.
SANITIZED = "-O1", "-D_GNU_SOURCE", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-no-pie"


class Unwinder:
    """Talks to tests/programs/unwinder.c."""

    def __init__(self, process, folder):
        self.process, self.folder, self.case = process, folder, "no damage"
        self.allocated = self.ask("forget")

    def ask(self, *words):
        print(*(f"{w:x}" if isinstance(w, int) else w for w in words), file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        assert answer, f"{self.case}: status {self.process.wait()}\n{(self.folder / 'report').read_text()}"
        return [int(word, 16) for word in answer.split()]

    def load(self, mappings):
        assert self.ask("forget") == self.allocated, f"memory leaked before {self.case}"
        for mapping in mappings:
            self.ask("map", *mapping)

    def take(self, stack):
        self.ask("stack", replace_file(self.folder / "stack", stack))

    def chain(self, stack, capacity=256):
        """Checks what holds whatever the damage, and leaves out the marks of exact addresses."""
        self.take(stack)
        chain = self.ask("unwind", capacity)
        assert chain[:2] == [USER, REGISTERS.unpack_from(stack)[PC]] and len(chain) <= capacity, self.case
        assert all(address < 2**47 or address == USER for address in chain[2:-1]), self.case
        return [address for address in chain[2:] if address != USER]


@pytest.fixture
def unwinder(build, tmp_path):
    options = {"ASAN_OPTIONS": "detect_leaks=0:max_allocation_size_mb=64:quarantine_size_mb=16"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    driver = build("unwinder.c", *SANITIZED, *SOURCES)
    with (
        (tmp_path / "report").open("w") as report,
        subprocess.Popen([driver], stderr=report, env=os.environ | options, **pipes) as process,
    ):
        yield Unwinder(process, tmp_path)


def dumped(build, folder, *flags):
    program = build("stack_dump.c", "-O2", "-fomit-frame-pointer", *flags)
    callers, *maps = run(program, cwd=folder).stdout.splitlines()
    rows = [line.replace("-", " ", 1).split(maxsplit=6) for line in maps if " r-xp " in line]
    return SimpleNamespace(
        callers=[int(word, 16) for word in callers.split()],
        mappings=[(int(row[0], 16), int(row[1], 16), int(row[3], 16), row[6]) for row in rows],
        stack=(folder / "stack").read_bytes(),
    )


@pytest.mark.parametrize(
    "linking, name, count",
    [("-pie", "stack_dump", 500), ("-pie", "libc.so", 60), ("-static", "stack_dump", 100)],
)
def test_a_damaged_binary_gives_a_chain_and_nothing_worse(build, unwinder, tmp_path, linking, name, count):
    dump = dumped(build, tmp_path, linking)
    unwinder.load(dump.mappings)
    assert unwinder.chain(dump.stack) == dump.callers

    start, end, offset, path = next(row for row in dump.mappings if name in Path(row[3]).name)
    image = Path(path).read_bytes()
    parts = parts_of(image, ".note", ".shstrtab") + 3 * parts_of(image, ".eh_frame")[3:]
    parts += [(at, min(size, 32)) for at, size in parts]  # What a part begins with matters to all of it.
    step, changed = 1 + (end - start) // 2000, 0
    for unwinder.case, chance in cases(f"{name} {linking}", count):
        copy = replace_file(tmp_path / "damaged", damaged_in(image, parts, chance))
        unwinder.load([*dump.mappings, (start, end, offset, copy)])
        changed += unwinder.chain(dump.stack) != dump.callers
        unwinder.ask("sweep", start + chance.randrange(step), end, step)
    assert changed, "no damage reached the unwinder"


@pytest.mark.parametrize("tables", ["go", "debug_frame", "packed debug_frame"])
def test_other_damaged_tables_give_a_chain_and_nothing_worse(build, unwinder, tmp_path, tables):
    stack = dumped(build, tmp_path, "-pie").stack
    if tables == "go":
        program = tmp_path / "app"
        run(require("go"), "build", "-ldflags=-s", "-o", program, PROGRAMS / "go_inlined.go", cwd=tmp_path)
    else:
        program = build("stack_dump.c", "-O2", "-fno-asynchronous-unwind-tables", *["-gz"] * (" " in tables))
    image, start = program.read_bytes(), 1 << 32
    parts = parts_of(image, ".gopclntab", ".go.module", ".debug_frame")
    parts += 3 * [(at, min(size, 80)) for at, size in parts[3:]]
    unwinder.ask("map", start, start + len(image), 0, program)
    unwinder.take(stack)
    unwinder.ask("sweep", start, start + len(image), 64)
    unwinder.allocated = unwinder.ask("forget")  # The loader keeps what it needed for zlib.
    for unwinder.case, chance in cases(tables, 150):
        copy = replace_file(tmp_path / "damaged", damaged_in(image, parts, chance))
        unwinder.load([(start, start + len(image), 0, copy)])
        unwinder.take(stack)
        assert unwinder.ask("sweep", start, start + len(image), 1 + len(image) // 4000)


def test_a_damaged_stack_gives_a_chain_and_nothing_worse(build, unwinder, tmp_path):
    dump = dumped(build, tmp_path, "-pie")
    unwinder.load(dump.mappings)
    words = struct.unpack(f"{len(dump.stack) // 8}Q", dump.stack)
    pointers = [at for at, word in enumerate(words) if 2**40 < word < 2**47]
    changed = 0
    for unwinder.case, chance in cases("stack", 1500):
        mixed = list(words)
        for at in chance.sample(pointers, chance.choice([0, 2, 20])):  # Plausible values lead in circles.
            mixed[at] = words[chance.choice(pointers)] + chance.choice([0, 0, 1, -8, 8])
        data = struct.pack(f"{len(mixed)}Q", *mixed)
        registers, stack = data[: REGISTERS.size], data[REGISTERS.size :]
        if chance.random() < 0.3:
            registers = damaged(registers, chance, IN_PLACE)
        else:
            stack = damaged(stack, chance)
        changed += unwinder.chain(registers + stack, chance.choice([4, 5, 9, 256])) != dump.callers
    assert changed


@pytest.mark.parametrize("linking", ["-pie", "-static"])
def test_a_stack_cut_anywhere_gives_true_callers_and_is_marked(build, unwinder, tmp_path, linking):
    dump = dumped(build, tmp_path, linking)
    unwinder.load(dump.mappings)
    depths = set()
    for size in range(REGISTERS.size, len(dump.stack), 7):
        chain = unwinder.chain(dump.stack[:size])
        assert chain in (dump.callers, [*dump.callers[: len(chain) - 1], TRUNCATED]), size
        depths.add(len(chain))
    assert len(depths) > 5


def signed(value):
    return value - WORD * (value >> 63)


def of_signed(compare):
    return lambda a, b: compare(signed(a), signed(b))


BINARY = {0x1A: operator.and_, 0x1C: operator.sub, 0x1E: operator.mul, 0x21: operator.or_, 0x22: operator.add}
BINARY |= {0x24: lambda a, b: a << min(b, 64), 0x25: operator.rshift, 0x26: lambda a, b: signed(a) >> b}
BINARY |= {0x27: operator.xor, 0x29: operator.eq, 0x2E: operator.ne}
BINARY |= {0x2A + i: of_signed(getattr(operator, name)) for i, name in enumerate(["ge", "gt", "le", "lt"])}


def expression(chance, registers, stack, depth):
    """A random tree of DWARF operations, as its code and its value."""
    if not depth:
        width, number, small = chance.randrange(4), chance.randrange(17), chance.randrange(32)
        constant, is_signed = chance.randbytes(1 << width), chance.randrange(2)
        return chance.choice(
            [
                (bytes([0x30 + small]), small),
                (bytes([0x11, 127 - small]), -1 - small),
                (bytes([0x70 + number, small]), registers[number] + small),
                (bytes([0x92, number, 127 - small]), registers[number] - 1 - small),
                (bytes([0x70 + SP, small, 0x06]), int.from_bytes(stack[small : small + 8], "little")),
                (
                    bytes([0x08 + 2 * width + is_signed]) + constant,
                    int.from_bytes(constant, "little", signed=is_signed),
                ),
            ]
        )
    (one, a), (other, b) = (expression(chance, registers, stack, chance.randrange(depth)) for _ in "ab")
    a, b, code = a % WORD, b % WORD, chance.choice(list(BINARY))
    return chance.choice(
        [
            *[(one + other + bytes([code]), BINARY[code](a, b))] * 6,
            (one + other + bytes([0x16, code]), BINARY[code](b, a)),  # swap
            (one + other + b"\x14\x22\x22", 2 * a + b),  # over, plus, plus
            (one + other + b"\x15\x01\x1c\x1e", a * (b - a)),  # pick, minus, mul
            (one + b"\x12\x1e\x96", a * a),  # dup, mul, nop
            (one + other + b"\x13\x1f", -a),  # drop, neg
            (one + b"\x2f\x01\x00\xff\x23\x81\x01", a + 129),  # skip, plus_uconst
            (one + other + b"\x28\x01\x00\x20", a if b else ~a),  # bra, not
        ]
    )


def test_expressions_have_their_values_and_damaged_ones_end(build, unwinder, tmp_path):
    stack = dumped(build, tmp_path, "-pie").stack
    unwinder.take(stack)

    def value_of(code):
        block = bytes([len(code) & 127 | 128, len(code) >> 7]) + code
        return unwinder.ask("evaluate", replace_file(tmp_path / "expression", block))

    for unwinder.case, chance in cases("expression", 1000):
        code, value = expression(chance, REGISTERS.unpack_from(stack), stack[REGISTERS.size :], 4)
        assert value_of(code) == [value % WORD], unwinder.case
        value_of(damaged(code, chance))
    endless, too_deep, empty = b"\x30\x2f\xfd\xff", b"\x30" * 40, b""
    assert [value_of(code) for code in (endless, too_deep, empty)] == [[], [], []]
