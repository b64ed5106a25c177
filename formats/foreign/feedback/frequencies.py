"""How often each instruction of a function ran, as far as samples of time can tell.

Samples heap up behind slow instructions and miss quick ones, but all the instructions of a basic block run
equally often. So each gets the mean of its block, after the block's highest heap is cut down: that one is
mostly a cache miss, or a mispredicted branch that led there.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from timeloom.formats.base.arrays import Flags, Ints
from timeloom.formats.model import NONE
from timeloom.formats.symbols.instructions import UNDECODED, Branch, Instruction, branch_of

_PADDING = re.compile(r"(data16 |cs )*nop|int3")
_USUAL_SIZE = 4  # Of an instruction, in bytes.
# A heap keeps so many times the mean of the others, and a few samples for chance. All of a tight loop's
# samples may land on one instruction, so a block also keeps a share. These suit exact counts of Lua and zstd.
_HIGHEST_HEAP, _BY_CHANCE, _LEAST_KEPT = 6, 3, 1 / 8
_ROUNDS = 2  # Around a loop that has no exit, the bounds would grow for ever.


def with_stand_ins(code: list[Instruction], boundaries: list[int]) -> Iterator[Instruction]:
    """With made-up instructions in place of what could not be decoded, and a block from each boundary."""
    for each in code:
        if each.text != UNDECODED:
            yield each
            continue
        cuts = sorted({each.address, each.end, *(at for at in boundaries if each.address < at < each.end)})
        for start, end in pairwise(cuts):
            for at in range(start, end, _USUAL_SIZE):
                yield Instruction(at, min(at + _USUAL_SIZE, end), UNDECODED if at == start else "")


def _block_ends(code: list[Instruction], returns: Callable[[int], bool]) -> list[Branch | None]:
    """A call ends no block, unless it may not return and a jump table may lead to what follows it."""
    branches = list(map(branch_of, code))
    has_table = Branch("jump", None) in branches
    return [
        None
        if each and each.kind == "call" and (not has_table or not each.target or returns(each.target))
        else each
        for each in branches
    ]


def _leaders(code: list[Instruction], branches: list[Branch | None]) -> list[bool]:
    """Whether each instruction begins a block."""
    starts = {
        at for each, branch in zip(code, branches, strict=True) if branch for at in (each.end, branch.target)
    }
    ends = [None, *(each.end for each in code)]
    return [
        each.address in starts or each.address != end or each.text == UNDECODED
        for each, end in zip(code, ends, strict=False)
    ]


def _means(own: NDArray[np.float64], real: Flags, firsts: Ints) -> list[float]:
    """For each block, from the samples of each instruction."""
    own = own * real
    sums, heaps = np.add.reduceat(own, firsts), np.maximum.reduceat(own, firsts)
    sizes, others = np.add.reduceat(real.astype(np.int64), firsts), sums - heaps
    kept = others + np.minimum(heaps, _HIGHEST_HEAP * others / (sizes - 1).clip(1) + _BY_CHANCE)
    return list((np.where(sizes > 1, np.maximum(kept, _LEAST_KEPT * sums), sums) / sizes.clip(1)).tolist())


def _edges(
    code: list[Instruction], branches: list[Branch | None], real: Flags, firsts: list[int], entry: int
) -> set[tuple[int, int]]:
    """Between blocks. NONE stands for anywhere else."""
    blocks = {code[first].address: block for block, first in enumerate(firsts)}
    edges, reached = {(NONE, blocks.get(entry, NONE))}, False
    for block, (first, after) in enumerate(pairwise([*firsts, len(code)])):
        branch, following = branches[after - 1], blocks.get(code[after - 1].end, NONE)
        if not reached and not real[first:after].any():
            continue
        reached = not branch or branch.kind in ("conditional", "call")
        if code[first].text == UNDECODED or (branch and branch.kind == "call"):
            edges |= {(block, NONE), (NONE, following)}
            continue
        if branch:
            edges.add((block, blocks.get(branch.target or NONE, NONE)))
        if reached:
            edges.add((block, following))
    return edges


def _raise_to_neighbours(counts: list[float], edges: set[tuple[int, int]]) -> None:
    """A block runs at least as often as those that only it leads to, and as those that lead only to it.

    A short block, such as the test of a loop, may have no sample, and clang would believe a count of 0.
    """
    leaving, entering = Counter(source for source, _ in edges), Counter(target for _, target in edges)
    before, after = defaultdict[int, list[int]](list), defaultdict[int, list[int]](list)
    for source, target in edges:
        if NONE not in (source, target) and source != target:
            before[target] += [source] * (leaving[source] == 1)
            after[source] += [target] * (entering[target] == 1)
    order = range(len(counts))
    for block in (*reversed(order), *order) * _ROUNDS:
        least = max(sum(counts[other] for other in side[block]) for side in (before, after))
        counts[block] = max(counts[block], least)


def frequencies(
    code: list[Instruction], entry: int, samples: dict[int, float], returns: Callable[[int], bool]
) -> list[float | None]:
    """For each instruction, or None for padding. `samples` are by address, all within `code`.

    `returns` says whether the function at an address can return.
    """
    branches = _block_ends(code, returns)
    firsts = np.flatnonzero(leaders := _leaders(code, branches))
    real = np.array([not _PADDING.match(each.text) for each in code])
    landed = np.searchsorted([each.address for each in code], list(samples), "right") - 1
    counts = _means(np.bincount(landed, list(samples.values()), len(code)).astype(np.float64), real, firsts)
    _raise_to_neighbours(counts, _edges(code, branches, real, firsts.tolist(), entry))
    blocks = (np.cumsum(leaders) - 1).tolist()
    return [counts[block] if is_real else None for block, is_real in zip(blocks, real, strict=True)]
