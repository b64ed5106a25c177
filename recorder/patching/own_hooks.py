"""Finds the calls with which an instrumented function logs itself, so that its stubs can take their place.

Its other calls of the hooks are those of inlined functions, which stay.
"""

from collections.abc import Callable

from timeloom.recorder.patching.binaries import Binary
from timeloom.recorder.patching.exits import Instruction, Unprobeable
from timeloom.recorder.patching.functions import Function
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
    first = _first_reached(function, function.body.start, lambda each: each.target in hooks)
    if len(first) != 1 or (enter := first.pop()).target not in binary.hooks or is_inlined(enter.address):
        if all(is_inlined(each.address) for each in code.values() if each.target in binary.hooks):
            return set()
        raise Unprobeable(_TANGLED)
    own, ends = {enter.address}, set[int]()
    # The function's own hook is the last on any way out. A call in between might never return.
    for hook in (each for each in code.values() if each.target in leaves):
        following = (
            {hook}
            if hook.address in function.exits
            else _first_reached(
                function,
                hook.end,
                lambda each: each.target in hooks or (each.operation == "call" and each.target not in copies),
            )
        )
        last = {
            each.address
            for each in following
            if each.address in function.exits and (each is hook or each.target not in hooks)
        }
        if last or any(each.target in resumes for each in following):
            own.add(hook.address)
            ends |= last
    if ends != function.exits:
        raise Unprobeable(_TANGLED)
    return own
