"""Finds the calls with which an instrumented function logs itself, so that its stubs can take their place.

Its other calls of the hooks are those of inlined functions, which stay.
"""

from collections.abc import Callable

from timeloom.recorder.patching.binaries import Binary
from timeloom.recorder.patching.exits import Instruction, Unprobeable
from timeloom.recorder.patching.functions import Function, callee
from timeloom.recorder.patching.moving import ENDS_FLOW

_TANGLED = "its hooks cannot be told from those of the functions that are inlined into it"


def _first_reached(function: Function, start: int, stops: Callable[[Instruction], bool]) -> set[Instruction]:
    """The first instruction on each way that `stops`, or that leaves the function."""
    code, seen, waiting, found = function.body.instructions, set[int](), [start], set[Instruction]()
    while waiting:
        if (address := waiting.pop()) in seen or (each := code.get(address)) is None:
            continue
        seen.add(address)
        if stops(each) or address in function.exits:
            found.add(each)
            continue
        waiting += [each.end] * (each.operation not in ENDS_FLOW)
        waiting += [each.target] if each.target is not None and each.operation != "call" else []
    return found


def own_hooks(binary: Binary, function: Function, is_inlined: Callable[[int], bool]) -> set[int]:
    """Their addresses; none if only inlined functions log themselves there. Raises Unprobeable.

    `is_inlined` says whether an address belongs to an inlined function.
    """
    leaves, code = binary.stubs_named("__cyg_profile_func_exit"), function.body.instructions
    hooks, resumes = binary.hooks | leaves, binary.stubs_named("_Unwind_Resume")
    copies = binary.stubs_named("memcpy", "memmove")

    def is_hook(each: Instruction) -> bool:
        return callee(each) in hooks

    def may_not_return(each: Instruction) -> bool:
        return is_hook(each) or (each.operation == "call" and callee(each) not in copies)

    first = _first_reached(function, function.body.start, is_hook)
    if len(first) != 1 or callee(enter := first.pop()) not in binary.hooks or is_inlined(enter.address):
        if all(is_inlined(each.address) for each in code.values() if callee(each) in binary.hooks):
            return set()
        raise Unprobeable(_TANGLED)
    jumped = {address for address in function.exits if callee(code[address]) in leaves}
    own, ends = {enter.address, *jumped}, set(jumped)
    # The function's own hook is the last on any way out.
    for hook in (each for each in code.values() if callee(each) in leaves and each.operation == "call"):
        following = _first_reached(function, hook.end, may_not_return)
        last = {each.address for each in following if each.address in function.exits} - jumped
        if last or any(callee(each) in resumes for each in following):
            own.add(hook.address)
            ends |= last
    if ends != function.exits:
        raise Unprobeable(_TANGLED)
    return own
