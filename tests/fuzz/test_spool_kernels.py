"""The spool's kernels, against slow twins and against programs whose true calls are known."""

import itertools
from collections import Counter
from fractions import Fraction

import numpy as np
from fuzzing import cases, damaged

from timeloom.formats.model import ENTER, INHERIT, KIND_BITS, LEAVE, UNFINISHED
from timeloom.formats.spool import uprobe_kernels
from timeloom.formats.spool.kernels import INSTANT, checksum, unpack
from timeloom.formats.spool.libraries.heap_blocks import ALLOCATED, FREED, KEPT, Blocks
from timeloom.formats.spool.uprobe_file import ALWAYS, Exit
from timeloom.formats.spool.uprobe_kernels import ENDED, nest, pair, record_starts


def pieces(rows, chance):
    cuts = sorted({0, len(rows), *(chance.randint(0, len(rows)) for _ in range(4))})
    return [rows[start:end] for start, end in itertools.pairwise(cuts)]


def read_only(data, kind):
    """As the reader has them, so that no kernel is compiled again."""
    return np.frombuffer(bytes(data), kind)


def test_the_checksum_agrees_with_plain_integers_and_sees_any_flipped_bit():
    for label, chance in cases("checksum", 100):
        data = bytearray(chance.randbytes(8 * chance.randint(1, 40)))
        total = 1
        for word in read_only(data, np.uint64).tolist():
            total = (total ^ word) * 0x9E3779B97F4A7C15 % 2**64
            total = total * 2**29 % 2**64 + total // 2**35
        assert checksum(read_only(data, np.uint64)) == total, label
        data[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
        assert checksum(read_only(data, np.uint64)) != total, label


def slow_unpack(data, count, regions, depth):
    """The ticks and code of each event and the last depth, or None."""
    numbers, digits = [], []
    for byte in data:
        digits.append(byte & 0x7F)
        if byte < 0x80:
            numbers.append(sum(d << 7 * i for i, d in enumerate(digits)) if len(digits) <= 9 else None)
            digits = []
    numbers = numbers[: 2 * count]
    if len(numbers) < 2 * count or None in numbers:
        return None
    ticks, events = 0, []
    for code, delta in zip(numbers[::2], numbers[1::2], strict=True):
        definition, kind = divmod(code, 1 << KIND_BITS)
        ticks += delta
        if kind != INSTANT:
            depth += -1 if kind == LEAVE else 1
            if definition >= len(regions) or depth < 0 or (kind != LEAVE and regions[definition] < 0):
                return None
            code = (definition % 4 if kind == LEAVE else regions[definition]) << KIND_BITS | kind
        events.append((ticks, code))
    return events, depth


def slow_time(ticks, clock):
    """Beyond the readings, the nearest stretch goes on."""
    stretches = list(itertools.pairwise(clock))
    (x0, y0), (x1, y1) = next((each for each in stretches if ticks < each[1][0]), stretches[-1])
    return max(0, y0 + Fraction((ticks - x0) * (y1 - y0), x1 - x0))


def test_unpacking_accepts_and_refuses_what_a_plain_decoder_does():
    verdicts = Counter()
    for label, chance in cases("unpack", 400):
        regions, count = [*chance.sample(range(500), 80), -1], chance.randint(1, 40)
        data, depth = bytearray(), chance.randrange(12)
        for _ in range(count):
            kind = chance.choice([ENTER, INHERIT, LEAVE, LEAVE, INSTANT])
            code = chance.randrange(2**29 if kind == INSTANT else 80) << KIND_BITS | kind
            for number in (code, chance.getrandbits(chance.choice([0, 7, 8, 20]))):
                while number >= 0x80:
                    data.append(number & 0x7F | 0x80)
                    number >>= 7
                data.append(number)
        data = damaged(data, chance) if chance.random() < 0.5 else data
        readings = chance.randint(2, 6)
        clock = [sorted(chance.sample(range(2**22), readings)) for _ in range(2)]
        times, codes, state = np.empty(count, np.int64), np.empty(count, np.int64), np.array([depth, 0, 0])

        whole = unpack(read_only(data, np.uint8), 0, *np.array(clock), np.array(regions), state, times, codes)

        expected = slow_unpack(data, count, regions, depth)
        verdicts[whole] += 1
        assert whole == (expected is not None), label
        if whole:
            events, depth = expected
            assert codes.tolist() == [code for _, code in events], label
            assert state.tolist() == [depth, times[-1], any(codes & 3 == INSTANT)], label
            assert (np.diff(times) >= 0).all(), label
            for time, (ticks, _) in zip(times.tolist(), events, strict=True):
                assert ticks > 2**26 or abs(time - slow_time(ticks, [*zip(*clock, strict=True)])) < 2, label
    assert min(verdicts[True], verdicts[False]) > 50


def test_records_are_found_as_far_as_their_sizes_make_sense():
    for label, chance in cases("record starts", 200):
        sizes = [chance.randint(3, 12) for _ in range(chance.randrange(10))]
        data = b"".join(bytes(6) + (8 * n).to_bytes(2, "little") + chance.randbytes(8 * n - 8) for n in sizes)
        data = damaged(data, chance) if chance.random() < 0.5 else data
        data, starts = data[: len(data) // 8 * 8], [0]
        while rest := data[8 * starts[-1] :]:
            size = int.from_bytes(rest[6:8], "little") // 8
            if not 3 <= size <= len(rest) // 8:
                break
            starts.append(starts[-1] + size)
        assert record_starts(np.frombuffer(data, np.int64).copy()).tolist() == starts, label


# x86's conditions in the order of their codes, by what they say of `cmp a, b` on bytes.
def conditions(a, b):
    signed, result = (a ^ 128) - (b ^ 128), (a - b) % 256
    overflow, even = not -128 <= signed < 128, result.bit_count() % 2 == 0
    flags = (a < b) | even << 2 | (a == b) << 6 | (result >= 128) << 7 | overflow << 11
    holding = overflow, a < b, a == b, a <= b, result >= 128, even, signed < 0, signed <= 0
    return flags, [truth for holds in holding for truth in (holds, not holds)]


class Machine:
    """Runs a random program, and keeps the hits that uprobes would see beside the calls that it made."""

    def __init__(self, chance):
        self.chance, self.sites, self.hits, self.events = chance, [], [], []
        self.depth = self.unseen = 0

    def hit(self, stack, region=-1, way=Exit.STAYS, condition=ALWAYS, witness=0):
        self.sites.append((region, way, condition, -20, 30))
        self.hits.append((len(self.hits), 1, len(self.sites) - 1, stack, witness, 1000))

    def branch(self, stack, way, taken):
        flags, truths = conditions(*(self.chance.choice([0, 1, 127, 128, 200, 255]) for _ in range(2)))
        condition = self.chance.choice([code for code, truth in enumerate(truths) if truth == taken])
        self.hit(stack, way=way, condition=condition, witness=flags)

    def log(self, code):
        self.events.append((len(self.hits) - 1, code))
        self.depth += -1 if code & LEAVE else 1

    def call(self, stack):
        """Returns whether it ended by an exception."""
        chance, region, level = self.chance, self.chance.randrange(5), self.depth + 1
        if chance.random() < 0.1:  # Its first instruction is its last.
            self.hit(stack, region, Exit.RETURNS)
            self.log(region << KIND_BITS | ENTER)
            self.log(LEAVE)
            return False
        self.hit(stack, region)
        self.log(region << KIND_BITS | ENTER)
        for _ in range(chance.randrange(5) if level < 5 else 0):
            step = chance.choice(["call", "call", "loop", "no jump", "switch", "jump in a frame"])
            if step == "call" and self.call(stack - 64):
                if chance.random() < 0.4:
                    return True
                self.hit(stack - 64, way=Exit.UNWINDS)
                while self.depth > level:
                    self.log(LEAVE)
            elif step == "loop":
                self.branch(stack, Exit.LOOPS, taken=True)
                self.hit(stack, region)
            elif step == "no jump":
                self.branch(stack, chance.choice([Exit.JUMPS_OUT, Exit.LOOPS]), taken=False)
            elif step == "switch":
                self.hit(stack, way=Exit.JUMPS_TO_WITNESS, witness=chance.choice([980, 1000, 1029]))
            elif step == "jump in a frame":
                self.hit(stack - 16, way=Exit.JUMPS_OUT)
        end = chance.choice(["return", "return", "tail call", "indirect tail call", "throw"])
        if end == "throw":
            return True
        if end == "return":
            self.hit(stack, way=Exit.RETURNS)
        elif end == "tail call":
            self.branch(stack, Exit.JUMPS_OUT, taken=True)
        else:
            self.hit(stack, way=Exit.JUMPS_TO_WITNESS, witness=chance.choice([979, 1030]))
        self.log(LEAVE)
        return False


def test_hits_are_paired_into_the_calls_that_a_program_made():
    for label, chance in cases("pair", 200):
        machine = Machine(chance)
        for _ in range(3):
            thrown = machine.call(4096)
            if thrown and machine.depth == 1 and chance.random() < 0.5:  # Caught unseen, outside any probe.
                machine.events.append((len(machine.hits), LEAVE))
                machine.depth, machine.unseen = 0, machine.unseen + 1
            elif thrown:
                break
        else:
            machine.call(4096)
        machine.hits.append((len(machine.hits), 1, ENDED, 0, 0, 0))
        unfinished = machine.depth
        while machine.depth:
            machine.log(UNFINISHED)

        found, state, opened = [], np.zeros(5, np.int64), np.empty(len(machine.hits), np.int64)
        for hits in pieces(machine.hits, chance):
            events = np.empty((2, state[uprobe_kernels.DEPTH] + 2 * len(hits)), np.int64)
            count = pair(np.array(hits), np.array(machine.sites), opened, state, events)
            found += map(tuple, events[:, :count].T.tolist())

        assert found == machine.events, label
        assert state.tolist() == [0, 0, len(found) // 2, machine.unseen, unfinished], label


def test_nesting_keeps_open_exactly_the_calls_that_either_source_has_open():
    for label, chance in cases("nest", 200):
        events, stack, expected = [], [], []
        for time in range(chance.randint(1, 60)):
            source = chance.randrange(2)
            if chance.random() < 0.55:
                events.append((time, time << KIND_BITS | ENTER, source))
                stack.append((time, source))
            else:
                events.append((time, chance.choice([LEAVE, UNFINISHED]), source))
                if own := [call for call in stack if call[1] == source]:
                    stack.remove(own[-1])
            expected.append([region for region, _ in stack])

        found, opened, depth = [], np.empty((2, len(events)), np.int64), 0
        for piece in pieces(events, chance):
            times, codes, _, depth = nest(np.array(piece).T.copy(), opened, depth)
            found += zip(times.tolist(), codes.tolist(), strict=True)

        regions = []
        for (time, given, _), wanted in zip(events, expected, strict=True):
            codes, before = [code for when, code in found if when == time], len(regions)
            for code in codes:
                regions.pop() if code & LEAVE else regions.append(code >> KIND_BITS)
            assert regions == wanted, label
            counted = [code for code in codes if code & 3 in (ENTER, UNFINISHED)]
            assert counted == [given] * (given != LEAVE and len(regions) != before), label
        assert depth == len(regions), label


def by_site(blocks, sites):
    sizes = [[size for size, own in blocks if own == site] for site in range(sites)]
    return [list(map(len, sizes)), list(map(sum, sizes))]


def test_the_heap_agrees_with_a_dictionary_through_failed_reallocs_and_unseen_frees():
    for label, chance in cases("heap", 60):
        addresses = [16 * chance.randrange(1, 2**43) for _ in range(chance.choice([3, 10, 150]))]
        live, ever, at_peak, freed = {}, [], [], {}
        notes, levels, peak, reused = [], [], 0, 0
        for _ in range(chance.randint(1, 400)):
            thread, address = chance.randrange(3), chance.choice(addresses)
            last = freed.pop(thread, None)
            if last and chance.random() < 0.3:
                address, block = last
                notes.append((KEPT, thread, address, 0, 0))
            elif chance.random() < 0.5:
                ever.append(block := (chance.choice([0, 1, 24, 2**40]), chance.randrange(6)))
                notes.append((ALLOCATED, thread, address, *block))
            else:
                notes.append((FREED, thread, address, 0, 0))
                freed[thread], block = (address, live.pop(address, None)), None
            if block:
                reused += address in live
                live[address] = block
            levels.append(sum(size for size, _ in live.values()))
            if levels[-1] > peak:
                peak, at_peak = levels[-1], list(live.values())

        blocks, sites = Blocks(), max((site for _, site in ever), default=0) + 1
        found = [blocks.apply(np.array(piece).T) for piece in pieces(notes, chance)]

        assert np.concatenate(found).tolist() == levels, label
        assert (blocks.peak, blocks.reused) == (peak, reused), label
        assert blocks.sums(sites).tolist() == [by_site(b, sites) for b in (ever, live.values(), at_peak)], (
            label
        )
