"""Has the library in argv[1] name whatever calls `Spy`'s methods."""

import ctypes
import dataclasses
import functools
import sys

describe = ctypes.PyDLL(sys.argv[1]).describe


class Spy:
    def __repr__(self):
        return str(describe())

    def __init__(self):
        describe()


@dataclasses.dataclass
class Point:
    x: Spy = dataclasses.field(default_factory=Spy)


@dataclasses.dataclass
class Größe:
    x: Spy = dataclasses.field(default_factory=Spy)


def 名前():
    Spy()


repr(Point())
Größe()
名前()
exec("@functools.wraps(名前)\ndef wrapper(): Spy()\nwrapper()", {**globals(), "functools": functools, 1: 2})
renamed = eval("lambda: Spy()", {"Spy": Spy, "__name__": "__mp_main__"})
renamed.__qualname__ = "Pair.__new__"
renamed()
