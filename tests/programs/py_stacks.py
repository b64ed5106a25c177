"""Spends CPU time in the way that argv[1] names."""

import ctypes
import dataclasses
import multiprocessing
import sys
import threading
import time
import zlib


def repeat(function, seconds=0.15):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        function()


def spin():
    total = 0
    for number in range(20_000):
        total += number
    return total


def numbers():
    yield spin()


def compare(left, right):
    return spin() and 0


def sort():
    callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(compare)
    ctypes.CDLL(None).qsort((ctypes.c_int * 8)(), 8, 4, callback)


def pack(data=bytes(range(256)) * 4000):
    zlib.compress(data)  # the library's line


@dataclasses.dataclass
class Point:
    x: int = dataclasses.field(default_factory=spin)


def descend(depth):
    return descend(depth - 1) if depth else repeat(spin)


def through_native(depth):
    return next(map(through_native, [depth - 1])) if depth else repeat(spin)


def mixed():
    for function in (lambda: sum(numbers())), sort, pack, Point:
        repeat(function)


def workers():
    for worker in (
        threading.Thread(target=repeat, args=[spin], name="käufer"),
        multiprocessing.get_context("fork").Process(target=repeat, args=[spin], name="forked"),
        multiprocessing.get_context("spawn").Process(target=repeat, args=[spin], name="spawned"),
    ):
        worker.start()
        worker.join()


def short_lived():
    """Each function is freed before the next is made, which so gets its addresses."""
    for number in range(100, 400):
        source = f"def made_{number}(): return leaf_{number % 2}()\nrepeat(made_{number}, 0.001)"
        space = {"repeat": repeat, "leaf_0": leaf_0, "leaf_1": leaf_1}
        exec(source, space)
        space.clear()


def leaf_0():
    return spin()


def leaf_1():
    return spin()


def deep():
    sys.setrecursionlimit(5000)
    through_native(200)
    descend(1500)


def tiny(number):
    return (number * 3 + 1) % 7 + (number * 5 + 2) % 11


def throttled():
    repeat(lambda: [tiny(number) for number in range(10_000)], 0.5)


def own_library():
    repeat(ctypes.CDLL(sys.argv[2]).work)


def allocate(kept=[]):  # noqa: B006
    kept.append(ctypes.CDLL(None).malloc(3_000_000))  # the bytes' line
    kept.append(zlib.compressobj())  # the stream's line


def heap():
    allocate()
    thread = threading.Thread(target=lambda: sorted([1], key=lambda _: allocate()))
    thread.start()
    thread.join()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
